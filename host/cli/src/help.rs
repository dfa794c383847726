//! `cloister completions` and `cloister man-pages`.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;
use cloister_toolchain::About;

use crate::{Command, print};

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

pub fn completions(options: &Completions) -> Result<(), String> {
    // The crate panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Command::command(), "cloister", &mut script);
    print(String::from_utf8_lossy(&script))
}

pub fn man_pages(ManPages { folder }: &ManPages) -> Result<(), Box<dyn Error>> {
    Ok(fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Command::command(), folder)).about(folder)?)
}
