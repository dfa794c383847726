//! Key files: one line, with a version and 64 hexadecimal digits.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::{Path, PathBuf};

use cloister_volume::Key;
use rustix::io::{Errno, FdFlags, fcntl_getfd};
use rustix::process::{DumpableBehavior, dumpable_behavior, set_dumpable_behavior};
use zeroize::Zeroizing;

use crate::error::{Context, fit};
use crate::file::create_whole;
use crate::{Error, Fault};

const NAME: &[u8] = b"cloister-volume-key-";
const VERSION: &[u8] = b"1:";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The most that is read in search of the line's end.
const MAX_LINE: usize = 256;
const NOT_A_KEY: &str = "it is not a volume key; `cloister key new --volume` makes one";

/// Where a key comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// A key file.
    File(PathBuf),
    /// A descriptor that this process inherited. Nothing after the key's line is read from it.
    Descriptor(u16),
}

impl KeySource {
    /// Reads the key. From then on this process leaves no core dump.
    pub fn read(&self) -> Result<Key, Error> {
        self.with_key(|bytes| Ok(Key::new(bytes)))
    }

    /// The same, for a caller that needs the key's bytes.
    pub fn read_bytes(&self) -> Result<Zeroizing<[u8; Key::SIZE]>, Error> {
        self.with_key(|bytes| Ok(Zeroizing::new(*bytes)))
    }

    /// Reads the key into `count` pipes, each of which gives it once, and keeps no copy.
    pub fn send(&self, count: usize) -> Result<Vec<PipeReader>, Error> {
        let before = dumpable_behavior();
        let fill = |bytes: &[u8]| io::pipe().and_then(|(reader, mut writer)| writer.write_all(bytes).map(|()| reader));
        let pipes = self.with_key(|bytes| (0..count).map(|_| fill(bytes)).collect())?;
        // The child of a process that cannot be dumped may not set up its own user namespace.
        before.and_then(set_dumpable_behavior).cannot("pass on the key", &self.path())?;
        Ok(pipes)
    }

    /// A path that leads to where the key is read from.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::File(path) => path.clone(),
            Self::Descriptor(number) => format!("/proc/self/fd/{number}").into(),
        }
    }

    fn with_key<T>(&self, take: impl FnOnce(&[u8; Key::SIZE]) -> io::Result<T>) -> Result<T, Error> {
        match self {
            Self::File(path) => {
                let file = File::open(path).map_err(Fault::from);
                file.and_then(|file| read_key(file, take)).cannot("read the key", path)
            }
            &Self::Descriptor(number) => {
                #[allow(unsafe_code)]
                // SAFETY: the number is not -1, and no thread opens or closes a descriptor while it is borrowed. If the
                // user named one that is not open, each call fails with EBADF.
                let descriptor = unsafe { BorrowedFd::borrow_raw(RawFd::from(number)) };
                let key = check_inherited(descriptor).and_then(|()| read_key(descriptor, take));
                key.cannot("read the key from descriptor", Path::new(&number.to_string()))
            }
        }
    }
}

/// A descriptor that closes on execution is one of our own, which has taken a number that the user left free.
fn check_inherited(descriptor: BorrowedFd<'_>) -> Result<(), Fault> {
    if fcntl_getfd(descriptor)?.contains(FdFlags::CLOEXEC) { Err(Errno::BADF.into()) } else { Ok(()) }
}

/// Whether the regular file at `path` holds a volume's key. None of the key itself is read.
pub fn is_key(path: &Path) -> bool {
    let mut start = [0; BYTE_ORDER_MARK.len() + NAME.len()];
    let is_short = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_LINE as u64);
    is_short
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && trim(&start).starts_with(NAME)
}

fn read_key<T>(source: impl AsFd, take: impl FnOnce(&[u8; Key::SIZE]) -> io::Result<T>) -> Result<T, Fault> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (mut line, mut length) = (Zeroizing::new([0; MAX_LINE]), 0);
    while length < MAX_LINE && rustix::io::read(&source, &mut line[length..=length])? == 1 {
        length += 1;
        if line[length - 1] == b'\n' && !trim(&line[..length]).is_empty() {
            break;
        }
    }
    let text = trim(&line[..length]).strip_prefix(NAME).ok_or(Fault::Unfit(NOT_A_KEY))?;
    let digits =
        text.strip_prefix(VERSION).ok_or(Fault::Unfit("its format is newer than version 1; use a newer Cloister"))?;
    let mut bytes = Zeroizing::new([0; Key::SIZE]);
    fit(
        hex::decode_to_slice(digits, &mut *bytes).is_ok(),
        "it is cut short or changed; it should end in 64 hex digits",
    )?;
    Ok(take(&bytes)?)
}

fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii()
}

/// Writes a new key to a file that only its owner can read. It replaces nothing.
pub fn create_key(path: &Path) -> Result<(), Error> {
    let write = |mut file: &File| {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let (mut bytes, mut digits) = (Zeroizing::new([0; Key::SIZE]), Zeroizing::new([0; 2 * Key::SIZE]));
        getrandom::fill(&mut *bytes).map_err(|_| Fault::Unfit("the host gave no random bytes"))?;
        hex::encode_to_slice(&bytes[..], &mut *digits).map_err(io::Error::other)?;
        Ok([NAME, VERSION, &*digits, b"\n"].iter().try_for_each(|part| file.write_all(part))?)
    };
    create_whole(path, write).cannot("create", path)
}
