//! The attributes of files that belong to no file system.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{DeviceId, FileKind, Metadata};
use cloister_hostcall::system::Clock;

use crate::prelude::*;

/// No mounted file system has this number.
const DEVICE: DeviceId = DeviceId { major: 0, minor: 0xf_ffff };

/// What event descriptors report. As on Linux, they all share one inode.
pub fn anonymous_metadata() -> Metadata {
    Metadata { device: DEVICE, inode: 1, mode: 0o600, links: 1, block_size: 4096, ..Metadata::default() }
}

/// The attributes of a new pipe or socket of the task's.
pub fn pathless_metadata(task: &Task, kind: FileKind, permissions: u32) -> Metadata {
    // Linux has used up the low numbers by the time it has booted, and tools that read /proc overlook them.
    static NEXT_INODE: AtomicU64 = AtomicU64::new(1000);
    let credentials = task.credentials();
    let now = task.kernel.host.now(Clock::RealtimeCoarse).into();
    Metadata {
        inode: NEXT_INODE.fetch_add(1, Relaxed),
        mode: kind as u32 | permissions,
        uid: credentials.user.fs,
        gid: credentials.group.fs,
        accessed: now,
        modified: now,
        changed: now,
        ..anonymous_metadata()
    }
}
