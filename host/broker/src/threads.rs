//! The application's processes and threads, which cannot always signal each other or read each other's time.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use cloister_abi::{Errno, Timespec};
use cloister_linux::raw;
use cloister_linux::wire::SIGNALS;
use rustix::process::Pid;

use crate::{lock, require};

/// How many threads' folders are remembered before all are forgotten.
const CAPACITY: usize = 4096;

/// Finds threads by the numbers that they have for each other, which in a pid namespace are not the host's.
pub struct Threads {
    /// The parent of all the application's other processes.
    keeper: u32,
    folders: Mutex<HashMap<u32, PathBuf>>,
}

impl Threads {
    pub fn new(keeper: Pid) -> Self {
        Self { keeper: keeper.as_raw_pid().unsigned_abs(), folders: Mutex::default() }
    }

    /// The time of a process, or of one of its threads as of the scheduler's last look.
    pub fn time(&self, process: u32, thread: Option<u32>) -> Option<Duration> {
        let id = thread.unwrap_or(process);
        let known = lock(&self.folders).get(&id).cloned();
        let guess = known.unwrap_or_else(|| format!("/proc/{process}/task/{id}").into());
        let folder = if self.is_ours(&guess, id) { guess } else { self.search(process, id)? };
        if thread.is_none() {
            return process_time(folder.file_name()?.to_str()?.parse().ok()?);
        }
        let text = fs::read_to_string(folder.join("schedstat")).ok()?;
        text.split(' ').next()?.parse().ok().map(Duration::from_nanos)
    }

    /// Sends a signal to a thread that is in no pid namespace of its own.
    ///
    /// Should the process end and both numbers pass to another in between, that gets a signal which it ignores by default.
    pub fn signal(&self, process: u32, thread: u32, signal: u32) -> Result<(), Errno> {
        require(SIGNALS.contains(&signal), Errno::EPERM)?;
        require(self.is_ours(format!("/proc/{process}/task/{thread}").as_ref(), thread), Errno::ESRCH)?;
        raw::signal_thread(process, thread, signal)
    }

    fn search(&self, process: u32, thread: u32) -> Option<PathBuf> {
        let find = |parent: &Path, id| {
            let numbered =
                fs::read_dir(parent).ok()?.flatten().filter(|it| it.file_name().to_str().is_some_and(is_number));
            numbered.map(|entry| entry.path()).find(|folder| self.is_ours(folder, id))
        };
        let folder = find(&find("/proc".as_ref(), process)?.join("task"), thread)?;
        let mut folders = lock(&self.folders);
        if folders.len() == CAPACITY {
            folders.clear();
        }
        folders.insert(thread, folder.clone());
        Some(folder)
    }

    /// Whether `folder` describes the thread that the application knows as `id`.
    fn is_ours(&self, folder: &Path, id: u32) -> bool {
        let status = fs::read(folder.join("status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let last = |key| status.lines().find_map(|line| line.strip_prefix(key)?.rsplit('\t').next()?.parse().ok());
        last("NSpid:") == Some(id) && [last("Tgid:"), last("PPid:")].contains(&Some(self.keeper))
    }
}

fn is_number(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_digit())
}

fn process_time(process: i32) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes one value, of the type that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(process, &raw mut clock) == 0 && libc::clock_gettime(clock, &raw mut time) == 0
    };
    Timespec { seconds: time.tv_sec, nanoseconds: time.tv_nsec }.to_duration().ok().filter(|_| is_read)
}
