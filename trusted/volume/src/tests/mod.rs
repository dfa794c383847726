//! Tests on a simulated disk. All are seeded, and `CLOISTER_FUZZ_SEEDS` gives the random ones a count of seeds.

mod costs;
mod crashes;
mod disk;
mod format;
mod full;
mod fuzz;
mod model;
mod operations;
mod tampering;
mod threads;
mod witness;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use cloister_abi::{FileKind, Timespec};
use cloister_platform::sync::{Sleep, set_sleep};
use disk::Simulated;
use fastrand::Rng;

use crate::prelude::*;
use crate::{Access, Key, Machine, New, Options, Report, TOP_FOLDER, Volume};

const FILE: New<'_> = New::plain(FileKind::Regular, 0o644);
const FOLDER: New<'_> = New::plain(FileKind::Directory, 0o755);
/// So little memory and log that checkpoints and cache misses are frequent.
const TIGHT: Options = Options { expected_root: None, memory: 96 << 10, log_blocks: 24 };

struct TestMachine {
    random: Mutex<Rng>,
    seconds: AtomicI64,
}

impl TestMachine {
    fn seeded(seed: u64) -> Arc<Self> {
        set_sleep(&Yield);
        Arc::new(Self { random: Mutex::new(Rng::with_seed(seed)), seconds: AtomicI64::new(0) })
    }

    /// One whose random bytes no other has.
    fn fresh() -> Arc<Self> {
        static SEED: AtomicU64 = AtomicU64::new(1000);
        Self::seeded(SEED.fetch_add(1, Relaxed))
    }
}

impl Machine for TestMachine {
    fn random(&self, buffer: &mut [u8]) {
        self.random.lock().fill(buffer);
    }

    fn now(&self) -> Timespec {
        Timespec { seconds: self.seconds.load(Relaxed), nanoseconds: 0 }
    }
}

struct Yield;

impl Sleep for Yield {
    fn wait(&self, _: &AtomicU32, _: u32) {
        std::thread::sleep(core::time::Duration::from_micros(50));
    }

    fn wake(&self, _: &AtomicU32) {}
}

fn key() -> Key {
    Key::new(&[7; Key::SIZE])
}

fn create(options: Options) -> (Arc<Simulated>, Volume) {
    let disk = Arc::new(Simulated::default());
    (disk.clone(), Volume::create(disk, TestMachine::fresh(), key(), FOLDER, options).unwrap())
}

fn open(disk: &Arc<Simulated>, access: Access) -> Result<Volume> {
    Volume::open(disk.clone(), TestMachine::fresh(), key(), access, TIGHT)
}

fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("CLOISTER_FUZZ_SEEDS") else { return 0..usual };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Makes a file in the top folder.
fn put(volume: &Volume, name: &str, bytes: &[u8]) -> Result<u64> {
    let (inode, mut done) = (volume.make(TOP_FOLDER, name.as_bytes(), FILE)?.inode, 0);
    while done < bytes.len() {
        done += volume.write(inode, done as u64, &bytes[done..])?;
    }
    Ok(inode)
}

fn get(volume: &Volume, name: &str) -> Result<Vec<u8>> {
    let file = volume.lookup(TOP_FOLDER, name.as_bytes())?;
    let mut bytes = vec![0; index(file.size)];
    assert_eq!(volume.read(file.inode, 0, &mut bytes)?, bytes.len());
    Ok(bytes)
}

fn check(volume: &Volume) -> Report {
    volume.check(&mut |_| {}).unwrap()
}

/// Closes a volume, and sees that it is whole and that its writer knows as much free space as a new one would find.
fn close_and_audit(disk: &Arc<Simulated>, volume: &Volume) {
    volume.close().unwrap();
    assert_eq!(check(volume), Report::default());
    let busy = |volume: &Volume| volume.usage().map(|usage| usage.blocks - usage.free_blocks).unwrap();
    assert_eq!(busy(volume), busy(&open(&disk.copy(), Access::Write).unwrap()));
}
