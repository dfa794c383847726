//! Runs a command, with a limit on how long it may take.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::family::Family;

/// How long one command may take, unless it is given longer.
pub const LIMIT: Duration = Duration::from_secs(30);
/// How many of the last bytes that a failed command wrote are shown.
const SHOWN: usize = 1000;

/// Returns how long a command took, and what it printed. It must exit with `expected`.
pub fn timed(command: &mut Command, expected: i32) -> Result<(Duration, Vec<u8>)> {
    timed_within(command, expected, LIMIT)
}

/// What a command prints when it has no input. It must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    output_within(command, LIMIT)
}

pub fn output_within(command: &mut Command, limit: Duration) -> Result<String> {
    Ok(String::from_utf8(timed_within(command.stdin(Stdio::null()), 0, limit)?.1)?)
}

fn timed_within(command: &mut Command, expected: i32, limit: Duration) -> Result<(Duration, Vec<u8>)> {
    let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdout(output.try_clone()?).stderr(errors.try_clone()?);

    // A wrapper such as `timeout` would add the same cost to both sides of a ratio, and so flatter it.
    let start = Instant::now();
    let status = finish(&mut spawn(command)?, limit)?;
    let elapsed = start.elapsed();

    let output = contents(output)?;
    if status.code() != Some(expected) {
        bail!("{status}: {}", last_words(&[output, contents(errors)?].concat()));
    }
    Ok((elapsed, output))
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// Waits for it to end. After `limit`, it and its descendants are killed.
pub fn finish(child: &mut Child, limit: Duration) -> Result<ExitStatus> {
    if !becomes_readable(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?, limit)? {
        drop(Family::of(child.id())?.doom());
        child.wait()?;
        bail!("it was still running after {limit:?}");
    }
    Ok(child.wait()?)
}

pub fn becomes_readable(file: impl AsFd, limit: Duration) -> Result<bool> {
    Ok(poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&limit.try_into()?))? > 0)
}

/// The end of what a command wrote.
pub fn last_words(written: &[u8]) -> String {
    String::from_utf8_lossy(&written[written.len().saturating_sub(SHOWN)..]).trim().into()
}

fn contents(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
