//! Moving bytes from one file to another.

use crate::file::{Fd, IoVec, OpenFile, Options, Sink, Source};
use crate::prelude::*;
use crate::stream::{self, PipeEnd, Side};

const SPLICE_FLAGS: u32 = linux::SPLICE_F_MOVE | linux::SPLICE_F_NONBLOCK | linux::SPLICE_F_MORE | linux::SPLICE_F_GIFT;

/// A file, and where the program keeps an offset to use in place of the file's.
struct End(Arc<OpenFile>, UserPtr<u64>);

impl End {
    fn side(&self, task: &Task) -> Result<Side<'_>> {
        Ok(Side { file: &self.0, at: task.memory.read_optional(self.1)? })
    }
}

/// Runs `copy`, and moves the program's offsets on by its count.
fn between(task: &Task, from: &End, to: &End, copy: impl FnOnce(Side<'_>, Side<'_>) -> SysResult) -> SysResult {
    let (input, output) = (from.side(task)?, to.side(task)?);
    let count = copy(input, output)?;
    for (side, end) in [(input, from), (output, to)] {
        task.memory.write_optional(end.1, &side.at.unwrap_or(0).wrapping_add(count as u64))?;
    }
    Ok(count)
}

pub fn sys_sendfile(task: &Task, to: Fd, from: Fd, offset: UserPtr<u64>, length: usize) -> SysResult {
    between(task, &End(task.file(from)?, offset), &End(task.file(to)?, UserPtr::new(0)), |from, to| {
        require(from.file.readable(), Errno::EBADF)?;
        require(from.at.is_none() || from.file.inner().seekable(), Errno::ESPIPE)?;
        require(isize::try_from(length).is_ok(), Errno::EINVAL)?;
        require(to.file.writable(), Errno::EBADF)?;
        stream::send_file(task, from, to, length)
    })
}

pub fn sys_copy_file_range(
    task: &Task,
    from: Fd,
    from_offset: UserPtr<u64>,
    to: Fd,
    to_offset: UserPtr<u64>,
    length: usize,
    flags: u32,
) -> SysResult {
    between(task, &End(task.file(from)?, from_offset), &End(task.file(to)?, to_offset), |from, to| {
        require(flags == 0, Errno::EINVAL)?;
        stream::copy_range(task, from, to, length)
    })
}

pub fn sys_splice(
    task: &Task,
    from: Fd,
    from_offset: UserPtr<u64>,
    to: Fd,
    to_offset: UserPtr<u64>,
    length: usize,
    flags: u32,
) -> SysResult {
    if length == 0 {
        return Ok(0);
    }
    require(flags & !SPLICE_FLAGS == 0, Errno::EINVAL)?;
    let (from, to) = (End(task.file(from)?, from_offset), End(task.file(to)?, to_offset));
    for End(file, offset) in [&from, &to] {
        require(offset.non_null().is_none() || file.downcast::<PipeEnd>().is_none(), Errno::ESPIPE)?;
    }
    between(task, &from, &to, |from, to| stream::splice(task, from, to, length, flags & linux::SPLICE_F_NONBLOCK != 0))
}

pub fn sys_tee(task: &Task, from: Fd, to: Fd, length: usize, flags: u32) -> SysResult {
    require(flags & !SPLICE_FLAGS == 0, Errno::EINVAL)?;
    if length == 0 {
        return Ok(0);
    }
    stream::tee(task, &*task.file(from)?, &*task.file(to)?, length, flags & linux::SPLICE_F_NONBLOCK != 0)
}

pub fn sys_vmsplice(task: &Task, fd: Fd, vectors: UserPtr<IoVec>, count: usize, flags: u32) -> SysResult {
    require(flags & !SPLICE_FLAGS == 0, Errno::EINVAL)?;
    let (file, vectors) = (task.file(fd)?, task.memory.read_iovecs(vectors, count)?);
    let mut source = Source::vectored(&task.memory, &vectors);
    if source.remaining() == 0 {
        return Ok(0);
    }
    require(file.downcast::<PipeEnd>().is_some(), Errno::EBADF)?;
    let nonblocking = flags & linux::SPLICE_F_NONBLOCK != 0;
    if !file.writable() {
        return file.read(
            task,
            &mut Sink::vectored(&task.memory, &vectors),
            Options { nonblocking, ..Options::default() },
        );
    }
    // Unlike `write`, it returns as soon as it has added anything.
    let once = Options { nonblocking: true, ..Options::default() };
    let patience = file.patience(task, Events::WRITABLE, nonblocking);
    file.when_ready(task, Events::WRITABLE, patience, || file.write(task, &mut source, once))
}
