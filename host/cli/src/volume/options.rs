//! The command line of `cloister volume`.

use std::path::PathBuf;

use cloister_volumes::{KeySource, Root};

/// Keep files in an encrypted volume
#[derive(clap::Subcommand)]
#[command(after_help = "Example:
  cloister key new --volume data.key
  cloister volume create data.vol --key-file data.key
  cloister volume put data.vol --key-file data.key reports
  cloister volume get data.vol --key-file data.key /reports copy")]
pub enum Action {
    /// Make an empty volume, which grows as needed. It never replaces a file
    #[command(after_help = "Example:\n  cloister volume create data.vol --key-file data.key")]
    Create {
        /// The volume
        file: PathBuf,
        #[command(flatten)]
        key: OwnKey,
    },
    /// Copy a file or a folder into a volume
    #[command(after_help = "Example:\n  cloister volume put data.vol --key-file data.key reports /2026/")]
    Put {
        #[command(flatten)]
        volume: Existing,
        /// What to copy. FOLDER/. means what the folder holds, and - means standard input
        source: PathBuf,
        /// A folder in the volume to copy it into, or the name to give it
        #[arg(default_value = "/")]
        path: PathBuf,
    },
    /// Copy a file or a folder out of a volume. It never replaces a file
    #[command(after_help = "Example:\n  cloister volume get data.vol --key-file data.key /reports copy")]
    Get {
        #[command(flatten)]
        volume: Reading,
        /// What to copy. / means everything
        path: PathBuf,
        /// A folder to copy it into, the name to give it, or - for standard output
        #[arg(default_value = ".")]
        destination: PathBuf,
    },
    /// List a folder in a volume
    #[command(after_help = "Example:\n  cloister volume ls data.vol --key-file data.key -l /reports")]
    Ls {
        #[command(flatten)]
        volume: Reading,
        /// What to list
        #[arg(default_value = "/")]
        path: PathBuf,
        /// Show modes, owners, sizes and times
        #[arg(short, long)]
        long: bool,
        /// List the folders below too
        #[arg(short = 'R', short_alias = 'r', long)]
        recursive: bool,
    },
    /// Delete a file or a folder from a volume
    #[command(after_help = "Example:\n  cloister volume rm data.vol --key-file data.key -r /reports")]
    Rm {
        #[command(flatten)]
        volume: Existing,
        /// What to delete
        path: PathBuf,
        /// Delete a folder with all that it holds
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
    },
    /// Verify all of a volume, and name the files that damage touches. The status is 1 if there is any
    #[command(after_help = "Example:\n  cloister volume check data.vol --key-file data.key")]
    Check {
        #[command(flatten)]
        volume: Reading,
    },
    /// Show a volume as a folder, through FUSE, until it is unmounted or this command is interrupted
    #[command(after_help = "Example:\n  cloister volume mount data.vol --key-file data.key mnt")]
    Mount {
        #[command(flatten)]
        volume: Existing,
        /// Where to show it
        folder: PathBuf,
        /// Allow no changes
        #[arg(long)]
        read_only: bool,
        /// Let other users in, as far as the files' permissions do
        #[arg(long)]
        allow_other: bool,
    },
    /// Encrypt a volume afresh under another key. It takes room for a copy beside the volume
    #[command(after_help = "Example:\n  cloister volume rekey data.vol --key-file data.key --new-key-file new.key")]
    Rekey {
        #[command(flatten)]
        volume: Existing,
        #[command(flatten)]
        new_key: NewKey,
    },
}

#[derive(clap::Args)]
pub struct Existing {
    /// The volume
    pub file: PathBuf,
    #[command(flatten)]
    pub key: OwnKey,
    /// Refuse the volume unless it has this root, as printed when it last changed. Nothing else detects an old copy
    #[arg(long, value_name = "ROOT", value_parser = parse_root)]
    pub expect_root: Option<Root>,
}

#[derive(clap::Args)]
pub struct Reading {
    #[command(flatten)]
    pub volume: Existing,
    /// If the log is damaged, read the state before the damage
    #[arg(long)]
    pub salvage: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct OwnKey {
    /// The volume's key, from `cloister key new --volume`
    #[arg(long, value_name = "KEY")]
    key_file: Option<PathBuf>,
    /// Read the key from this descriptor instead
    #[arg(long, value_name = "NUMBER")]
    key_fd: Option<u16>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct NewKey {
    /// The key to change to
    #[arg(long, value_name = "KEY")]
    new_key_file: Option<PathBuf>,
    /// Read that key from this descriptor instead
    #[arg(long, value_name = "NUMBER")]
    new_key_fd: Option<u16>,
}

impl OwnKey {
    pub fn source(&self) -> KeySource {
        source(self.key_file.clone(), self.key_fd)
    }
}

impl NewKey {
    pub fn source(&self) -> KeySource {
        source(self.new_key_file.clone(), self.new_key_fd)
    }
}

/// Clap has seen to it that exactly one is given.
fn source(file: Option<PathBuf>, descriptor: Option<u16>) -> KeySource {
    descriptor.map_or(KeySource::File(file.unwrap_or_default()), KeySource::Descriptor)
}

fn parse_root(text: &str) -> Result<Root, &'static str> {
    cloister_manifest::Root::parse(text).map(|root| Root(root.0))
}
