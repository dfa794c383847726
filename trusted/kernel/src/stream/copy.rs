//! Copying from a seekable file to another file, for `sendfile` and `copy_file_range`.

use cloister_abi::FileKind;

use super::{PipeEnd, Side, splice};
use crate::file::{MAX_COUNT, Options, Sink, Source};
use crate::prelude::*;

const PIECE: usize = 128 * 1024;

/// Copies up to `length` bytes to any file that does not append.
pub fn send_file(task: &Task, from: Side<'_>, to: Side<'_>, length: usize) -> SysResult {
    if to.file.downcast::<PipeEnd>().is_some() && from.file.downcast::<PipeEnd>().is_none() && length > 0 {
        return splice(task, from, to, length, false);
    }
    require(from.file.inner().seekable() && to.file.flags() & linux::O_APPEND == 0, Errno::EINVAL)?;
    copy(task, from, to, length).map_err(|error| if error == Errno::EISDIR { Errno::EINVAL } else { error })
}

/// Copies up to `length` bytes between regular files.
pub fn copy_range(task: &Task, from: Side<'_>, to: Side<'_>, length: usize) -> SysResult {
    let (input, output) = (from.file.stat(task)?, to.file.stat(task)?);
    require(input.kind() != FileKind::Directory && output.kind() != FileKind::Directory, Errno::EISDIR)?;
    require(input.kind() == FileKind::Regular && output.kind() == FileKind::Regular, Errno::EINVAL)?;
    require(from.file.readable() && to.file.writable() && to.file.flags() & linux::O_APPEND == 0, Errno::EBADF)?;
    require(input.device == output.device, Errno::EXDEV)?;
    let (start, target) = (offset(task, from)?, offset(task, to)?);
    require(start.max(target).checked_add(length as u64).is_some(), Errno::EOVERFLOW)?;
    let length = length.min(input.size.saturating_sub(start).widen());
    require(input.inode != output.inode || start.abs_diff(target).widen() >= length, Errno::EINVAL)?;
    copy(task, from, to, length)
}

fn offset(task: &Task, side: Side<'_>) -> Result<u64> {
    side.at.map_or_else(|| side.file.seek(task, 0, linux::SEEK_CUR), Ok)
}

/// Reads ahead of the input's offset and moves it afterwards, so that a short write loses nothing.
fn copy(task: &Task, from: Side<'_>, to: Side<'_>, length: usize) -> SysResult {
    let (start, length) = (offset(task, from)?, length.min(MAX_COUNT));
    let mut buffer = vec![0; length.min(PIECE)];
    let mut done = 0;
    let mut step = || {
        let wanted = (length - done).min(PIECE);
        let past = |offset: u64| offset.saturating_add(done as u64);
        let count = from.file.read(task, &mut Sink::kernel(&mut buffer[..wanted]), Options::at(past(start)))?;
        if count == 0 {
            return Ok(false);
        }
        let options = Options { at: to.at.map(past), ..Options::default() };
        let written = to.file.write(task, &mut Source::kernel(&buffer[..count]), options)?;
        done += written;
        Ok(written == count && done < length && !task.interrupted())
    };
    let mut result = step();
    while result == Ok(true) {
        result = step();
    }
    if done == 0 {
        return result.map(|_| 0);
    }
    if from.at.is_none() {
        from.file.seek(task, (start + done as u64).cast_signed(), linux::SEEK_SET)?;
    }
    Ok(done)
}
