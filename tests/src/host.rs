//! What a running command holds on the host, as `/proc` shows it.

use std::collections::HashMap;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result};
use rustix::process::Pid;

/// A port that is free on loopback. It is below those that Linux gives to clients, so none of them takes it meanwhile.
pub fn free_port() -> Result<u16> {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let candidates = (0..1000).map(|_| 20_000 + (process::id() * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % 12_000);
    let mut candidates = candidates.filter_map(|port| u16::try_from(port).ok());
    candidates.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).context("no port is free")
}

/// Repeats `check` until it passes, for things that the host finishes in its own time. Gives up after 30 seconds.
pub fn eventually(check: impl FnMut() -> Result<()>) -> Result<()> {
    within(Duration::from_secs(30), check)
}

/// The same, with a limit of the caller's.
pub fn within(limit: Duration, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + limit;
    loop {
        match check() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
}

/// `root` and all its descendants, with those that have ended but are not yet reaped.
pub fn family(root: Pid) -> Result<Vec<Pid>> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc")? {
        if let Some((parent, child)) = entry?.file_name().to_str().and_then(parent_and_child) {
            children.entry(parent).or_default().push(child);
        }
    }
    let (mut found, mut next) = (Vec::new(), vec![root]);
    while let Some(process) = next.pop() {
        found.push(process);
        next.extend(children.remove(&process).unwrap_or_default());
    }
    Ok(found)
}

fn parent_and_child(name: &str) -> Option<(Pid, Pid)> {
    let child = Pid::from_raw(name.parse().ok()?)?;
    let stat = fs::read(format!("/proc/{name}/stat")).ok()?;
    let parent = String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
    Some((Pid::from_raw(parent)?, child))
}

/// A line of a process's `maps`.
pub struct Mapping {
    /// Its addresses.
    pub range: Range<u64>,
    /// Whether it can be read.
    pub is_readable: bool,
    /// Whether it can be executed.
    pub is_executable: bool,
    /// The inode of the shared memory behind it.
    pub object: Option<u64>,
    /// The first word of its file's name.
    pub name: String,
}

/// A process's mappings, or none if it has ended.
pub fn mappings(process: Pid) -> Vec<Mapping> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().chain([""]).collect();
        let [range, access, _, _, inode, name, ..] = words[..] else { return None };
        let [start, end] = <[_; 2]>::from(range.split_once('-')?).map(|number| u64::from_str_radix(number, 16).ok());
        let object = inode.parse().ok().filter(|_| access.ends_with('s'));
        let (is_readable, is_executable) = (access.contains('r'), access.contains('x'));
        Some(Mapping { range: start?..end?, is_readable, is_executable, object, name: name.into() })
    };
    fs::read_to_string(format!("/proc/{process}/maps")).unwrap_or_default().lines().filter_map(parse).collect()
}

/// The host's resources that a family of processes holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Threads, where a process that is not yet reaped counts as one.
    pub threads: usize,
    /// Open descriptors. A shared table counts once for each process.
    pub descriptors: usize,
    /// Mappings.
    pub mappings: usize,
    /// Memory that no host file backs, in KiB.
    pub memory: u64,
}

impl Footprint {
    /// Measures `root` and its descendants once they have finished what they do in the background, such as building a
    /// spare enclave.
    pub fn at_rest(root: Pid) -> Result<Self> {
        let is_asleep = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("status")).is_ok_and(|status| status.contains("\nState:\tS"))
        };
        let mut last = None;
        eventually(|| {
            let mut threads =
                family(root)?.into_iter().flat_map(|it| fs::read_dir(format!("/proc/{it}/task"))).flatten();
            let now = threads.all(|thread| thread.is_ok_and(is_asleep)).then(|| Self::of(root)).transpose()?;
            (std::mem::replace(&mut last, now) == now && now.is_some())
                .then_some(())
                .context("it does not come to rest")
        })?;
        last.context("it was never measured")
    }

    /// Measures them at once.
    pub fn of(root: Pid) -> Result<Self> {
        let mut total = Self::default();
        let mut shared = HashMap::new();
        for process in family(root)? {
            // A process may end at any moment, and then holds nothing.
            let count = |folder| fs::read_dir(format!("/proc/{process}/{folder}")).map_or(0, Iterator::count);
            total.threads += count("task");
            total.descriptors += count("fd");
            let smaps = fs::read_to_string(format!("/proc/{process}/smaps")).unwrap_or_default();
            let mut shared_object = None;
            for line in smaps.lines() {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["Anonymous:", size, _] => total.memory += size.parse::<u64>()?,
                    ["Rss:", size, _] => {
                        if let Some((inode, allocated)) = shared_object {
                            let largest: &mut u64 = shared.entry(inode).or_default();
                            *largest = size.parse::<u64>()?.max(allocated).max(*largest);
                        }
                    }
                    [range, access, _, _, inode, ..] if !range.ends_with(':') => {
                        total.mappings += 1;
                        let is_shared_memory = access.ends_with('s') && line.ends_with("(deleted)");
                        let inode: u64 = inode.parse().with_context(|| format!("cannot parse {line:?}"))?;
                        shared_object = is_shared_memory.then(|| (inode, allocated(process, range)));
                    }
                    _ => {}
                }
            }
        }
        total.memory += shared.values().sum::<u64>();
        Ok(total)
    }
}

/// The KiB in the object behind a shared mapping, which only root may see. Unlike the resident size, it includes pages
/// that were touched only by processes that have since ended.
fn allocated(process: Pid, range: &str) -> u64 {
    fs::metadata(format!("/proc/{process}/map_files/{range}")).map_or(0, |object| object.blocks() / 2)
}
