//! Gives a program the library that replaces glibc's semaphores.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use cloister_sem_service::make_own_folder;
use cloister_toolchain::tool;
use rustix::fs::StatVfsMountFlags;
use rustix::process::{getegid, geteuid};

use crate::program::{self, Fault, Program};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcloister-sem.so"));

/// How the name of its file starts.
pub const NAME: &str = "libcloister-sem";
/// A program may become another user and then start a third, so every user must reach the library.
const PARENTS: [&str; 2] = ["/var/tmp", "/tmp"];
const OPEN_TO_ALL: u32 = 0o755;

/// Why a program cannot have the library.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot keep the semaphore library in {}: {cause}; mend that folder", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("{} {reason}, so it would not load the library, and would keep its own semaphores", program.display())]
    Unreachable { program: PathBuf, reason: &'static str },
}

/// Has `command` load the library before any other.
pub fn prepare(command: &mut Command) -> Result<(), Error> {
    if let Some(program) = command.get_program().to_str().and_then(|name| tool::locate(name).ok())
        && let Some(reason) = obstacle(&program)
    {
        return Err(Error::Unreachable { program, reason });
    }
    let mut list = OsString::from(library()?);
    if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        list.extend([":".into(), others]);
    }
    command.env("LD_PRELOAD", list);
    Ok(())
}

/// The path of a copy of the library, which only the user and root can change.
pub fn library() -> Result<PathBuf, Error> {
    let [first, second] =
        PARENTS.map(|parent| Path::new(parent).join(format!("cloister-library-{}", geteuid().as_raw())));
    install(&first).or_else(|cause| install(&second).or(Err(Error::Folder { folder: first, cause })))
}

fn install(folder: &Path) -> io::Result<PathBuf> {
    make_own_folder(folder, OPEN_TO_ALL)?;
    if rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted with noexec"));
    }

    // Each release has its own name, since programs that an older one started may still be running.
    let mut digest = DefaultHasher::new();
    digest.write(LIBRARY);
    let path = folder.join(format!("{NAME}-{:016x}.so", digest.finish()));
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(LIBRARY)?;
        draft.as_file().set_permissions(Permissions::from_mode(OPEN_TO_ALL))?;
        draft.persist(&path)?;
    }
    Ok(path)
}

/// Why the dynamic linker would not preload anything into a program.
fn obstacle(path: &Path) -> Option<&'static str> {
    if !program::is_program(path) {
        return None;
    }
    let file = path.metadata().ok()?;
    let changes_user = file.mode() & 0o4000 != 0 && file.uid() != geteuid().as_raw();
    let changes_group = file.mode() & 0o2010 == 0o2010 && file.gid() != getegid().as_raw();
    match Program::open(path) {
        Err(Fault::NotProgram) => Some("is not an x86-64 program"),
        Ok(program) if !program.has_interpreter() => Some("is linked statically"),
        _ => (changes_user || changes_group).then_some("is set-user-ID or set-group-ID"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_copy_is_replaced() {
        let parent = tempfile::tempdir().unwrap();
        let path = install(&parent.path().join("new")).unwrap();
        fs::write(&path, "damaged").unwrap();
        assert_eq!(install(&parent.path().join("new")).unwrap(), path);
        assert!(fs::read(path).unwrap() == LIBRARY);
    }

    #[test]
    fn a_folder_that_others_control_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, link) = (parent.path().join("folder"), parent.path().join("link"));
        install(&folder).unwrap();
        std::os::unix::fs::symlink(&folder, &link).unwrap();
        assert!(install(&link).is_err());
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        assert!(install(&folder).is_err());
    }
}
