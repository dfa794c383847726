//! The devices in `/dev`.

mod plain;

use cloister_abi::DeviceId;
pub use plain::Plain;

use crate::file::File;
use crate::prelude::*;
use crate::terminal;

/// The character devices, which everyone may read and write.
pub const NODES: &[(&str, DeviceId)] = &[
    Plain::Null.node(),
    Plain::Zero.node(),
    Plain::Full.node(),
    Plain::Random.node(),
    Plain::Urandom.node(),
    ("tty", terminal::CONTROLLING),
    ("ptmx", terminal::MULTIPLEXER),
];

/// The symbolic links, with their targets.
pub const LINKS: &[(&str, &str)] = &[
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// Opens a character device.
pub fn open(task: &Task, device: DeviceId, flags: u32) -> Result<Box<dyn File>> {
    match Plain::find(device) {
        Some(device) => Ok(Box::new(device)),
        None => task.kernel.terminals.open(task, device, flags),
    }
}
