//! Finds other projects' sandboxes, and says how each runs a job.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::child::output;
use super::rounds::Contender;
use super::rows::System;
use super::workbench::{ENVIRONMENT, Job};
use crate::command;

/// A value of `--peers`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    Gvisor,
    Gramine,
    Bubblewrap,
    None,
}

const PEERS: [(Choice, System, &str); 3] = [
    (Choice::Gvisor, System::Gvisor, "runsc"),
    (Choice::Gramine, System::Gramine, "gramine-direct"),
    (Choice::Bubblewrap, System::Bubblewrap, "bwrap"),
];

/// A peer that was asked for.
pub struct Peer {
    pub system: System,
    pub program: &'static str,
    /// Its version and whatever else bears on its figures, if it is installed.
    pub version: Option<String>,
}

/// Looks for those that were chosen, or else for all.
pub fn find(choices: &[Choice]) -> Vec<Peer> {
    let chosen = PEERS.into_iter().filter(|(choice, ..)| choices.is_empty() || choices.contains(choice));
    let peer = |(_, system, program)| Peer { system, program, version: locate(program).ok().map(|_| version(program)) };
    chosen.map(peer).collect()
}

fn locate(program: &str) -> Result<String> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let path = env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    Ok(std::path::absolute(path.with_context(|| format!("{program} is not on PATH"))?)?.display().to_string())
}

fn version(program: &str) -> String {
    let text = output(command(program).arg("--version")).unwrap_or_default();
    let number = text.split_whitespace().find(|word| word.contains(|letter: char| letter.is_ascii_digit()));
    let number = number.unwrap_or("of an unknown version");
    match program {
        "runsc" if defaults_to_ptrace() => format!("{number}, on ptrace: this build predates its faster platform"),
        "gramine-direct" => format!("{number}, without SGX, with its patched glibc"),
        _ => number.into(),
    }
}

fn defaults_to_ptrace() -> bool {
    let flags = command("runsc flags").output();
    flags
        .is_ok_and(|flags| String::from_utf8_lossy(&[flags.stdout, flags.stderr].concat()).contains("ptrace (default)"))
}

/// The command that runs a job on a peer. Like Cloister, each shows the system's folders, lets the job change its own, and
/// has a private /tmp.
pub fn words(system: System, job: &Job) -> Result<Vec<String>> {
    let peer = PEERS.iter().find(|peer| peer.1 == system).with_context(|| format!("{} is no peer", system.name()))?;
    let rest = match system {
        System::Gvisor => gvisor(job)?,
        System::Gramine => gramine(job)?,
        _ => bubblewrap(job),
    };
    Ok([vec![locate(peer.2)?], rest].concat())
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

fn bubblewrap(job: &Job) -> Vec<String> {
    let here = job.folder.to_string_lossy();
    let tree: Vec<_> = "--ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --tmpfs /dev/shm".split(' ').collect();
    let network: &[&str] = if job.port.is_some() { &["--share-net"] } else { &[] };
    owned(
        &[&["--die-with-parent", "--unshare-all"], network, &tree, &["--bind", &here, &here, "--"], job.words].concat(),
    )
}

/// It takes an OCI bundle, as from Docker. `runsc do` is shorter, but changes the host's routing to give a job a network.
fn gvisor(job: &Job) -> Result<Vec<String>> {
    let bundle = tempfile::Builder::new().prefix("bundle").tempdir_in(job.folder)?.keep();
    let (user, variables) = (job.user().unwrap_or(0), ENVIRONMENT.map(|(name, value)| format!("{name}={value}")));
    let settings = json!({
        "ociVersion": "1.0.2",
        "root": { "path": "/", "readonly": true },
        "process": { "args": job.words, "cwd": job.folder, "env": variables, "user": { "uid": user, "gid": user } },
        "mounts": [
            { "destination": "/tmp", "type": "tmpfs", "source": "tmpfs" },
            { "destination": "/dev/shm", "type": "tmpfs", "source": "tmpfs" },
            { "destination": job.folder, "type": "bind", "source": job.folder, "options": ["rbind", "rw"] },
        ],
    });
    fs::write(bundle.join("config.json"), settings.to_string())?;
    let (path, name) = (bundle.to_string_lossy(), bundle.file_name().unwrap_or_default().to_string_lossy());
    let network = if job.port.is_some() { "--network=host" } else { "--network=none" };
    let rootless = format!("--rootless={}", !rustix::process::geteuid().is_root());
    Ok(owned(&["--root", &path, network, &rootless, "--ignore-cgroups", "run", "--bundle", &path, &name]))
}

/// It takes a manifest for each program, which is made once.
fn gramine(job: &Job) -> Result<Vec<String>> {
    let (program, arguments) = job.words.split_first().context("the command is empty")?;
    let program: PathBuf = job.folder.join(program).components().collect();
    let name = format!("gramine-{}", program.file_name().unwrap_or_default().display());
    let manifest = job.folder.join(format!("{name}.manifest"));
    if !manifest.exists() {
        let define = |name: &str, value: &Path| format!("-D{name}={}", value.display());
        let mut render = Command::new(locate("gramine-manifest")?);
        render.args([define("program", &program), define("folder", job.folder)]);
        render.arg(format!("-Duser={}", job.user().unwrap_or(rustix::process::geteuid().as_raw())));
        fs::write(&manifest, output(render.arg("bench/gramine.template")).context("gramine-manifest failed")?)?;
    }
    Ok(owned(&[&[name.as_str()], arguments].concat()))
}
