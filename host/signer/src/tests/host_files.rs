//! Reading and writing the host's files while something else changes them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;
use std::time::UNIX_EPOCH;

use cloister_manifest::Manifest;
use cloister_signed::Builder;
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use super::KEY;
use crate::hashing::{HostFile, hash_files};
use crate::{Error, Output, Survey};

const MIB: u64 = 1 << 20;

/// Signs one file. `change` runs after the file was found, as hashing starts.
fn sign_with(change: fn(&Path)) -> Result<(), Error> {
    let scratch = TempDir::new().unwrap();
    let path = scratch.path().join("file");
    fs::write(&path, "before").unwrap();
    File::open(&path).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let manifest = Manifest::parse("version = 1\nname = 'name'\nfiles.trusted = ['file']", scratch.path())?;
    let output = Output::replacing(&scratch.path().join("signed"), &[])?;
    Survey::of(&manifest, &[])?.hash(KEY.public(), &output, &|_| change(&path)).map(drop)
}

#[test]
fn a_file_that_changes_is_not_signed() {
    sign_with(|_| {}).unwrap();
    let rewrites: [fn(&Path); 3] = [
        |path| fs::write(path, "BEFORE").unwrap(),
        |path| fs::write(path, "short").unwrap(),
        |path| fs::write(path, "and longer").unwrap(),
    ];
    for change in rewrites {
        assert!(matches!(sign_with(change), Err(Error::Changing(path)) if path.ends_with("file")));
    }
    let swaps: [fn(&Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::remove_file(path).map(|()| mkfifoat(CWD, path, Mode::RUSR).unwrap()).unwrap(),
        |path| fs::rename(path, path.with_extension("moved")).and_then(|()| symlink("file.moved", path)).unwrap(),
    ];
    for change in swaps {
        assert!(matches!(sign_with(change), Err(Error::Unreadable { path, .. }) if path.ends_with("file")));
    }
}

#[test]
fn holes_hash_as_zeros() {
    let scratch = TempDir::new().unwrap();
    let path = scratch.path().join("file");
    for (size, written) in [(3 * MIB, 0), (3 * MIB, 2 * MIB - 1), (3 * MIB + 1, 2 * MIB), (3 * MIB + 1, 3 * MIB)] {
        let file = File::create(&path).unwrap();
        file.set_len(size).and_then(|()| file.write_all_at(b"x", written)).unwrap();
        let (mut sparse, mut plain) = (Builder::new(Vec::new()), Builder::new(Vec::new()));
        let found = [HostFile::new(path.clone(), &file.metadata().unwrap())];
        let contents = hash_files(&found, &mut sparse, &|_| {}).next().unwrap().unwrap();
        assert_eq!(contents, plain.contents(&fs::read(&path).unwrap()));
        assert_eq!(sparse.into_heap(), plain.into_heap());
    }
}

#[test]
fn a_name_that_is_taken_meanwhile_leaves_no_half_pair() {
    for taken in ["first", "second"] {
        let scratch = TempDir::new().unwrap();
        let [first, second] = ["first", "second"].map(|name| Output::fresh(&scratch.path().join(name)).unwrap());
        fs::write(scratch.path().join(taken), "theirs").unwrap();
        assert!(Output::write_both((&first, b"ours"), (&second, b"ours")).is_err());
        let left: Vec<_> =
            fs::read_dir(&scratch).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
        assert_eq!(left, [b"theirs"]);
    }
}
