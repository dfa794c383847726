//! A volume whose latest root someone keeps.

use super::*;
use crate::Root;

/// Accepts the root that it has, or the next. With `is_away` it accepts none.
struct Keeper {
    machine: Arc<TestMachine>,
    root: Mutex<Root>,
    is_away: Mutex<bool>,
}

impl Machine for Keeper {
    fn random(&self, buffer: &mut [u8]) {
        self.machine.random(buffer);
    }

    fn now(&self) -> Timespec {
        self.machine.now()
    }

    fn witness(&self, root: Root, parent: Root) -> bool {
        let mut kept = self.root.lock();
        let follows = !*self.is_away.lock() && [root, parent].contains(&kept);
        *kept = if follows { root } else { *kept };
        follows
    }
}

#[test]
fn every_crash_is_accepted_and_every_older_state_is_refused() {
    let (mut disk, volume) = create(TIGHT);
    let keeper = Arc::new(Keeper { machine: TestMachine::fresh(), root: volume.root().into(), is_away: false.into() });
    let witnessed = |disk: &Arc<Simulated>| Volume::open(disk.clone(), keeper.clone(), key(), Access::Write, TIGHT);
    // The log holds 12 commits, so the last is at times a checkpoint and at times not.
    for syncs in 1..16 {
        let volume = witnessed(&disk).unwrap();
        for sync in 0..syncs {
            let old = disk.copy();
            put(&volume, &format!("{syncs}-{sync}"), b"kept").and_then(|_| volume.sync()).unwrap();
            assert!(open(&old, Access::Write).is_ok());
            assert_eq!(witnessed(&old).err(), Some(Error::Unwitnessed));
        }
        // The commit reaches the disk, and the keeper never hears of it.
        *keeper.is_away.lock() = true;
        put(&volume, &format!("{syncs}-last"), b"in doubt").unwrap();
        assert_eq!(volume.sync(), Err(Error::Unwitnessed));
        assert_eq!((volume.sync(), volume.close().err()), (Err(Error::Stopped), Some(Error::Stopped)));
        *keeper.is_away.lock() = false;
        disk = disk.cut(&mut Rng::with_seed(syncs));
        assert_ne!(open(&disk, Access::Read).unwrap().root(), *keeper.root.lock());
    }
}
