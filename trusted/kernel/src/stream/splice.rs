//! Moving bytes between a pipe and another file. They are copied, but none is taken that cannot be delivered.
//!
//! A pipe's lock is let go while another kind of file is read or written. During a write the pipe is marked as `lent`,
//! which keeps other readers away. Of two pipes, the one at the lower address is locked first.

use cloister_abi::FileKind;
use cloister_hostcall::MAX_TRANSFER;

use super::pipe::{Pipe, PipeEnd};
use super::ring::Ring;
use crate::file::{OpenFile, Options, Sink, Source};
use crate::prelude::*;
use crate::signal::Signal;

/// One side of a copy between files.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// The file.
    pub file: &'a OpenFile,
    /// The offset to use in place of the file's.
    pub at: Option<u64>,
}

impl<'a> Side<'a> {
    fn pipe(self) -> Option<&'a Pipe> {
        self.file.downcast::<PipeEnd>().map(|end| &*end.pipe)
    }

    fn without_waiting(self) -> Options {
        Options { at: self.at, nonblocking: true, no_signal: true, ..Options::default() }
    }
}

/// How an attempt to move bytes ended.
enum Attempt {
    Moved(usize),
    NoInput,
    NoRoom,
}

impl Attempt {
    /// Turns a transfer's `EAGAIN` into `blocked`.
    fn of(result: SysResult, blocked: Self) -> Result<Self> {
        if result == Err(Errno::EAGAIN) { Ok(blocked) } else { result.map(Self::Moved) }
    }
}

/// Moves up to `length` bytes. At least one side must be a pipe. With `nonblocking`, it waits for no pipe.
pub fn splice(task: &Task, from: Side<'_>, to: Side<'_>, length: usize, nonblocking: bool) -> SysResult {
    require(from.file.readable() && to.file.writable(), Errno::EBADF)?;
    require([from, to].iter().all(|side| side.at.is_none() || side.file.inner().seekable()), Errno::EINVAL)?;
    match (from.pipe(), to.pipe()) {
        (Some(input), Some(output)) => {
            require(!core::ptr::eq(input, output), Errno::EINVAL)?;
            persist(task, from, to, nonblocking, || between_pipes(input, output, length, true))
        }
        (Some(input), None) => {
            require(to.file.flags() & linux::O_APPEND == 0 && can_splice(task, to.file)?, Errno::EINVAL)?;
            persist(task, from, to, nonblocking, || out_of_pipe(task, input, to, length))
        }
        (None, Some(output)) => {
            require(can_splice(task, from.file)?, Errno::EINVAL)?;
            persist(task, from, to, nonblocking, || into_pipe(task, from, output, length))
        }
        (None, None) => Err(Errno::EINVAL),
    }
}

/// Folders and objects with no type, such as event descriptors, hold no run of bytes.
fn can_splice(task: &Task, file: &OpenFile) -> Result<bool> {
    let kind = file.location().map_or_else(|| file.stat(task).map(|it| it.kind()), |it| Ok(it.entry.kind))?;
    Ok(!matches!(kind, FileKind::Directory | FileKind::Anonymous))
}

/// Copies up to `length` bytes from one pipe to another, and leaves them in the first.
pub fn tee(task: &Task, from: &OpenFile, to: &OpenFile, length: usize, nonblocking: bool) -> SysResult {
    require(from.readable() && to.writable(), Errno::EBADF)?;
    let (from, to) = (Side { file: from, at: None }, Side { file: to, at: None });
    let pipes = from.pipe().zip(to.pipe()).filter(|&(input, output)| !core::ptr::eq(input, output));
    let (input, output) = pipes.ok_or(Errno::EINVAL)?;
    persist(task, from, to, nonblocking, || between_pipes(input, output, length, false))
}

