//! Clocks, sleeps and timers.
//!
//! Locks, from first taken to last:
//!   Timers::ringer, or ProcessTimers::state
//!     one timer's state
//!       the locks of processes, then Timers::queue

mod clock;
mod countdown;
mod cpu_limit;
mod deadline;
mod process;
mod queue;
mod signal_timer;
mod timerfd;

pub use clock::ClockSource;
pub use countdown::Setting;
pub use deadline::Deadline;
pub use process::ProcessTimers;
pub use queue::Timers;
pub use signal_timer::Notification;
pub use timerfd::TimerFile;
