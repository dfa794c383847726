//! The service's socket, and the files beside it.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fd::OwnedFd;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use crate::{Error, make_own_folder};

/// Where this user's service for a platform is, unless it is told otherwise. It makes the folder.
///
/// That is in /tmp and open to all, since a client may change its user and must still reach it.
pub fn usual_socket(platform: &str) -> Result<PathBuf, Error> {
    let folder = PathBuf::from(format!("/tmp/cloister-sem-{}", geteuid().as_raw()));
    make_own_folder(&folder, 0o711).map_err(|source| Error::Socket { path: folder.clone(), source })?;
    Ok(folder.join(platform).with_extension("socket"))
}

/// Opens the file whose name is the socket's with this ending.
pub fn open_beside(socket: &Path, ending: &str) -> Result<(File, PathBuf), Error> {
    let path = socket.with_added_extension(ending);
    let file = File::options().create(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&path);
    file.map(|file| (file, path)).map_err(|source| Error::Socket { path: socket.into(), source })
}

/// The right to listen at a path. Dropping it removes the socket.
pub struct Place {
    socket: PathBuf,
    lock: (File, PathBuf),
}

impl Place {
    pub fn claim(socket: &Path) -> Result<Self, Error> {
        let fault = |source| Error::Socket { path: socket.into(), source };
        SocketAddrUnix::new(socket).map_err(|_| fault(io::Error::other("a socket's path has at most 107 bytes")))?;
        if fs::symlink_metadata(socket).is_ok_and(|found| !found.file_type().is_socket()) {
            return Err(fault(io::Error::other("it exists, and is not a socket")));
        }
        let lock = open_beside(socket, "lock")?;
        lock.0.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Taken(socket.into()),
            TryLockError::Error(source) => fault(source),
        })?;
        Ok(Self { socket: socket.into(), lock })
    }

    /// Whether a service has it, which may not be listening yet.
    pub fn is_claimed(socket: &Path) -> bool {
        open_beside(socket, "lock").is_ok_and(|(lock, _)| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Anybody may connect. The service asks Linux who it is.
    pub fn listen(&self) -> Result<OwnedFd, Error> {
        let listen = || {
            let _ = fs::remove_file(&self.socket);
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
            net::sockopt::set_socket_passcred(&listener, true)?;
            net::bind(&listener, &SocketAddrUnix::new(&self.socket)?)?;
            fs::set_permissions(&self.socket, Permissions::from_mode(0o666))?;
            net::listen(&listener, i32::MAX)?;
            Ok(listener)
        };
        listen().map_err(|source| Error::Socket { path: self.socket.clone(), source })
    }

    /// Whether somebody has removed the socket, so that nobody can reach the service again.
    pub fn is_lost(&self) -> bool {
        matches!(self.socket.try_exists(), Ok(false))
    }

    fn is_locked(&self) -> bool {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        identity(self.lock.0.metadata()) == identity(fs::metadata(&self.lock.1))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.is_locked() {
            let _ = fs::remove_file(&self.socket);
        }
    }
}
