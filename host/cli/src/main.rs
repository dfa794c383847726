//! The `cloister` command.

#![forbid(unsafe_code)]

mod attest;
mod cc;
mod debug;
mod doctor;
mod edl;
mod enclave;
mod guardian;
mod help;
mod image;
mod init;
mod inspect;
mod key;
mod keyserver;
mod measure;
mod model;
mod network;
mod operation;
mod pack;
mod preload;
mod program;
mod progress;
mod run;
mod sem;
mod sign;
mod signer;
#[cfg(test)]
mod tests;
mod verify;
mod volume;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use cloister_boot::STATUS_FAILED;
use cloister_manifest::text::printable;

/// Whether what Cloister says goes out as JSON.
static SAYS_JSON: AtomicBool = AtomicBool::new(false);

/// Runs unmodified Linux programs on a kernel of their own.
#[derive(Parser)]
#[command(name = "cloister", version, after_help = "Example:\n  cloister run -- python3 app.py")]
enum Command {
    Run(Box<run::Options>),
    Init(Box<init::Options>),
    #[command(subcommand)]
    Key(key::Action),
    Sign(sign::Options),
    Inspect(inspect::Options),
    Measure(measure::Options),
    #[command(subcommand)]
    Volume(volume::Action),
    #[command(subcommand)]
    Attest(attest::Action),
    #[command(subcommand)]
    Keyserver(keyserver::Action),
    Pack(pack::Options),
    Exec(debug::exec::Options),
    Gdb(debug::gdb::Options),
    Verify(verify::Options),
    /// Compile and link C for a domain. It takes GCC's arguments.
    #[command(after_help = "Example:\n  cloister cc -O2 server.c -o server")]
    Cc,
    /// The same for C++.
    #[command(name = "c++", after_help = "Example:\n  cloister c++ -O2 server.cc -o server")]
    Cxx,
    Edl(edl::Options),
    #[command(subcommand)]
    Sem(sem::Action),
    #[command(subcommand)]
    Guardian(guardian::Action),
    Doctor(doctor::Options),
    Completions(help::Completions),
    ManPages(help::ManPages),
}

/// `run` alone. Describing the other commands to clap would add a tenth to a short run.
#[derive(Parser)]
#[command(name = "cloister", about = None, long_about = None)]
enum OnlyRun {
    Run(Box<run::Options>),
}

fn parse() -> Result<Command, clap::Error> {
    if std::env::args_os().nth(1).is_some_and(|name| name == "run") {
        return OnlyRun::try_parse().map(|OnlyRun::Run(options)| Command::Run(options));
    }
    Command::try_parse()
}

fn main() -> ExitCode {
    if let Some(status) = cc::run_if_asked() {
        return status.into();
    }
    ExitCode::from(match parse() {
        Ok(Command::Cc | Command::Cxx) => fail("`cc` or `c++` must be the first argument"),
        Ok(Command::Run(options)) => run::run(*options).unwrap_or_else(|error| {
            say(&error);
            error.status()
        }),
        Ok(Command::Init(options)) => init::run(*options).unwrap_or_else(fail),
        Ok(Command::Key(action)) => key::run(action).map_or_else(fail, |()| 0),
        Ok(Command::Sign(options)) => sign::run(&options).map_or_else(fail, |()| 0),
        Ok(Command::Inspect(options)) => inspect::run(&options).unwrap_or_else(fail),
        Ok(Command::Measure(options)) => measure::run(&options).map_or_else(fail, |()| 0),
        Ok(Command::Volume(action)) => volume::run(action).unwrap_or_else(fail),
        Ok(Command::Attest(action)) => attest::run(action).unwrap_or_else(fail),
        Ok(Command::Keyserver(action)) => keyserver::run(action).map_or_else(fail, |()| 0),
        Ok(Command::Pack(options)) => pack::run(&options).map_or_else(fail, |()| 0),
        Ok(Command::Exec(options)) => debug::exec::run(options).unwrap_or_else(fail),
        Ok(Command::Gdb(options)) => debug::gdb::run(&options).unwrap_or_else(fail),
        Ok(Command::Verify(options)) => verify::run(&options).unwrap_or_else(fail),
        Ok(Command::Edl(options)) => edl::run(options).map_or_else(fail, |()| 0),
        Ok(Command::Sem(action)) => sem::run(action).unwrap_or_else(fail),
        Ok(Command::Guardian(action)) => guardian::run(action).unwrap_or_else(|error| {
            say_lines(error);
            STATUS_FAILED
        }),
        Ok(Command::Doctor(options)) => doctor::run(&options).unwrap_or_else(fail),
        Ok(Command::Completions(options)) => help::completions(&options).map_or_else(fail, |()| 0),
        Ok(Command::ManPages(options)) => help::man_pages(&options).map_or_else(fail, |()| 0),
        // Clap's own status, 2, could be taken for the program's.
        Err(usage) if usage.print().is_err() || usage.use_stderr() => STATUS_FAILED,
        Err(_) => 0,
    })
}

/// Tells the user why Cloister failed, and returns the status for that.
fn fail(error: impl Display) -> u8 {
    say(error);
    STATUS_FAILED
}

/// Tells the user something, if standard error still works. It may hold a path that a manifest's author chose.
fn say(message: impl Display) {
    let line = match SAYS_JSON.load(Relaxed) {
        true => cloister_launcher::json_line("launcher", &printable(message)),
        false => format!("cloister: {}\n", printable(message)),
    };
    let _ = io::stderr().write_all(line.as_bytes());
}

/// The same for a message that may quote another program's lines.
fn say_lines(message: impl Display) {
    message.to_string().lines().for_each(say);
}

/// Writes a result to standard output. It is no failure if `head` has seen enough.
fn print(result: impl Display) -> Result<(), String> {
    match io::stdout().write_all(result.to_string().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot write the result: {error}")),
        _ => Ok(()),
    }
}
