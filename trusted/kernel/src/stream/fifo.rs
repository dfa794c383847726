//! Named pipes.

use super::pipe::{Pipe, PipeEnd};
use crate::file::File;
use crate::prelude::*;
use crate::wait::WaitQueue;

/// What a named pipe's inode holds. The pipe itself lasts only while it is open.
#[derive(Default)]
pub struct Fifo {
    pipe: Mutex<Weak<Pipe>>,
    /// Woken when someone opens it.
    arrivals: WaitQueue,
}

impl Fifo {
    /// Opens one end and, unless `flags` say otherwise, waits for someone to open the other.
    pub fn open(&self, task: &Task, flags: u32) -> Result<Box<dyn File>> {
        let (mode, waits) = (flags & linux::O_ACCMODE, flags & linux::O_NONBLOCK == 0);
        require(mode != linux::O_ACCMODE, Errno::EINVAL)?;
        let pipe = self.pipe(task);
        let mut state = pipe.state.lock();
        require(waits || mode != linux::O_WRONLY || state.readers.open > 0, Errno::ENXIO)?;
        let end = PipeEnd::new(&pipe, &mut state, flags);
        let partners = |state: &super::pipe::State| {
            let ends = if mode == linux::O_RDONLY { &state.writers } else { &state.readers };
            (ends.open, ends.opened)
        };
        let (present, seen) = partners(&state);
        drop(state);
        self.arrivals.wake_all();
        if waits && present == 0 {
            // A partner that has come and gone counts too.
            task.wait(&self.arrivals, None, || (partners(&pipe.state.lock()).1 != seen).then_some(()))?;
        }
        Ok(Box::new(end))
    }

    fn pipe(&self, task: &Task) -> Arc<Pipe> {
        let mut current = self.pipe.lock();
        let pipe = current.upgrade().unwrap_or_else(|| Pipe::new(task));
        *current = Arc::downgrade(&pipe);
        pipe
    }
}
