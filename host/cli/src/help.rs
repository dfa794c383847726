//! `cloister completions` and `cloister man-pages`.

use std::error::Error;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use cloister_toolchain::About;

use crate::Command;

/// Print a shell's completions for this command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cloister completions bash > ~/.local/share/bash-completion/completions/cloister")]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cloister man-pages ~/.local/share/man/man1")]
pub struct ManPages {
    /// The folder to write them in. It is made if need be
    folder: PathBuf,
}

pub fn completions(options: &Completions) -> io::Result<()> {
    // The crate panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Command::command(), "cloister", &mut script);
    io::stdout().write_all(&script)
}

pub fn man_pages(ManPages { folder }: &ManPages) -> Result<(), Box<dyn Error>> {
    Ok(fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Command::command(), folder)).about(folder)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example() {
        let (mut commands, mut lacking) = (vec![(String::new(), Command::command())], Vec::new());
        while let Some((parent, command)) = commands.pop() {
            let name = format!("{parent} {}", command.get_name());
            commands.extend(command.get_subcommands().map(|inner| (name.clone(), inner.clone())));
            if !command.get_after_help().is_some_and(|help| help.to_string().contains("Example")) {
                lacking.push(name);
            }
        }
        assert_eq!(lacking, [""; 0]);
    }
}
