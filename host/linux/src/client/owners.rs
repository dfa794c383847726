//! Files' true owners, which a user namespace hides: it has a name only for the user who made it.
//!
//! The broker is asked once for each file of someone else's. A new owner comes with a new change time, so the answer
//! holds for as long as that stays.

use alloc::collections::BTreeMap;

use cloister_abi::{DeviceId, Errno, Metadata, Timespec};
use cloister_boot::broker::{INNER_ID, Mode};
use cloister_platform::sync::Mutex;

/// How many files are remembered before all are forgotten.
const CAPACITY: usize = 16 * 1024;

/// A file, as it was at some moment.
type Version = (DeviceId, u64, Timespec);

pub struct Owners {
    mode: Mode,
    known: Mutex<BTreeMap<Version, (u32, u32)>>,
}

fn version(file: &Metadata) -> Version {
    (file.device, file.inode, file.changed)
}

impl Owners {
    pub fn new(mode: Mode) -> Self {
        Self { mode, known: Mutex::default() }
    }

    /// The attributes that were `seen` from inside, as they are outside. It may `ask` the broker for them.
    pub fn restore(&self, seen: Metadata, ask: impl FnOnce() -> Result<Metadata, Errno>) -> Result<Metadata, Errno> {
        let Mode::UserNamespace { user, group } = self.mode else { return Ok(seen) };
        let is_ours = (seen.uid, seen.gid) == (INNER_ID, INNER_ID);
        let owner = if is_ours { Some((user, group)) } else { self.known.lock().get(&version(&seen)).copied() };
        if let Some((uid, gid)) = owner {
            return Ok(Metadata { uid, gid, ..seen });
        }
        let outside = ask()?;
        let mut known = self.known.lock();
        if known.len() == CAPACITY {
            known.clear();
        }
        known.insert(version(&outside), (outside.uid, outside.gid));
        Ok(outside)
    }

    /// Forgets everything. Two changes of owner within one tick of the clock can leave the same change time.
    pub fn forget(&self) {
        self.known.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broker_is_asked_once_for_each_version_of_anothers_file() {
        let owners = Owners::new(Mode::UserNamespace { user: 65534, group: 100 });
        let file = |uid, gid, seconds| Metadata {
            uid,
            gid,
            changed: Timespec { seconds, nanoseconds: 0 },
            ..Metadata::default()
        };
        let no_trip = || Err(Errno::EIO);
        assert_eq!(owners.restore(file(INNER_ID, INNER_ID, 0), no_trip), Ok(file(65534, 100, 0)));
        assert_eq!(owners.restore(file(65534, 65534, 0), || Ok(file(0, 42, 0))), Ok(file(0, 42, 0)));
        assert_eq!(owners.restore(file(65534, 65534, 0), no_trip), Ok(file(0, 42, 0)));
        assert_eq!(owners.restore(file(65534, 65534, 1), no_trip), Err(Errno::EIO));
    }
}
