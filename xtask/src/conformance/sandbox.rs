//! Runs one job where it can neither change the machine nor reach a network. Both systems get the same sandbox.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::job::{Ending, Job, REPORT, SCRATCH, Share, VOLUME};
use crate::command;
use crate::packages::Package;

/// What the sandbox is made with.
pub const PACKAGES: &[Package] = &[("bubblewrap", "bwrap"), ("perl", "/usr/bin/perl")];

const BUBBLEWRAP: &str = "bwrap --die-with-parent --unshare-net --unshare-pid --unshare-ipc --unshare-uts \
    --cap-drop ALL --dev /dev --proc /proc --mqueue /dev/mqueue \
    --perms 1777 --tmpfs /tmp --perms 1777 --tmpfs /dev/shm --perms 755 --dir /var --perms 1777 --tmpfs /var/tmp";
const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys"];
/// What root keeps: power over the sandbox's own files and processes, and none over the machine.
const CAPABILITIES: &str =
    "CHOWN DAC_OVERRIDE FOWNER FSETID IPC_OWNER KILL MKNOD NET_BIND_SERVICE SETGID SETPCAP SETUID SYS_CHROOT";
const VARIABLES: [(&str, &str); 3] = [("PATH", "/usr/bin:/usr/sbin"), ("LANG", "C.UTF-8"), ("HOME", "/tmp")];
/// The job leads a process group, so that it can signal that, and gives up the user's terminal (`TIOCNOTTY`). A new
/// session would do both, but Linux schedules each session as an equal, which would undo the user's `nice`.
/// It also stops ignoring the signals that `nohup` or a shell's `&` may have had it ignore.
const PROLOGUE: &str = "setpgrp; open(TTY, '</dev/tty') and ioctl(TTY, 0x5422, 0); \
    $SIG{$_} = 'DEFAULT' for qw(HUP INT QUIT); exec { $ARGV[0] } @ARGV; exit 127";
/// Without the library, a test of semaphores would pass on glibc's.
const IF_PRELOADED: &str = "grep -q libcloister-sem /proc/self/maps && exec \"$@\"";

/// What a job runs on.
#[derive(Clone, Copy)]
pub enum System<'a> {
    Linux,
    Cloister { binary: &'a Path, platform: &'a str },
}

impl<'a> System<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Linux => "linux",
            Self::Cloister { platform, .. } => platform,
        }
    }
}

/// Runs `job` for at most `limit`, with a throwaway folder inside `folder`. No process outlives it.
pub fn run(job: &Job, system: System, limit: Duration, folder: &Path) -> Result<Ending> {
    let throwaway = tempfile::tempdir_in(folder)?;
    let (scratch, log) = (throwaway.path().join("scratch"), throwaway.path().join("log"));
    fs::create_dir(&scratch)?;
    let output = File::options().create_new(true).append(true).open(&log)?;
    let volume_command = |line: &str| match system {
        System::Cloister { binary, .. } if job.has_volume => {
            let output = Command::new(binary).args(line.split(' ')).current_dir(&scratch).output()?;
            ensure!(output.status.success(), "`cloister {line}` failed: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        }
        _ => Ok(()),
    };
    volume_command("key new --volume key")?;
    volume_command("volume create vol --key-file key")?;
    let mut command = sandboxed(job, system, &scratch);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);

    let mut child = command.spawn().context("cannot start bwrap")?;
    let end = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    if poll(&mut [PollFd::new(&end, PollFlags::IN)], Some(&limit.try_into()?))? == 0 {
        child.kill()?;
    }
    let status = child.wait()?.code();

    let text = |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let output = text(&log);
    ensure!(!output.starts_with("bwrap: "), "the sandbox failed: {}", output.trim());
    volume_command("volume check vol --key-file key")?;
    Ok(Ending { status, output, report: text(&scratch.join(Path::new(REPORT).strip_prefix(SCRATCH)?)) })
}

fn sandboxed(job: &Job, system: System, scratch: &Path) -> Command {
    let scratch = Share { host: scratch.to_owned(), as_domains: None, inside: SCRATCH.to_owned(), writable: true };
    let shares = || job.shares.iter().chain([&scratch]);

    let mut bwrap = command(BUBBLEWRAP);
    bwrap.env_clear().envs(VARIABLES).envs(job.variables.iter().cloned());
    if rustix::process::geteuid().is_root() {
        bwrap.args(CAPABILITIES.split(' ').flat_map(|name| ["--cap-add".to_owned(), format!("CAP_{name}")]));
    }
    bwrap.args(SYSTEM_FOLDERS.iter().flat_map(|folder| ["--ro-bind-try", folder, folder]));
    for share in shares() {
        let host = share.as_domains.as_ref().filter(|_| !matches!(system, System::Linux)).unwrap_or(&share.host);
        bwrap.arg(if share.writable { "--bind" } else { "--ro-bind" }).arg(host).arg(&share.inside);
    }
    if let System::Cloister { binary, .. } = system {
        bwrap.arg("--ro-bind").arg(binary).arg("/cloister");
    } else if job.has_volume {
        bwrap.args(["--tmpfs", VOLUME]);
    }
    bwrap.args(["--remount-ro", "/", "--chdir", job.start_in.as_deref().unwrap_or("/tmp")]);
    bwrap.args(["--", "perl", "-e", PROLOGUE, "--"]);

    if let System::Cloister { platform, .. } = system
        && job.stays_on_host
    {
        // Semaphores always need an enclave.
        let platform = if platform == "direct" { "sgx-model" } else { platform };
        bwrap.args(["/cloister", "sem", "run", "--platform", platform, "--", "sh", "-c", IF_PRELOADED, "sh"]);
    } else if let System::Cloister { platform, .. } = system {
        bwrap.args(["/cloister", "run", "--platform", platform]).args(job.domains_only.then_some("--domains-only"));
        if job.has_volume {
            bwrap.args([format!("--volume={SCRATCH}/vol:{VOLUME}"), format!("--key-file={SCRATCH}/key")]);
        }
        bwrap.args(shares().flat_map(|share| [if share.writable { "--rw" } else { "--ro" }, &share.inside]));
        bwrap.args(job.variables.iter().flat_map(|&(name, _)| ["--env", name])).arg("--");
    }
    bwrap.args(&job.command);
    bwrap
}
