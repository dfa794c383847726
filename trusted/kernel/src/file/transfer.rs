//! Reads and writes as a program sees them: with an offset, and with waiting.

use super::{OpenFile, Patience, Sink, Source, persist};
use crate::prelude::*;
use crate::signal::Signal;
use crate::wait::{Subscriber, Waker};

/// One attempt to read or write.
pub struct Transfer<'a> {
    /// The caller.
    pub task: &'a Task,
    /// The file.
    pub file: &'a OpenFile,
    /// Where it starts, in a [seekable](super::File::seekable) file. The caller adds the count afterwards, so a file
    /// changes this only to say that the transfer happened somewhere else, as an append does.
    pub offset: u64,
    /// Whether the program gave the offset, as with `pread`.
    pub positional: bool,
    /// Whether a write goes to the end.
    pub append: bool,
    /// How long the caller will wait. It matters only to a file with its own rules for waiting, such as a terminal.
    pub patience: Patience,
}

/// How one call differs from a plain `read` or `write`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The offset to use in place of the file's.
    pub at: Option<u64>,
    /// Whether to append, in place of what `O_APPEND` says.
    pub append: Option<bool>,
    /// Do not wait, whatever the file's flags say.
    pub nonblocking: bool,
    /// Do not raise `SIGPIPE`.
    pub no_signal: bool,
}

impl Options {
    /// A transfer at `offset`.
    pub fn at(offset: u64) -> Self {
        Self { at: Some(offset), ..Self::default() }
    }
}

impl OpenFile {
    /// How long a call that starts now waits for `interest`.
    pub fn patience(&self, task: &Task, interest: Events, nonblocking: bool) -> Patience {
        if nonblocking || self.flags() & linux::O_NONBLOCK != 0 {
            return Patience::None;
        }
        self.inner().timeout(interest).map_or(Patience::Forever, |time| Patience::Until(task.deadline_after(time)))
    }

    /// Calls `attempt` until it stops failing with `EAGAIN` or patience runs out, and waits for `interest` in between.
    #[inline]
    pub fn when_ready<T>(
        &self,
        task: &Task,
        interest: Events,
        patience: Patience,
        attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        persist(self.inner(), Subscriber::Thread, task, interest, patience, attempt)
    }

    /// How a plain read or write waits. Other calls, such as `splice`, may wait for something else while they are in
    /// the queue, and so cannot take turns.
    fn plain_waiter(&self, waker: Waker) -> Subscriber {
        if self.inner().serves_in_turn() { Subscriber::InTurn(waker) } else { Subscriber::Thread(waker) }
    }

    /// Reads into `sink`, and returns the count.
    pub fn read(&self, task: &Task, sink: &mut Sink<'_>, options: Options) -> SysResult {
        self.check(self.readable(), options)?;
        let mut transfer = self.transfer(task, Events::READABLE, options);
        if self.inner().seekable() {
            return self.at_offset(&mut transfer, sink.remaining(), |transfer| self.inner().read(transfer, sink));
        }
        let waiter = |waker| self.plain_waiter(waker);
        persist(self.inner(), waiter, task, Events::READABLE, transfer.patience, || {
            self.inner().read(&mut transfer, sink)
        })
    }

    /// Writes from `source`, and returns the count.
    pub fn write(&self, task: &Task, source: &mut Source<'_>, options: Options) -> SysResult {
        self.check(self.writable(), options)?;
        let mut transfer = self.transfer(task, Events::WRITABLE, options);
        let (inner, patience) = (self.inner(), transfer.patience);
        if inner.seekable() {
            return self.at_offset(&mut transfer, source.remaining(), |transfer| inner.write(transfer, source));
        }
        let mut done = 0;
        let waiter = |waker| self.plain_waiter(waker);
        let result = persist(self.inner(), waiter, task, Events::WRITABLE, patience, || {
            loop {
                let count = inner.write(&mut transfer, source)?;
                done += count;
                if source.remaining() == 0 || count == 0 || matches!(patience, Patience::None) || !inner.is_stream() {
                    return Ok(());
                }
            }
        });
        if result == Err(Errno::EPIPE) && !options.no_signal && inner.raises_sigpipe() {
            task.raise(Signal::PIPE);
        }
        if done > 0 { Ok(done) } else { result.map(|()| 0) }
    }

    /// Fills `buffer` from `offset` in a regular file, and returns the count, which is short only at the end. The file
    /// need not be open for reading.
    pub fn read_at(&self, task: &Task, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut sink = Sink::kernel(buffer);
        while sink.remaining() > 0 {
            let offset = offset.checked_add(sink.done() as u64).ok_or(Errno::EINVAL)?;
            if self.inner().read(&mut self.transfer(task, Events::READABLE, Options::at(offset)), &mut sink)? == 0 {
                break;
            }
        }
        Ok(sink.done())
    }

    /// Checks that a transfer with `options` makes sense, and that the access mode has `allowed` it.
    pub fn check(&self, allowed: bool, options: Options) -> Result<()> {
        require(options.at.is_none() || self.inner().seekable(), Errno::ESPIPE)?;
        require(allowed, Errno::EBADF)
    }

    fn transfer<'a>(&'a self, task: &'a Task, interest: Events, options: Options) -> Transfer<'a> {
        Transfer {
            task,
            file: self,
            offset: options.at.unwrap_or(0),
            positional: options.at.is_some(),
            append: options.append.unwrap_or(self.flags() & linux::O_APPEND != 0),
            patience: self.patience(task, interest, options.nonblocking),
        }
    }

    /// Runs a transfer of up to `length` bytes on a seekable file, and moves the offset unless it is positional.
    fn at_offset(
        &self,
        transfer: &mut Transfer<'_>,
        length: usize,
        run: impl FnOnce(&mut Transfer<'_>) -> SysResult,
    ) -> SysResult {
        let mut shared = (!transfer.positional).then(|| self.offset());
        transfer.offset = shared.as_deref().copied().unwrap_or(transfer.offset);
        require(i64::try_from(transfer.offset.saturating_add(length as u64)).is_ok(), Errno::EINVAL)?;
        let count = run(transfer)?;
        if let Some(offset) = &mut shared {
            **offset = transfer.offset.saturating_add(count as u64);
        }
        Ok(count)
    }
}
