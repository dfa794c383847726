//! The `cloister` command.

#![forbid(unsafe_code)]

mod doctor;
mod network;
mod run;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use cloister_boot::STATUS_FAILED;

/// Runs unmodified Linux programs on a kernel of their own.
#[derive(Parser)]
#[command(name = "cloister", version, after_help = "Example:\n  cloister run -- python3 app.py")]
enum Command {
    Run(Box<run::Options>),
    Doctor(doctor::Options),
}

fn main() -> ExitCode {
    ExitCode::from(match Command::try_parse() {
        Ok(Command::Run(options)) => run::run(*options).unwrap_or_else(|error| {
            say(&error);
            error.status()
        }),
        Ok(Command::Doctor(options)) => doctor::run(&options).unwrap_or_else(|error| {
            say(format_args!("cannot write the report: {error}"));
            STATUS_FAILED
        }),
        // Clap's own status, 2, could be taken for the program's.
        Err(usage) if usage.print().is_err() || usage.use_stderr() => STATUS_FAILED,
        Err(_) => 0,
    })
}

/// Tells the user something, if standard error still works.
fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("cloister: {message}\n").as_bytes());
}
