//! Addresses, and the table that leads from a name to a socket.
//!
//! A path names a socket file, and the table leads on from that file's identity. So the socket of a program outside
//! the application is a file with no entry here, and cannot be reached.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::FileKind;

use super::Unix;
use super::endpoint::Endpoint;
use crate::fs::{self, Access, FileId, Follow, Location, New, Path};
use crate::prelude::*;
use crate::socket::net;

/// The address of a socket with no name: `AF_UNIX` alone.
pub const UNNAMED: [u8; 2] = 1_u16.to_ne_bytes();
/// How many names of five hexadecimal digits there are.
const AUTOMATIC_NAMES: u32 = 1 << 20;

/// The name in a `struct sockaddr_un`.
#[derive(Clone, Copy)]
pub enum Name<'a> {
    /// A path, without its NUL.
    Path(&'a [u8]),
    /// Any bytes, of which the first is NUL.
    Abstract(&'a [u8]),
}

impl<'a> Name<'a> {
    pub fn parse(address: &'a [u8]) -> Result<Self> {
        let name = address.strip_prefix(&UNNAMED).ok_or(Errno::EINVAL)?;
        require((1..=net::UNIX_PATH_MAX.widen()).contains(&name.len()), Errno::EINVAL)?;
        Ok(match name.iter().position(|&byte| byte == 0) {
            Some(0) => Self::Abstract(name),
            end => Self::Path(&name[..end.unwrap_or(name.len())]),
        })
    }

    fn to_address(self) -> Arc<[u8]> {
        match self {
            Self::Path(path) => [&UNNAMED, path, b"\0"].concat().into(),
            Self::Abstract(name) => [&UNNAMED, name].concat().into(),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    File(FileId),
    /// Each type of socket has abstract names of its own.
    Abstract(u32, Box<[u8]>),
}

#[derive(Default)]
pub struct Names {
    table: Mutex<BTreeMap<Key, Arc<Endpoint>>>,
    next_automatic: AtomicU32,
}

impl Names {
    /// The socket of type `kind` that has this name.
    pub fn find(&self, task: &Task, name: Name<'_>, kind: u32) -> Result<Arc<Endpoint>> {
        let key = match name {
            Name::Abstract(name) => Key::Abstract(kind, name.into()),
            Name::Path(path) => {
                let file = locate(task, path, Follow::Yes)?;
                file.check(task, Access::WRITE)?;
                require(file.entry.kind == FileKind::Socket, Errno::ECONNREFUSED)?;
                Key::File(file.entry.id)
            }
        };
        let end = self.table.lock().get(&key).cloned().ok_or(Errno::ECONNREFUSED)?;
        require(end.kind == kind, Errno::EPROTOTYPE).map(|()| end)
    }

    fn claim(&self, task: &Task, name: Name<'_>, end: &Arc<Endpoint>) -> Result<Key> {
        let key = match name {
            Name::Abstract(name) => Key::Abstract(end.kind, name.into()),
            Name::Path(path) => {
                let made = fs::create(task, Path::new(path), New::plain(FileKind::Socket, 0o777));
                made.map_err(|error| if error == Errno::EEXIST { Errno::EADDRINUSE } else { error })?;
                Key::File(locate(task, path, Follow::No)?.entry.id)
            }
        };
        let mut table = self.table.lock();
        // A host may give a new file the number of a removed one, whose socket is still open.
        require(matches!(key, Key::File(_)) || !table.contains_key(&key), Errno::EADDRINUSE)?;
        end.name.call_once(|| name.to_address());
        table.insert(key.clone(), end.clone());
        Ok(key)
    }

    fn claim_any(&self, task: &Task, end: &Arc<Endpoint>) -> Result<Key> {
        let next = |_| format!("\0{:05x}", self.next_automatic.fetch_add(1, Relaxed) % AUTOMATIC_NAMES);
        let claim = |name: String| self.claim(task, Name::Abstract(name.as_bytes()), end).ok();
        (0..AUTOMATIC_NAMES).map(next).find_map(claim).ok_or(Errno::ENOSPC)
    }

    /// Forgets a socket that is closing. Its file stays.
    pub fn release(&self, key: &Key, end: &Arc<Endpoint>) {
        let mut table = self.table.lock();
        if table.get(key).is_some_and(|found| Arc::ptr_eq(found, end)) {
            table.remove(key);
        }
    }
}

fn locate(task: &Task, path: &[u8], follow: Follow) -> Result<Location> {
    Path::new(path).resolve(task, follow)?.into_location(Errno::ECONNREFUSED)
}

impl Unix {
    /// Its name, with `@` for each NUL of an abstract one.
    pub fn printable_name(&self) -> Option<Vec<u8>> {
        let name = match self.end.name.get()?.strip_prefix(&UNNAMED)? {
            name @ [0, ..] => name,
            path => path.strip_suffix(b"\0")?,
        };
        Some(name.iter().map(|&byte| if byte == 0 { b'@' } else { byte }).collect())
    }

    /// Carries out `bind`. An address with no name asks for any free one.
    pub(super) fn take_name(&self, task: &Task, address: &[u8]) -> Result<()> {
        let name = (address != UNNAMED).then(|| Name::parse(address)).transpose()?;
        let (mut key, names) = (self.setup.lock(), &self.kernel.unix.names);
        *key = Some(match (name, self.end.name.is_completed()) {
            (None, false) => names.claim_any(task, &self.end)?,
            (Some(name), false) => names.claim(task, name, &self.end)?,
            (None, true) => return Ok(()),
            (Some(Name::Path(path)), true) if locate(task, path, Follow::No).is_ok() => return Err(Errno::EADDRINUSE),
            (Some(_), true) => return Err(Errno::EINVAL),
        });
        Ok(())
    }

    /// Gives a socket that passes credentials a name, if it has none, before it first reaches out.
    pub(super) fn name_if_needed(&self, task: &Task) -> Result<()> {
        if self.options.flag(net::SO_PASSCRED) { self.take_name(task, &UNNAMED) } else { Ok(()) }
    }
}
