//! `cloister volume`.

mod flags;
mod options;
mod report;

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;

use cloister_manifest::text::printable_path;
use cloister_volumes::{Access, Fault, Root, Sharing, VolumeFile, Watcher};
pub use flags::VolumeFlags;
use indicatif::ProgressBar;
pub use options::Action;
use options::{Existing, Reading};

use crate::{progress, say};

/// The status of a check that finds damage.
const STATUS_DAMAGED: u8 = 1;
/// In place of a host path, means standard input or output.
const STREAM: &str = "-";

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Does the action, and returns the exit status.
pub fn run(action: Action) -> Outcome<u8> {
    match action {
        Action::Create { file, key } => print_root(VolumeFile::create(&file, key.source().read()?)?)?,
        Action::Put { volume, source, path } => change(&volume, |file| {
            let bar = Bar::new("writing");
            if source == Path::new(STREAM) {
                file.put_stream(&mut io::stdin(), &path, &bar)
            } else {
                file.put(&source, &path, &volume.key.source(), &bar)
            }
        })?,
        Action::Rm { volume, path, recursive } => change(&volume, |file| file.remove(&path, recursive))?,
        Action::Get { volume, path, destination } if destination == Path::new(STREAM) => {
            read(&volume)?.get_stream(&path, &mut io::stdout(), &Bar(ProgressBar::hidden()))?;
        }
        Action::Get { volume, path, destination } => read(&volume)?.get(&path, &destination, &Bar::new("reading"))?,
        Action::Ls { volume, path, long, recursive } => report::list(&read(&volume)?, &path, long, recursive)?,
        Action::Check { volume } => {
            let file = read(&volume)?;
            let found = file.check(&Bar::new("checking"))?;
            return Ok(if report::damage(&file, &found)? { STATUS_DAMAGED } else { 0 });
        }
        Action::Rekey { volume, new_key } => {
            let keys = (volume.key.source().read()?, new_key.source().read()?);
            let root = VolumeFile::rekey(&volume.file, keys, volume.expect_root, &Bar::new("encrypting"));
            print_root(root?)?;
        }
        Action::Mount { volume, folder, read_only, allow_other } => {
            let access = if read_only { Access::Read } else { Access::Write };
            let sharing = if allow_other { Sharing::Everyone } else { Sharing::Owner };
            let ready = || say(format_args!("mounted on {}; unmount it or press Ctrl-C to end", folder.display()));
            let (file, served) = open(&volume, access)?.mount(&folder, access, sharing, ready);
            let printed = file.close().map(print_root);
            served?;
            printed??;
        }
    }
    Ok(0)
}

fn open(volume: &Existing, access: Access) -> Result<VolumeFile, cloister_volumes::Error> {
    VolumeFile::open(&volume.file, volume.key.source().read()?, access, volume.expect_root)
}

fn read(reading: &Reading) -> Result<VolumeFile, cloister_volumes::Error> {
    open(&reading.volume, if reading.salvage { Access::Salvage } else { Access::Read })
}

/// Does a job that writes. Whatever part of it succeeds is kept, so the root is printed even if it fails.
fn change(volume: &Existing, job: impl FnOnce(&VolumeFile) -> Result<(), cloister_volumes::Error>) -> Outcome<()> {
    let file = open(volume, Access::Write)?;
    let result = job(&file);
    print_root(file.close()?)?;
    Ok(result?)
}

fn print_root(root: Root) -> Outcome<()> {
    writeln!(io::stdout(), "root {root}").map_err(|error| format!("cannot print the root, {root}: {error}").into())
}

struct Bar(ProgressBar);

impl Bar {
    fn new(doing: &'static str) -> Self {
        Self(progress::bar(doing, 0))
    }
}

impl Watcher for Bar {
    fn expect(&self, bytes: u64) {
        self.0.set_length(bytes);
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn failed(&self, path: &Path, fault: &Fault) {
        self.0.suspend(|| say(format_args!("cannot copy {}: {fault}", printable_path(path))));
    }

    fn skipped(&self, path: &Path, reason: &str) {
        self.0.suspend(|| say(format_args!("{}: {reason}", printable_path(path))));
    }
}
