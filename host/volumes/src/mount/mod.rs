//! Shows a volume as a folder of the host's, through FUSE.

mod convert;
mod server;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cloister_volume::Access;
use fuser::{Config, MountOption, Session, SessionACL};
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use server::Server;

use crate::error::{Context, fit};
use crate::{Error, Fault, VolumeFile};

const ENDINGS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];
const THREADS: usize = 4;
/// How long a change can wait to become durable, if nobody asks sooner.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// Who may use a mounted volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Only the user who mounted it.
    Owner,
    /// Anyone whom the files' permissions allow.
    Everyone,
}

impl VolumeFile {
    /// Serves the volume at `folder` until it is unmounted or a signal asks us to end, and then gives it back to be closed.
    /// It calls `ready` once the folder can be used. The volume may have changed even if serving failed.
    pub fn mount(
        self,
        folder: &Path,
        access: Access,
        sharing: Sharing,
        ready: impl FnOnce(),
    ) -> (Self, Result<(), Error>) {
        let file = Arc::new(self);
        let served = serve(&file, folder, &config(access, sharing), ready).cannot("mount on", folder);
        (take_back(file), served)
    }
}

/// Waits for the requests that are under way, and lets no other start. One could change the root after it is printed.
fn take_back(mut shared: Arc<VolumeFile>) -> VolumeFile {
    loop {
        match Arc::try_unwrap(shared) {
            Ok(file) => return file,
            Err(file) => shared = file,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn config(access: Access, sharing: Sharing) -> Config {
    let mut config = Config::default();
    config.mount_options = vec![
        MountOption::FSName("cloister".into()),
        MountOption::DefaultPermissions,
        MountOption::NoSuid,
        MountOption::NoDev,
        // Reading must not change the root.
        MountOption::NoAtime,
        if access == Access::Write { MountOption::RW } else { MountOption::RO },
    ];
    config.acl = if sharing == Sharing::Everyone { SessionACL::All } else { SessionACL::Owner };
    config.n_threads = Some(THREADS);
    config
}

fn serve(file: &Arc<VolumeFile>, folder: &Path, config: &Config, ready: impl FnOnce()) -> Result<(), Fault> {
    fit(folder.metadata()?.is_dir(), "it is not a folder")?;
    // Every later thread inherits the mask, so only the one that waits takes these.
    let endings = SigSet::from_iter(ENDINGS.into_iter().filter(|&signal| !is_ignored(signal as i32)));
    endings.thread_block().map_err(std::io::Error::from)?;
    let mut session = Session::new(Server(Arc::downgrade(file)), folder, config).map_err(|error| {
        std::io::Error::other(format!("{error}; it takes /dev/fuse, and fusermount3 for a user other than root"))
    })?;

    let (mut unmounter, (ended, end)) = (session.unmount_callable(), mpsc::channel());
    let signalled = ended.clone();
    std::thread::spawn(move || ended.send(session.run()));
    // A busy folder is only detached, and its users lose it when we end.
    std::thread::spawn(move || signalled.send(endings.wait().map_err(Into::into).and_then(|_| unmounter.unmount())));
    ready();
    loop {
        match end.recv_timeout(COMMIT_INTERVAL) {
            Ok(result) => return Ok(result?),
            // A failure shows again at the next `fsync`, and at the end.
            Err(_) => drop(file.volume.sync()),
        }
    }
}

/// Whether this process ignores `signal`. Linux delivers a blocked signal even so, which would undo `nohup`.
#[allow(unsafe_code)]
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: All zeroes is a valid `sigaction`. With no new action, the call only writes the old one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
