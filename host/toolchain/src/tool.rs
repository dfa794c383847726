//! Runs the machine's own programs.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io};

use rayon::prelude::*;
use rustix::fs::{Access, access};

use crate::error::{Error, Result};

/// How many of a failed program's last lines go in the error.
const LINES_SHOWN: usize = 20;

/// Runs `command` and returns what it printed. Its complaints are shown only if it fails.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.stdin(Stdio::null()).output() {
        Err(cause) => Err(Error::Start { program, cause }),
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<_> = said.lines().collect();
            let said = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            Err(Error::Tool { program, status: output.status, said })
        }
    }
}

/// Runs `command`, which speaks to the user itself, and returns 0 or 1.
pub fn status(command: &mut Command) -> Result<u8> {
    let program = command.get_program().to_string_lossy().into_owned();
    command.status().map(|status| u8::from(!status.success())).map_err(|cause| Error::Start { program, cause })
}

/// Runs `commands`, one on each processor, until one fails.
pub fn run_all(commands: Vec<Command>) -> Result<()> {
    commands.into_iter().par_bridge().try_for_each(|mut command| run(&mut command).map(drop))
}

/// Finds the file that starting `program` would run. A name with a slash is a path, and may be that of any file.
pub fn locate(program: &str) -> Result<PathBuf> {
    let found = if program.contains('/') {
        Some(PathBuf::from(program)).filter(|path| path.is_file())
    } else {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(program))
            .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
    };
    found.ok_or_else(|| Error::Start { program: program.into(), cause: io::ErrorKind::NotFound.into() })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_relative_path_is_not_looked_for_on_the_path() {
        assert!(super::locate("src/tool.rs").is_ok() && super::locate("./sh").is_err() && super::locate("sh").is_ok());
    }
}