/// Repeats `attempt`, and waits for whichever side holds it up.
fn persist(
    task: &Task,
    from: Side<'_>,
    to: Side<'_>,
    nonblocking: bool,
    attempt: impl Fn() -> Result<Attempt>,
) -> SysResult {
    let nonblocking_pipe = |side: Side<'_>| side.pipe().is_some() && side.file.flags() & linux::O_NONBLOCK != 0;
    let nonblocking = nonblocking || nonblocking_pipe(from) || nonblocking_pipe(to);
    let patience = |side: Side<'_>, interest| side.file.patience(task, interest, nonblocking && side.pipe().is_some());
    let result = from.file.when_ready(task, Events::READABLE, patience(from, Events::READABLE), || {
        let moved = to.file.when_ready(task, Events::WRITABLE, patience(to, Events::WRITABLE), || match attempt()? {
            Attempt::Moved(count) => Ok(Some(count)),
            Attempt::NoInput => Ok(None),
            Attempt::NoRoom => Err(Errno::EAGAIN),
        });
        moved.transpose().ok_or(Errno::EAGAIN)
    })?;
    if result == Err(Errno::EPIPE) && to.file.inner().raises_sigpipe() {
        task.raise(Signal::PIPE);
    }
    result
}

/// The first unread bytes, up to `length`.
fn peek(ring: &Ring, length: usize) -> Vec<u8> {
    let length = length.min(MAX_TRANSFER);
    let mut bytes = Vec::with_capacity(length.min(ring.len()));
    ring.pieces().for_each(|piece| bytes.extend_from_slice(&piece[..piece.len().min(length - bytes.len())]));
    bytes
}

fn between_pipes(input: &Pipe, output: &Pipe, length: usize, consume: bool) -> Result<Attempt> {
    let (mut from, mut to);
    if core::ptr::from_ref(input) < core::ptr::from_ref(output) {
        (from, to) = (input.state.lock(), output.state.lock());
    } else {
        (to, from) = (output.state.lock(), input.state.lock());
    }
    if from.has_input().is_err() {
        return Ok(Attempt::NoInput);
    }
    require(to.readers.open > 0, Errno::EPIPE)?;
    if to.ring.is_full() {
        return Ok(Attempt::NoRoom);
    }
    let bytes = peek(&from.ring, length.min(to.ring.room()));
    let count = to.ring.write(&mut Source::kernel(&bytes), false)?;
    drop(to);
    let was_full = from.ring.is_full();
    from.ring.consume(if consume { count } else { 0 });
    input.finish_read(from, was_full);
    output.queue.wake(Events::READABLE);
    Ok(Attempt::Moved(count))
}

fn out_of_pipe(task: &Task, input: &Pipe, to: Side<'_>, length: usize) -> Result<Attempt> {
    let mut state = input.state.lock();
    if state.has_input() != Ok(true) {
        return Attempt::of(state.has_input().map(|_| 0), Attempt::NoInput);
    }
    let bytes = peek(&state.ring, length);
    // Writing to a socket can close the descriptors that were sent on it, and one may be for an end of this pipe.
    state.lent = true;
    drop(state);
    let result = to.file.write(task, &mut Source::kernel(&bytes), to.without_waiting());
    let mut state = input.state.lock();
    let was_full = state.ring.is_full();
    state.ring.consume(result.unwrap_or(0));
    state.lent = false;
    let turned_away = !state.ring.is_empty() || state.writers.open == 0;
    input.finish_read(state, was_full);
    if turned_away {
        input.queue.wake(Events::READABLE);
    }
    Attempt::of(result, Attempt::NoRoom)
}

fn into_pipe(task: &Task, from: Side<'_>, output: &Pipe, length: usize) -> Result<Attempt> {
    let state = output.state.lock();
    require(state.readers.open > 0, Errno::EPIPE)?;
    if state.ring.is_full() {
        return Ok(Attempt::NoRoom);
    }
    let mut bytes = vec![0; length.min(state.ring.room()).min(MAX_TRANSFER)];
    // Reading a socket closes the descriptors that were sent on it, and one may be the last for an end of this pipe.
    drop(state);
    let result = from.file.read(task, &mut Sink::kernel(&mut bytes), from.without_waiting());
    if let Ok(count @ 1..) = result {
        output.state.lock().ring.force(&bytes[..count]);
        output.queue.wake(Events::READABLE);
    }
    Attempt::of(result, Attempt::NoInput)
}
