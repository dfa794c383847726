//! Several threads at once.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::thread::scope;

use super::*;
use crate::Disk;

#[test]
fn threads_that_share_blocks_lose_no_write_and_read_no_error() {
    let (disk, volume) = create(TIGHT);
    let (inode, volume) = (put(&volume, "shared", &[0; 5 * BLOCK_SIZE]).unwrap(), &volume);
    scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 1..=255 {
                    // Each has one byte of the first block, and a block of its own.
                    volume.write(inode, thread, &[round]).unwrap();
                    volume.write(inode, (thread + 1) * BLOCK, &[round; BLOCK_SIZE]).unwrap();
                    let bytes = get(volume, "shared").unwrap();
                    assert_eq!([bytes[index(thread)], bytes[index((thread + 1) * BLOCK)]], [round; 2]);
                    put(volume, &format!("{thread}"), b"brief").unwrap();
                    volume.sync().unwrap();
                    volume.remove(TOP_FOLDER, format!("{thread}").as_bytes(), false).unwrap();
                }
            });
        }
    });
    assert_eq!(get(&open(&disk.cut(&mut Rng::with_seed(1)), Access::Read).unwrap(), "shared").unwrap()[..4], [255; 4]);
    close_and_audit(&disk, volume);
}

/// A disk that runs an action in the middle of its next read or write.
#[derive(Default)]
struct Interrupted {
    inner: Simulated,
    action: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// Whether that write then fails.
    fails: AtomicBool,
}

impl Interrupted {
    fn act(&self) {
        let action = self.action.lock().take();
        action.into_iter().for_each(|action| action());
    }
}

impl Disk for Interrupted {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> core::result::Result<(), Errno> {
        self.act();
        self.inner.read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> core::result::Result<(), Errno> {
        self.act();
        if self.fails.swap(false, Relaxed) {
            return Err(Errno::EIO);
        }
        self.inner.write(offset, bytes)
    }

    fn allocate(&self, range: Range<u64>) -> core::result::Result<(), Errno> {
        self.inner.allocate(range)
    }

    fn flush(&self) -> core::result::Result<(), Errno> {
        self.inner.flush()
    }
}

#[test]
fn a_slow_transfer_holds_no_lock_and_survives_the_reuse_of_its_blocks() {
    let disk = Arc::new(Interrupted::default());
    let volume = Volume::create(disk.clone(), TestMachine::fresh(), key(), FOLDER, TIGHT).unwrap();
    let inode = put(&volume, "file", &[1; BLOCK_SIZE]).unwrap();
    let other_file = put(&volume, "other", b"").unwrap();
    let slowly = |transfer: &(dyn Fn() + Sync)| {
        let barrier = Arc::new(Barrier::new(2));
        let other = barrier.clone();
        *disk.action.lock() = Some(Box::new(move || (0..2).for_each(|_| _ = other.wait())));
        scope(|scope| {
            scope.spawn(transfer);
            barrier.wait();
            volume.write(inode, 0, &[2; BLOCK_SIZE]).and_then(|_| volume.sync()).unwrap();
            // Small writes take the blocks that were just freed.
            (1..100).for_each(|block| _ = volume.write(other_file, block * BLOCK, b"filler").unwrap());
            barrier.wait();
        });
    };
    slowly(&|| assert_eq!(get(&volume, "file").unwrap(), [2; BLOCK_SIZE]));
    slowly(&|| assert_eq!(volume.write(inode, 0, &[3; BLOCK_SIZE]), Ok(BLOCK_SIZE)));
    assert_eq!(get(&volume, "file").unwrap(), [3; BLOCK_SIZE]);
}

#[test]
fn others_read_and_write_while_a_checkpoint_merges_and_lose_nothing_if_it_fails() {
    for fails in [false, true] {
        let disk = Arc::new(Interrupted::default());
        let volume = Volume::create(disk.clone(), TestMachine::fresh(), key(), FOLDER, Options::default()).unwrap();
        let names = |volume: &Volume| volume.names_after(TOP_FOLDER, b"").unwrap().join(&b' ');
        ["a", "b"].iter().for_each(|name| _ = put(&volume, name, b"in the tree").unwrap());
        volume.sync().unwrap();
        volume.remove(TOP_FOLDER, b"a", false).unwrap();
        ["c", "d"].iter().for_each(|name| _ = put(&volume, name, b"merging").unwrap());

        let barrier = Arc::new(Barrier::new(2));
        let other = barrier.clone();
        *disk.action.lock() = Some(Box::new(move || (0..2).for_each(|_| _ = other.wait())));
        scope(|scope| {
            let checkpoint = scope.spawn(|| volume.journal.lock().make_checkpoint(&volume.store, true));
            barrier.wait();
            assert_eq!((names(&volume), get(&volume, "c").unwrap()), (b"b c d".into(), b"merging".into()));
            volume.remove(TOP_FOLDER, b"d", false).unwrap();
            put(&volume, "e", b"later").unwrap();
            assert_eq!(names(&volume), b"b c e");
            disk.fails.store(fails, Relaxed);
            barrier.wait();
            assert_eq!(checkpoint.join().unwrap().is_err(), fails);
        });
        let after_a_cut = || open(&disk.inner.cut(&mut Rng::with_seed(1)), Access::Read).unwrap();
        assert_eq!(names(&after_a_cut()), if fails { &b"a b"[..] } else { b"b c d" });
        volume.sync().unwrap();
        assert_eq!((names(&after_a_cut()), get(&after_a_cut(), "e").unwrap()), (b"b c e".into(), b"later".into()));
        assert_eq!(after_a_cut().root(), volume.root());
        volume.close().unwrap();
        close_and_audit(&disk.inner.copy(), &volume);
    }
}
