//! Stands in for the assembler.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use crate::arguments::{self, after};
use crate::error::{About, Error, Result};
use crate::rewrite::rewrite;
use crate::tool;

/// The options whose value may be the next argument.
const WITH_VALUE: [&str; 4] = ["-o", "--defsym", "--debug-prefix-map", "--MD"];

pub fn run(arguments: Vec<OsString>) -> Result<u8> {
    let mut assembler = Command::new("as");
    let (mut inputs, mut folders) = (Vec::new(), Vec::new());
    let mut arguments = arguments::join(arguments, &["-I"]).into_iter();
    while let Some(argument) = arguments.next() {
        match argument.to_str().unwrap_or_default() {
            "--32" | "--x32" => return Err(Error::Not64Bit),
            "--version" | "--help" => return tool::status(assembler.arg(argument)),
            option if WITH_VALUE.contains(&option) => drop(assembler.arg(option).args(arguments.next())),
            name if name == "-" || after(&argument, "-").is_none() => inputs.push(argument),
            _ => {
                folders.extend(after(&argument, "-I").map(PathBuf::from));
                assembler.arg(argument);
            }
        }
    }
    if inputs.is_empty() {
        inputs.push("-".into());
    }
    let mut rewritten = tempfile::tempfile().about(std::env::temp_dir())?;
    for input in inputs {
        let (name, source) = if input == "-" {
            let mut source = Vec::new();
            io::stdin().read_to_end(&mut source).about("standard input")?;
            ("{standard input}".as_bytes(), source)
        } else {
            (input.as_bytes(), fs::read(&input).about(&input)?)
        };
        rewritten.write_all(&rewrite(name, &source, &folders)?).about(std::env::temp_dir())?;
    }
    rewritten.rewind().about(std::env::temp_dir())?;
    tool::status(assembler.stdin(rewritten))
}
