//! Linux's asynchronous I/O.

use cloister_abi::Timespec;

use super::io::{sync_if_asked, with_flags};
use super::syscall_table;
use crate::aio::Event;
use crate::file::{Fd, IoVec, OpenFile, Options, Sink, Source};
use crate::prelude::*;
use crate::signal::SignalSet;
use crate::stream::EventCounter;

syscall_table! {
    __NR_io_setup => full(sys_io_setup),
    __NR_io_destroy => full(|task: &Task, context: usize| task.memory.aio.destroy(task, context).map(|()| 0)),
    __NR_io_submit => partial(sys_io_submit, "Each request is complete when the call returns. `IOCB_CMD_POLL` gives EINVAL."),
    __NR_io_cancel => full(sys_io_cancel),
    __NR_io_getevents => full(sys_io_getevents),
    __NR_io_pgetevents => full(sys_io_pgetevents),
}

const IOCB_CMD_PREAD: u16 = 0;
const IOCB_CMD_PWRITE: u16 = 1;
const IOCB_CMD_FSYNC: u16 = 2;
const IOCB_CMD_FDSYNC: u16 = 3;
const IOCB_CMD_PREADV: u16 = 7;
const IOCB_CMD_PWRITEV: u16 = 8;
const IOCB_FLAG_RESFD: u32 = 1;

/// `struct iocb`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Request {
    data: u64,
    key: u32,
    transfer_flags: u32,
    command: u16,
    priority: u16,
    fd: Fd,
    buffer: usize,
    length: usize,
    offset: i64,
    reserved: u64,
    flags: u32,
    counter: Fd,
}

const _: () = assert!(size_of::<Request>() == 64);

impl Request {
    /// Carries it out. The outer error refuses it, and the inner one is its result.
    fn run(&self, task: &Task, file: &OpenFile) -> Result<SysResult> {
        match self.command {
            IOCB_CMD_PREAD | IOCB_CMD_PREADV => {
                let (options, vectors) = self.prepare(task, file, file.readable())?;
                Ok(file.read(task, &mut Sink::vectored(&task.memory, &vectors), options))
            }
            IOCB_CMD_PWRITE | IOCB_CMD_PWRITEV => {
                let (options, vectors) = self.prepare(task, file, file.writable())?;
                let written = file.write(task, &mut Source::vectored(&task.memory, &vectors), options);
                Ok(written.and_then(|count| sync_if_asked(task, file, self.transfer_flags).map(|()| count)))
            }
            IOCB_CMD_FSYNC | IOCB_CMD_FDSYNC => {
                require((self.buffer, self.length, self.offset, self.transfer_flags) == (0, 0, 0, 0), Errno::EINVAL)?;
                match file.inner().sync(task, self.command == IOCB_CMD_FDSYNC) {
                    Err(Errno::EINVAL) => Err(Errno::EINVAL),
                    result => Ok(result.map(|()| 0)),
                }
            }
            _ => Err(Errno::EINVAL),
        }
    }

    /// Checks a transfer that the access mode must have `allowed`, and gives its options and buffers.
    fn prepare(&self, task: &Task, file: &OpenFile, allowed: bool) -> Result<(Options, Vec<IoVec>)> {
        let options = with_flags(Options::default(), self.transfer_flags)?;
        require(allowed, Errno::EBADF)?;
        let vectors = if matches!(self.command, IOCB_CMD_PREADV | IOCB_CMD_PWRITEV) {
            task.memory.read_iovecs(UserPtr::new(self.buffer), self.length)?
        } else {
            task.memory.check_bounds(self.buffer, self.length)?;
            vec![IoVec { base: self.buffer, length: self.length }]
        };
        let offset = u64::try_from(self.offset).map_err(|_| Errno::EINVAL)?;
        Ok((Options { at: file.inner().seekable().then_some(offset), ..options }, vectors))
    }
}

fn sys_io_setup(task: &Task, requests: u32, out: UserPtr<usize>) -> SysResult {
    /// Linux refuses to work out the size of a ring for more.
    const ABSURD: u32 = 1 << 22;
    require(task.memory.read(out)? == 0 && (1..=ABSURD).contains(&requests), Errno::EINVAL)?;
    let context = task.memory.aio.create(task, requests.widen())?;
    if let Err(error) = task.memory.write(out, &context) {
        return task.memory.aio.destroy(task, context).and(Err(error));
    }
    Ok(0)
}

