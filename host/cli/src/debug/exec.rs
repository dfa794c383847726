//! `cloister exec`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::thread;

use clap::builder::{OsStringValueParser, TypedValueParser};
use cloister_boot::debug::{Job, Order};
use cloister_launcher::Variable;
use nix::sys::signal::{SigSet, Signal};

use super::Socket;

const EXAMPLE: &str = "\
It starts as the first process did: with its user, variables and folder. It has no terminal.

Example:
  cloister run --debug-socket app.sock -- python3 app.py &
  cloister exec --debug-socket app.sock -- ls /tmp";

/// Run a program inside an application that has a debug socket
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Options {
    #[command(flatten)]
    socket: Socket,
    /// Set a variable, or pass on the host's value of it
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Variable::parse(&text)))]
    variables: Vec<Variable>,
    /// A path, or a name on the application's PATH, and then the program's arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the program's status.
pub fn run(Options { socket, variables, command }: Options) -> io::Result<u8> {
    let assignment = |Variable { name, value }| {
        let value = value.or_else(|| std::env::var_os(&name))?;
        Some([name.into_vec(), value.into_vec()].join(&b'='))
    };
    let command = command.into_iter().map(OsString::into_vec).collect();
    let process =
        socket.start(Job::Run { command, variables: variables.into_iter().filter_map(assignment).collect() })?;

    let (signals, id) =
        (SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]), process.id);
    signals.thread_block()?;
    thread::Builder::new().spawn(move || {
        while let Ok(signal) = signals.wait() {
            let _ = socket.order(&Order::Signal(id, signal as u8));
        }
    })?;
    let [input, output, errors] = &process.streams;
    let input = input.try_clone()?;
    thread::Builder::new().spawn(move || {
        // The program need not read it all.
        let _ = copy(io::stdin(), &input);
        input.shutdown(Shutdown::Write)
    })?;
    thread::scope(|scope| {
        let pass_on = |from: &UnixStream, to: &mut dyn Write| {
            let copied = copy(from, to);
            // If our reader has gone, the program gets SIGPIPE.
            let _ = from.shutdown(Shutdown::Read);
            copied
        };
        let copiers = [
            thread::Builder::new().spawn_scoped(scope, move || pass_on(output, &mut io::stdout()))?,
            thread::Builder::new().spawn_scoped(scope, move || pass_on(errors, &mut io::stderr()))?,
        ];
        let status = process.wait(crate::say);
        // What has been written can still be read. A child that lives on does not keep us.
        [output, errors].into_iter().try_for_each(|stream| stream.shutdown(Shutdown::Read))?;
        let mut faults = copiers.into_iter().filter_map(|copier| copier.join().ok()?.err());
        match faults.find(|fault| fault.kind() != io::ErrorKind::BrokenPipe) {
            Some(fault) => Err(io::Error::other(format!("cannot pass on what the program wrote: {fault}"))),
            None => status,
        }
    })
}

/// Copies until `from` ends, and holds nothing back for a line's end.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        to.write_all(&buffer[..count]).and_then(|()| to.flush())?;
    }
    Ok(())
}
