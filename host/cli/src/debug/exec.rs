//! `cloister exec`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStringExt;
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
        copy(io::stdin(), &input);
        input.shutdown(Shutdown::Write)
    })?;
    thread::scope(|scope| {
        for (from, to) in [(output, Box::new(io::stdout()) as Box<dyn Write + Send>), (errors, Box::new(io::stderr()))]
        {
            thread::Builder::new().spawn_scoped(scope, move || {
                copy(from, to);
                // If our reader has gone, the program gets SIGPIPE.
                from.shutdown(Shutdown::Read)
            })?;
        }
        let status = process.wait(crate::say);
        // What has been written can still be read. A child that lives on does not keep us.
        [output, errors].into_iter().try_for_each(|stream| stream.shutdown(Shutdown::Read)).and(status)
    })
}

/// Copies until either side ends, and holds nothing back for a line's end.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..count]).and_then(|()| to.flush()).is_ok()
    {}
}
