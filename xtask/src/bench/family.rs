//! A process and its descendants, as the host sees them.

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// The ids of those that existed when it was made.
pub struct Family(Vec<u32>);

impl Family {
    pub fn of(first: u32) -> Result<Self> {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for id in fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
            // Other people's processes come and go.
            if let Ok(parent) = total(id, "status", &["PPid"]) {
                children.entry(parent).or_default().push(id);
            }
        }
        let (mut left, mut members) = (vec![first], Vec::new());
        while let Some(id) = left.pop() {
            members.push(id);
            left.extend(children.remove(&id).unwrap_or_default());
        }
        Ok(Self(members))
    }

    /// Their page tables, and their share of each page that has no file on disk.
    pub fn kibibytes(&self) -> Result<f64> {
        let own = |id| Ok(total(id, "smaps_rollup", &["Pss_Anon", "Pss_Shmem"])? + total(id, "status", &["VmPTE"])?);
        // One that has ended, and has not been waited for, has no memory.
        let is_alive = |id: &&u32| total(**id, "status", &["VmPTE"]).is_ok();
        self.0.iter().filter(is_alive).map(|&id| own(id).map(|kib: u32| f64::from(kib))).sum()
    }

    /// What all their threads have used so far.
    pub fn processor_time(&self) -> Result<Duration> {
        let own = |id: &u32| {
            let time = clock_getcpuclockid(nix::unistd::Pid::from_raw(id.cast_signed())).and_then(|clock| clock.now());
            time.map(Duration::from).with_context(|| format!("cannot read the processor time of process {id}"))
        };
        self.0.iter().map(own).sum()
    }

    /// Takes hold of them, so that they can be killed even after they have lost their parents.
    pub fn doom(&self) -> Doomed {
        let open = |id: &u32| pidfd_open(Pid::from_raw(id.cast_signed())?, PidfdFlags::empty()).ok();
        Doomed(self.0.iter().filter_map(open).collect())
    }
}

/// Processes that are killed when this is dropped.
pub struct Doomed(Vec<OwnedFd>);

impl Drop for Doomed {
    fn drop(&mut self) {
        for process in &self.0 {
            pidfd_send_signal(process, Signal::KILL).ok();
        }
    }
}

/// The sum of some fields in one of a process's files.
fn total(id: u32, file: &str, names: &[&str]) -> Result<u32> {
    let path = format!("/proc/{id}/{file}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let field = |name: &&str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let number = value.and_then(|value| value.split_whitespace().next()?.parse::<u32>().ok());
        number.with_context(|| format!("{path} has no {name}"))
    };
    names.iter().map(field).sum()
}
