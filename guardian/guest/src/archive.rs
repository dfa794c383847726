//! The guest's first file system: the user's files, our first program, and its job.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use cloister_toolchain::About;
use cpio::newc::{self, Builder};
use walkdir::WalkDir;

use crate::{Error, Job};

/// The guest holds the archive and its contents at once, and then needs room to run.
pub const MAX_SIZE: u64 = 320 << 20;
pub const INIT: &str = "/.cloister/init";
const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

struct Archive {
    output: BufWriter<File>,
    size: u64,
}

impl Archive {
    fn add(&mut self, name: &Path, mode: u32, size: u64, contents: impl Read) -> Result<(), Error> {
        // Each file takes whole pages.
        self.size += size.next_multiple_of(4096);
        let short_size = u32::try_from(size).ok().filter(|_| self.size <= MAX_SIZE).ok_or(Error::TooLarge)?;
        let write = || {
            let name = name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8; rename it"))?;
            let mut entry = Builder::new(name).mode(mode).write(&mut self.output, short_size);
            if io::copy(&mut contents.take(size), &mut entry)? != size {
                return Err(io::Error::other("it shrank while it was being read; try again"));
            }
            entry.finish().map(drop)
        };
        Ok(write().about(name)?)
    }

    fn add_file(&mut self, name: &Path, mode: u32, source: &Path) -> Result<(), Error> {
        let file = File::open(source).about(source)?;
        self.add(name, mode, file.metadata().about(source)?.len(), file)
    }

    fn add_bytes(&mut self, name: &Path, mode: u32, bytes: &[u8]) -> Result<(), Error> {
        self.add(name, mode, bytes.len() as u64, bytes)
    }

    /// Everything becomes root's. Devices, FIFOs and sockets are left out.
    fn add_tree(&mut self, root: &Path) -> Result<(), Error> {
        fs::read_dir(root).about(root)?;
        for entry in WalkDir::new(root).min_depth(1).sort_by_file_name() {
            let path = entry.map_err(io::Error::from).about(root)?.into_path();
            let (name, found) = (path.strip_prefix(root).unwrap_or(&path), path.symlink_metadata().about(&path)?);
            if found.is_file() {
                self.add_file(name, found.mode(), &path)?;
            } else if found.is_symlink() {
                self.add_bytes(name, found.mode(), path.read_link().about(&path)?.as_os_str().as_bytes())?;
            } else if found.is_dir() {
                self.add_bytes(name, found.mode(), &[])?;
            }
        }
        Ok(())
    }
}

/// A file with no name that holds the archive.
pub fn make(job: &Job, init: &Path) -> Result<File, Error> {
    let temporary = std::env::temp_dir();
    let mut archive = Archive { output: BufWriter::new(tempfile::tempfile().about(&temporary)?), size: 0 };
    let root = job.root.as_ref().map(|root| root.canonicalize().about(root)).transpose()?;
    root.iter().try_for_each(|root| archive.add_tree(root))?;

    for folder in [".cloister", ".cloister/bin"] {
        archive.add_bytes(folder.as_ref(), FOLDER, &[])?;
    }
    archive.add_file(INIT.as_ref(), PROGRAM, init)?;
    // A program that is among the guest's files runs where it is. If it is a link, it keeps the link's name.
    let (folder, name) = (job.program.with_file_name("."), job.program.file_name().unwrap_or_default());
    let real = folder.canonicalize().about(&folder)?.join(name);
    let inside = root.and_then(|root| Some(Path::new("/").join(real.strip_prefix(root).ok()?)));
    let program = inside.clone().unwrap_or_else(|| Path::new("/.cloister/bin").join(name));
    if inside.is_none() {
        archive.add_file(&program, PROGRAM, &real)?;
    }
    archive.add_bytes(".cloister/job".as_ref(), PROGRAM, &describe(job, &program))?;
    let finish = |mut output: BufWriter<File>| output.flush().and_then(|()| Ok(output.into_inner()?));
    Ok(newc::trailer(archive.output).and_then(finish).about(&temporary)?)
}

/// The strings that `init.c` reads, each with its NUL: the time, the number of arguments, those, and the variables.
fn describe(job: &Job, program: &Path) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let first: [OsString; 3] = [now.to_string().into(), (1 + job.arguments.len()).to_string().into(), program.into()];
    let strings = [&first[..], &job.arguments, &job.variables].concat();
    strings.into_iter().flat_map(|string| string.into_vec().into_iter().chain([0])).collect()
}
