//! Waiting for a file to be ready.

use cloister_hostcall::system::Watched;

use super::{File, Notifier};
use crate::prelude::*;
use crate::time::Deadline;
use crate::wait::{Subscriber, Waker};

/// How long a call waits for a file to be ready.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    /// Not at all.
    None,
    /// Until this moment.
    Until(Deadline),
    /// For as long as it takes.
    Forever,
}

impl Patience {
    /// When a wait gives up, or `EAGAIN` if it may not start.
    pub fn deadline(self) -> Result<Option<Deadline>> {
        match self {
            Self::None => Err(Errno::EAGAIN),
            Self::Until(deadline) => Ok(Some(deadline)),
            Self::Forever => Ok(None),
        }
    }
}

/// Calls `attempt` until it stops failing with `EAGAIN` or patience runs out. In between it waits for `interest` from
/// `file`, as the kind of subscriber that `waiter` makes.
#[inline]
pub fn persist<T>(
    file: &dyn File,
    waiter: impl Fn(Waker) -> Subscriber,
    task: &Task,
    interest: Events,
    patience: Patience,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let deadline = match attempt() {
        Err(Errno::EAGAIN) => patience.deadline()?,
        result => return result,
    };
    let settled = || Some(attempt()).filter(|result| !matches!(result, Err(Errno::EAGAIN)));
    if let Some(result) = file.spinner().and_then(|spinner| spinner.spin(settled)) {
        return result;
    }
    let mut places = Vec::new();
    file.notifiers(&mut |notifier| {
        places.extend(notifier.queue(task).map(|queue| queue.subscribe(interest, waiter(task.waker()))));
    });
    // A queue says nothing of what happened before we joined it, but the host does. An attempt may cost a host call,
    // so a file with a handle makes another only if the kernel's own part of it has become ready.
    let mut watched = handles(file, interest);
    if watched.is_empty() {
        require(!places.is_empty(), Errno::EAGAIN)?;
    } else if places.is_empty() || !file.readiness(task).intersects(interest | Events::ALWAYS) {
        park(task, deadline, &mut watched)?;
    }
    loop {
        match attempt() {
            // A handle may have appeared since the last round.
            Err(Errno::EAGAIN) => park(task, deadline, &mut handles(file, interest))?,
            result => return result,
        }
    }
}

fn handles(file: &dyn File, interest: Events) -> Vec<Watched> {
    let mut watched = Vec::new();
    file.notifiers(&mut |notifier| {
        if let Notifier::Host(handle) = notifier {
            watched.push(Watched::new(handle, interest));
        }
    });
    watched
}

fn park(task: &Task, deadline: Option<Deadline>, watched: &mut [Watched]) -> Result<()> {
    task.park(deadline, watched).map_err(|error| match error {
        Errno::ETIMEDOUT => Errno::EAGAIN,
        // `SA_RESTART` does not apply to a call with a time limit.
        _ if deadline.is_some() => Errno::ERESTARTNOHAND,
        _ => error,
    })
}
