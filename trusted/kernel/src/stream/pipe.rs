//! Pipes, which live wholly in the kernel.
//!
//! Whole pages are copied outside the lock, so that a reader and a writer work at the same time. Each call still takes
//! or adds its bytes in one step, as on Linux.

use cloister_abi::linux::ioctl;
use cloister_abi::{FileKind, Metadata};

use super::ring::Ring;
use crate::file::{File, Notifier, OpenFile, Sink, Source, Transfer, pathless_metadata, store_count};
use crate::prelude::*;
use crate::wait::WaitQueue;

/// The largest pipe that an ordinary user may ask for.
pub const MAX_CAPACITY: usize = 1 << 20;

/// The open files on one side of a pipe.
#[derive(Default)]
pub(super) struct Ends {
    /// How many there are.
    pub open: usize,
    /// How many there have ever been.
    pub opened: u64,
}

#[derive(Default)]
pub(super) struct State {
    pub ring: Ring,
    pub readers: Ends,
    pub writers: Ends,
    /// Whether `splice` is writing the first bytes elsewhere, so that no one else may take them.
    pub lent: bool,
}

impl State {
    /// Whether there is anything to read, or else the end has come. Fails if a reader must wait.
    pub fn has_input(&self) -> Result<bool> {
        require(!self.lent && (!self.ring.is_empty() || self.writers.open == 0), Errno::EAGAIN)?;
        Ok(!self.ring.is_empty())
    }
}

pub(super) struct Pipe {
    pub state: Mutex<State>,
    pub queue: WaitQueue,
    metadata: Metadata,
}

impl Pipe {
    pub fn new(task: &Task) -> Arc<Self> {
        let metadata = pathless_metadata(task, FileKind::Fifo, 0o600);
        Arc::new(Self { state: Mutex::default(), queue: WaitQueue::default(), metadata })
    }

    fn lock_for_write(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.state.lock()).filter(|state| state.readers.open > 0).ok_or(Errno::EPIPE)
    }

    /// Unlocks the pipe after a read, and wakes the writers if that made room for them.
    pub fn finish_read(&self, state: MutexGuard<'_, State>, was_full: bool) {
        let made_room = was_full && !state.ring.is_full();
        drop(state);
        if made_room {
            self.queue.wake(Events::WRITABLE);
        }
    }
}

/// An open pipe.
pub struct PipeEnd {
    pub(super) pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    /// If there was no writer when it was opened, how many there had been. It reports a hang-up only after another.
    past_writers: Option<u64>,
    spinner: Spinner,
}

/// Makes a pipe, and returns its reading and writing ends.
pub fn new_pipe(task: &Task, flags: u32) -> [Arc<OpenFile>; 2] {
    let pipe = Pipe::new(task);
    let open = |flags| OpenFile::new(PipeEnd::new(&pipe, &mut pipe.state.lock(), flags), flags);
    let writer = open(linux::O_WRONLY | flags);
    [open(linux::O_RDONLY | flags & !linux::O_DIRECT), writer]
}

impl PipeEnd {
    pub(super) fn new(pipe: &Arc<Pipe>, state: &mut State, flags: u32) -> Self {
        let mode = flags & linux::O_ACCMODE;
        let (reads, writes) = (mode != linux::O_WRONLY, mode != linux::O_RDONLY);
        for (ends, joins) in [(&mut state.readers, reads), (&mut state.writers, writes)] {
            ends.open += usize::from(joins);
            ends.opened += u64::from(joins);
        }
        Self {
            pipe: pipe.clone(),
            reads,
            writes,
            past_writers: (state.writers.open == 0).then_some(state.writers.opened),
            spinner: Spinner::default(),
        }
    }

    /// How many bytes the pipe holds when it is full.
    pub fn capacity(&self) -> usize {
        self.pipe.state.lock().ring.capacity()
    }

    /// Makes the capacity at least `bytes`, and returns it.
    pub fn set_capacity(&self, task: &Task, bytes: u32) -> SysResult {
        let bytes = bytes.checked_next_power_of_two().ok_or(Errno::EINVAL)?.widen().max(PAGE_SIZE);
        let allowed = bytes <= MAX_CAPACITY.max(self.capacity()) || task.credentials().capable(linux::CAP_SYS_RESOURCE);
        require(allowed, Errno::EPERM)?;
        self.pipe.state.lock().ring.set_capacity(bytes)?;
        self.pipe.queue.wake(Events::WRITABLE);
        Ok(bytes)
    }
}

impl File for PipeEnd {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(self.pipe.metadata)
    }

    fn read(&self, _: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        let mut state = self.pipe.state.lock();
        if sink.remaining() == 0 || !state.has_input()? {
            return Ok(0);
        }
        let was_full = state.ring.is_full();
        let Some(mut taken) = state.ring.take_for_read(sink.remaining()) else {
            let result = state.ring.read(sink);
            self.pipe.finish_read(state, was_full);
            return result;
        };
        self.pipe.finish_read(state, was_full);
        let result = taken.read(sink);
        if !taken.is_empty() {
            self.pipe.state.lock().ring.put_back(taken);
            self.pipe.queue.wake(Events::READABLE);
        }
        result
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        if source.remaining() == 0 {
            return Ok(0);
        }
        let packet = transfer.file.flags() & linux::O_DIRECT != 0;
        let mut state = self.pipe.lock_for_write()?;
        let count = if let Some(mut staged) = state.ring.stage_for_write(source.remaining()) {
            drop(state);
            staged.write(&mut source.clone(), packet)?;
            state = self.pipe.lock_for_write()?;
            state.ring.add_staged(staged).inspect(|&count| source.skip(count))?
        } else {
            state.ring.write(source, packet)?
        };
        drop(state);
        self.pipe.queue.wake(Events::READABLE);
        Ok(count)
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn serves_in_turn(&self) -> bool {
        true
    }

    fn spinner(&self) -> Option<&Spinner> {
        Some(&self.spinner)
    }

    fn readiness(&self, _: &Task) -> Events {
        let state = self.pipe.state.lock();
        let mut events = Events::empty();
        if self.reads {
            events.set(Events::READABLE, !state.ring.is_empty());
            events.set(Events::HUP, state.writers.open == 0 && self.past_writers != Some(state.writers.opened));
        }
        if self.writes {
            events.set(Events::WRITABLE, !state.ring.is_full());
            events.set(Events::ERR, state.readers.open == 0);
        }
        events
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.pipe.queue));
    }

    fn sends_signals(&self) -> bool {
        true
    }

    fn reopen(&self, _: &Task, flags: u32) -> Result<Box<dyn File>> {
        require(flags & linux::O_ACCMODE != linux::O_ACCMODE, Errno::EINVAL)?;
        Ok(Box::new(Self::new(&self.pipe, &mut self.pipe.state.lock(), flags)))
    }

    fn ioctl(&self, task: &Task, _: &OpenFile, request: u32, argument: usize) -> SysResult {
        require(request == ioctl::FIONREAD, Errno::ENOTTY)?;
        let count = self.pipe.state.lock().ring.len();
        store_count(task, argument, count)
    }

    fn describe(&self) -> String {
        format!("pipe:[{}]", self.pipe.metadata.inode)
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        let mut state = self.pipe.state.lock();
        state.readers.open -= usize::from(self.reads);
        state.writers.open -= usize::from(self.writes);
        let news = match (state.readers.open, state.writers.open) {
            (1.., 0) => Events::READABLE | Events::HUP,
            (0, 1..) => Events::WRITABLE | Events::ERR,
            _ => return,
        };
        drop(state);
        self.pipe.queue.wake(news);
    }
}
