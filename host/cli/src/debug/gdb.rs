//! `cloister gdb`. The host's process is the guest's, so gdb attaches to it as to any other. It needs only to be told which
//! that is, and where the guest's files lie, since Linux did not load them.

use std::collections::BTreeSet;
use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use cloister_boot::debug::{Job, News, Order};
use nix::sys::signal::{SigSet, Signal};
use object::{Object, ObjectSegment};

use super::{Socket, next};

/// The most that is copied of one file.
const MAX_FILE: u64 = 2 << 30;
const PAGE: u64 = cloister_abi::PAGE_SIZE as u64;

const EXAMPLE: &str = "\
Example:
  cloister run --debug-socket app.sock -- ./server &
  cloister gdb --debug-socket app.sock -- -ex 'break handle_request' -ex continue";

/// Attach gdb to a process of an application that has a debug socket, on the direct platform
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Options {
    #[command(flatten)]
    socket: Socket,
    /// The process, by its number inside. The first is 2
    #[arg(long, default_value_t = 2)]
    pid: u32,
    /// More arguments for gdb
    #[arg(last = true, value_name = "GDB_ARG")]
    arguments: Vec<OsString>,
}

/// Returns gdb's status.
pub fn run(Options { socket, pid, arguments }: &Options) -> Result<u8, Box<dyn Error>> {
    let connection = socket.order(&Order::Locate(*pid))?;
    let process = match next(&connection)? {
        News::Thread(thread) => host_process(&connection, thread)
            .ok_or("cannot see the application's host process; run this in the PID namespace of `cloister run`")?,
        News::Failed(reason) => return Err(format!("cannot debug process {pid}: {reason}").into()),
        News::Started(_) | News::Ended(_) => return Err("the application's answer makes no sense".into()),
    };
    let (copies, mut gdb) = (tempfile::tempdir()?, Command::new("gdb"));
    // Cloister's kernel takes system calls and interrupts as signals. Scripts in the guest's files are not ours to run.
    gdb.args([
        "-q",
        "-iex",
        "set auto-load off",
        "-iex",
        "handle SIGSYS SIGURG nostop noprint pass",
        "-p",
        &process.to_string(),
    ]);
    for command in symbols(socket, *pid, copies.path())? {
        gdb.args(["-ex", &command]);
    }
    let mut gdb = gdb.args(arguments).spawn().map_err(|error| format!("cannot start gdb: {error}; install it"))?;
    // Ctrl-C is for gdb.
    SigSet::from(Signal::SIGINT).thread_block()?;
    Ok(gdb.wait()?.code().and_then(|code| code.try_into().ok()).unwrap_or(cloister_boot::STATUS_FAILED))
}

/// The process, among the descendants of the launcher that listens for `connection`, with a thread that it knows as `thread`.
fn host_process(connection: &UnixStream, thread: u32) -> Option<u32> {
    let launcher = rustix::net::sockopt::socket_peercred(connection).ok()?.pid.as_raw_pid().unsigned_abs();
    let numbers = |folder: &str| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok())
    };
    let field = |id: u32, name: &str| -> Vec<u32> {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        let values = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        values.split_whitespace().filter_map(|value| value.parse().ok()).collect()
    };
    let is_descendant =
        |&id: &u32| std::iter::successors(Some(id), |&id| field(id, "PPid:").pop()).skip(1).any(|id| id == launcher);
    let threads = numbers("/proc")
        .filter(is_descendant)
        .flat_map(|id| numbers(&format!("/proc/{id}/task")).map(move |task| (id, task)));
    // A process outside the application's pid namespace could have the same number.
    let found =
        threads.map(|(id, task)| (id, field(task, "NSpid:"))).filter(|(_, names)| names.last() == Some(&thread));
    found.max_by_key(|(_, names)| names.len()).map(|(id, _)| id)
}

/// Copies each program and library that the process has mapped to `folder`, and returns the commands that load them.
fn symbols(socket: &Socket, pid: u32, folder: &Path) -> io::Result<Vec<String>> {
    let maps = String::from_utf8_lossy(&read(socket, &format!("/proc/{pid}/maps"))?).into_owned();
    let mappings: Vec<_> = maps.lines().filter_map(mapping).collect();
    let mut code: BTreeSet<_> = mappings.iter().filter(|it| it.is_code).map(|it| it.path).collect();
    let mut commands = Vec::new();
    for Mapping { start, path, .. } in mappings.iter().filter(|it| it.offset == 0 && code.remove(it.path)) {
        let Ok(bytes) = read(socket, path).inspect_err(|error| crate::say(error)) else { continue };
        let Some(lowest) =
            object::File::parse(&*bytes).ok().and_then(|file| file.segments().map(|it| it.address()).min())
        else {
            continue;
        };
        // The name goes into a command.
        let name = path
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "_");
        let copy = folder.join(format!("{}-{name}", commands.len()));
        fs::write(&copy, bytes)?;
        commands.push(format!(
            "with confirm off -- add-symbol-file {copy:?} -o {:#x}",
            start.wrapping_sub(lowest / PAGE * PAGE)
        ));
    }
    Ok(commands)
}

struct Mapping<'a> {
    start: u64,
    offset: u64,
    is_code: bool,
    path: &'a str,
}

fn mapping(line: &str) -> Option<Mapping<'_>> {
    let (fields, number) = (line.split(' ').collect::<Vec<_>>(), |digits| u64::from_str_radix(digits, 16).ok());
    let [range, permissions, offset, ..] = fields[..] else { return None };
    let (start, path) = (number(range.split('-').next()?)?, &line[line.find('/')?..]);
    Some(Mapping { start, offset: number(offset)?, is_code: permissions.contains('x'), path })
}

/// A file of the application's, wherever it lies.
fn read(socket: &Socket, path: &str) -> io::Result<Vec<u8>> {
    let (process, mut bytes, mut reason) = (socket.start(Job::Show(path.into()))?, Vec::new(), String::new());
    if (&process.streams[1]).take(MAX_FILE).read_to_end(&mut bytes)? as u64 == MAX_FILE {
        return Err(io::Error::other(format!("{path} is too large to copy")));
    }
    if process.wait(|complaint| reason = complaint)? == 0 { Ok(bytes) } else { Err(io::Error::other(reason)) }
}