fn sys_io_submit(task: &Task, context: usize, count: isize, list: UserPtr<usize>) -> SysResult {
    let count = usize::try_from(count).map_err(|_| Errno::EINVAL)?;
    let context = task.memory.aio.get(context)?;
    let submit = |address: usize| {
        let request: Request = task.memory.read(UserPtr::new(address))?;
        require(request.reserved == 0 && isize::try_from(request.length).is_ok(), Errno::EINVAL)?;
        let file = task.file(request.fd)?;
        let counter = (request.flags & IOCB_FLAG_RESFD != 0).then(|| task.file(request.counter)).transpose()?;
        require(counter.as_ref().is_none_or(|file| file.downcast::<EventCounter>().is_some()), Errno::EINVAL)?;
        task.memory.write(key_of(address), &0)?;
        context.submit(task, || {
            let result = request.run(task, &file)?.unwrap_or_else(|error| match error {
                // Those before it have been carried out, so the call cannot start again.
                Errno::ERESTARTSYS | Errno::ERESTARTNOINTR | Errno::ERESTARTNOHAND => Errno::EINTR.to_register(),
                _ => error.to_register(),
            });
            Ok(Event { data: request.data, request: address, result, second_result: 0 })
        })?;
        if let Some(counter) = counter {
            // A counter that is full is readable already.
            let options = Options { nonblocking: true, ..Options::default() };
            let _ = counter.write(task, &mut Source::kernel(1_u64.as_bytes()), options);
        }
        Ok(())
    };
    for done in 0..count {
        if let Err(error) = task.memory.read(list.add(done)).and_then(submit) {
            return if done == 0 { Err(error) } else { Ok(done) };
        }
    }
    Ok(count)
}

fn key_of(request: usize) -> UserPtr<u32> {
    UserPtr::new(request.saturating_add(core::mem::offset_of!(Request, key)))
}

/// Linux can cancel only a poll, and reports any other request as not found.
fn sys_io_cancel(task: &Task, _context: usize, request: usize) -> SysResult {
    task.memory.read(key_of(request)).and(Err(Errno::EINVAL))
}

fn sys_io_getevents(
    task: &Task,
    context: usize,
    least: isize,
    most: isize,
    out: UserPtr<Event>,
    timeout: UserPtr<Timespec>,
) -> SysResult {
    let result = sys_io_pgetevents(task, context, least, most, out, timeout, UserPtr::new(0));
    result.map_err(|error| if error == Errno::ERESTARTNOHAND { Errno::EINTR } else { error })
}

/// `mask` holds the address of a signal set, and its size.
fn sys_io_pgetevents(
    task: &Task,
    context: usize,
    least: isize,
    most: isize,
    out: UserPtr<Event>,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<[usize; 2]>,
) -> SysResult {
    // Linux does not refuse a malformed timeout.
    let timeout = task.memory.read_optional(timeout)?.map(|timeout| {
        let [seconds, nanoseconds] = [timeout.seconds, timeout.nanoseconds].map(|part| part.max(0).unsigned_abs());
        Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds))
    });
    if let Some([set, size]) = task.memory.read_optional(mask)?.filter(|&[set, _]| set != 0) {
        task.set_temporary_mask(task.memory.read_signal_set(UserPtr::<SignalSet>::new(set), size)?);
    }
    let context = task.memory.aio.get(context)?;
    require((0..=most).contains(&least), Errno::EINVAL)?;
    let deadline = timeout.map(|timeout| task.deadline_after(timeout));
    match context.collect(task, out, (least.unsigned_abs(), most.unsigned_abs()), deadline) {
        Ok(0) | Err(Errno::ETIMEDOUT) if !task.interrupted() => Ok(0),
        Ok(0) | Err(Errno::ETIMEDOUT | Errno::ERESTARTSYS) => Err(Errno::ERESTARTNOHAND),
        result => result,
    }
}
