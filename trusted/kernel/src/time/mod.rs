//! Clocks, sleeps and timers.

mod deadline;

pub use deadline::Deadline;
