//! The emulated machine. It boots at its first command, and ends with the test's process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

use super::kernel;
use crate::compile;
use crate::run::{Outcome, Run, Running};

const BOOT_LIMIT: Duration = Duration::from_secs(300);
const MACHINE: &str =
    "-accel tcg -cpu max,la57=off -smp 2 -m 2G -nodefaults -nic none -display none -serial stdio -no-reboot";
/// Without its self-tests and its defences against side channels, Linux boots and runs sooner.
const LINUX: &str = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check";

struct Job {
    folder: PathBuf,
    limit: Duration,
    answer: mpsc::Sender<Result<ExitStatus>>,
}

/// QEMU is killed when the thread that started it ends, so one that never does looks after it.
static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    thread::spawn(move || {
        let mut machine = None;
        for job in jobs {
            let _ = job.answer.send(carry_out(&mut machine, &job));
        }
    });
    sender
});

pub fn run(command: &Command, limit: Duration) -> Result<Outcome> {
    let folder = tempfile::tempdir_in(env::temp_dir().canonicalize()?)?;
    fs::write(folder.path().join("command"), list(words(command)?))?;
    let (answer, answers) = mpsc::channel();
    JOBS.send(Job { folder: folder.path().into(), limit, answer })?;
    let status = answers.recv()?;
    let [stdout, stderr] = ["stdout", "stderr"]
        .map(|name| String::from_utf8_lossy(&fs::read(folder.path().join(name)).unwrap_or_default()).into_owned());
    let status = status.with_context(|| format!("in QEMU, after the command wrote:\n{stdout}{stderr}"))?;
    Ok(Outcome { status, stdout, stderr })
}

/// A command that gives this one its folder and its variables.
fn words(command: &Command) -> Result<Vec<OsString>> {
    let mut variables: BTreeMap<_, _> = env::vars_os().map(|(name, value)| (name, Some(value))).collect();
    variables.extend(command.get_envs().map(|(name, value)| (name.into(), value.map(Into::into))));
    let mut words: Vec<OsString> = ["/usr/bin/env", "--ignore-environment", "--chdir"].map(Into::into).into();
    words.push(std::path::absolute(command.get_current_dir().unwrap_or(Path::new(".")))?.into());
    words.extend(variables.into_iter().filter_map(|(name, value)| Some([name, value?].join(OsStr::new("=")))));
    words.extend([command.get_program()].into_iter().chain(command.get_args()).map(Into::into));
    Ok(words)
}

fn list(strings: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    strings.into_iter().flat_map(|string| [string.as_ref().as_bytes(), b"\0"].concat()).collect()
}

/// A machine that fails a job is dropped, and the next job boots another.
fn carry_out(idle: &mut Option<Running>, job: &Job) -> Result<ExitStatus> {
    let mut machine = idle.take().map_or_else(boot, Ok)?;
    machine.allow(job.limit);
    machine.send(&format!("{}\n", job.folder.display()))?;
    machine.expect("<status>")?;
    let status = ExitStatus::from_raw(machine.expect("</status>")?.parse()?);
    *idle = Some(machine);
    Ok(status)
}

fn boot() -> Result<Running> {
    let target = env::current_exe()?.ancestors().nth(3).context("the test is not in Cargo's folder")?.to_owned();
    let cache = target.join("tmp");
    let kernel = kernel::folder(&cache)?;
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL", "qemu-system-x86_64"]).args(MACHINE.split(' '));

    // The tests' programs are large, and may lie in the temporary folder, so they have a share of their own.
    let shares = [(PathBuf::from("/"), false), (env::temp_dir().canonicalize()?, true), (target, false)];
    let mut mounts = Vec::new();
    for (index, (path, is_writable)) in shares.iter().enumerate() {
        let (access, caching) = if *is_writable { ("", "mmap") } else { (",readonly=on", "loose") };
        let escaped = path.to_string_lossy().replace(',', ",,");
        let share = format!("local,path={escaped},mount_tag=share{index},security_model=none,multidevs=remap{access}");
        qemu.args(["-virtfs", &share]);
        let options = format!("trans=virtio,msize=512000,access=any,cache={caching}");
        mounts.extend([format!("share{index}").into(), options.into(), path.clone()]);
    }

    let init = compile::guest("emulated_init", &cache.to_string_lossy())?;
    let mut files = vec![("init", fs::read(init)?), ("modules", list(kernel::MODULES)), ("shares", list(mounts))];
    for module in kernel::MODULES {
        files.push((module, fs::read(kernel.join(module)).with_context(|| format!("cannot read {module}"))?));
    }
    let initrd = tempfile::NamedTempFile::new()?;
    fs::write(&initrd, archive(files)?)?;
    let line = format!("{LINUX} -- {} {}", geteuid().as_raw(), getegid().as_raw());
    qemu.arg("-kernel").arg(kernel.join("vmlinuz")).arg("-initrd").arg(initrd.path()).args(["-append", &line]);
    let mut machine = qemu.start()?;
    machine.allow(BOOT_LIMIT);
    machine.expect("<ready>").context("QEMU did not boot")?;
    Ok(machine)
}

/// Executable files, in the `newc` format of cpio.
fn archive(files: Vec<(&str, Vec<u8>)>) -> io::Result<Vec<u8>> {
    let entry = |(name, bytes)| (cpio::NewcBuilder::new(name).mode(0o100_755), io::Cursor::new(bytes));
    cpio::write_cpio(files.into_iter().map(entry), Vec::new())
}
