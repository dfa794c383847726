//! The mounts of the kernel's namespace.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};

use rustix::process::Pid;

/// Holding this keeps the namespace in being. Otherwise it would end with its last process, while that one's requests
/// were still queued, and a handle of a grant would lead to all that had been covered in it.
pub struct Mounts {
    ids: HashSet<u64>,
    _table: File,
}

impl Mounts {
    /// Those of the namespace that `process` is in.
    pub fn of(process: Pid) -> io::Result<Self> {
        let (mut table, mut text) = (File::open(format!("/proc/{}/mountinfo", process.as_raw_pid()))?, Vec::new());
        table.read_to_end(&mut text)?;
        let ids =
            String::from_utf8_lossy(&text).lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect();
        Ok(Self { ids, _table: table })
    }

    pub fn contains(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }
}
