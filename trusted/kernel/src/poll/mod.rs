//! Waiting for any of several files.
//!
//! No thread polls on others' behalf. A waiter joins the files' queues, and has the host watch their handles as it parks.

mod epoll;
mod host_set;
mod item;
mod nesting;

use cloister_hostcall::system::Watched;
pub use epoll::{Epoll, Report};
pub use item::Memberships;

use crate::file::{Notifier, OpenFile};
use crate::host::Host;
use crate::prelude::*;
use crate::time::Deadline;
use crate::wait::Subscriber;

/// One file in a call to `poll` or `select`.
pub struct Polled {
    /// The file.
    pub file: Arc<OpenFile>,
    /// The events that end the wait.
    pub interest: Events,
    /// Those of them that were seen.
    pub ready: Events,
}

/// Waits until one of `files` is ready or `timeout` passes.
pub fn wait(task: &Task, files: &mut [Polled], timeout: Option<Duration>) -> Result<()> {
    let only_look = timeout == Some(Duration::ZERO);
    let deadline: Option<Deadline> = timeout.filter(|_| !only_look).map(|timeout| task.deadline_after(timeout));
    let mut places = None;
    loop {
        let (mut watched, mut owners) = (Vec::new(), Vec::new());
        for (index, polled) in files.iter_mut().enumerate() {
            polled.ready |= polled.file.inner().readiness(task) & polled.interest;
            polled.file.inner().notifiers(&mut |notifier| {
                if let Notifier::Host(handle) = notifier {
                    watched.push(Watched::new(handle, polled.interest));
                    owners.push(index);
                }
            });
        }
        let is_over = only_look || files.iter().any(|polled| !polled.ready.is_empty());
        if !is_over && places.is_none() {
            let places = places.insert(Vec::new());
            for Polled { file, interest, .. } in &*files {
                file.inner().notifiers(&mut |notifier| {
                    if let Some(queue) = notifier.queue(task) {
                        places.push(queue.subscribe(*interest, Subscriber::Thread(task.waker())));
                    }
                });
            }
            if !places.is_empty() {
                continue;
            }
        }
        let is_over = is_over || task.park(deadline, &mut watched).is_err();
        if is_over && !watched.is_empty() {
            task.kernel.host.park(task.thread.runner, Some(Duration::ZERO), &mut watched);
        }
        for (watched, index) in watched.iter().zip(owners) {
            files[index].ready |= Host::ready(watched) & files[index].interest;
        }
        if files.iter().any(|polled| !polled.ready.is_empty()) {
            return Ok(());
        }
        if is_over {
            let timed_out = only_look || deadline.is_some_and(|deadline| deadline.remaining(task.kernel).is_zero());
            return require(timed_out && !task.interrupted(), Errno::ERESTARTNOHAND);
        }
    }
}
