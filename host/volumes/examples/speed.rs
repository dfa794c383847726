//! Times a volume beside a plain file, both in the folder for temporary files. Each figure is the best of three.

use std::error::Error;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use cloister_abi::FileKind;
use cloister_volume::{New, TOP_FOLDER};
use cloister_volumes::{Access, Key, VolumeFile};

const PART: usize = 1 << 20;
const PARTS: u32 = 512;
const COMMITS: u32 = 2000;
const PAGE: usize = 8192;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// MiB written and synced, MiB read from the host's cache, and pages written over and synced, each in a second.
fn rates(
    write: impl Fn(u64, &[u8]) -> Outcome,
    read: impl Fn(u64, &mut [u8]) -> Outcome,
    sync: impl Fn() -> Outcome,
) -> Outcome<[f64; 3]> {
    let rate = |count: u32, job: &mut dyn FnMut(u64) -> Outcome| -> Outcome<f64> {
        let started = Instant::now();
        (0..count.into()).try_for_each(job).and_then(|()| sync())?;
        Ok(f64::from(count) / started.elapsed().as_secs_f64())
    };
    let mut buffer = vec![1; PART];
    Ok([
        rate(PARTS, &mut |part| write(part * PART as u64, &buffer))?,
        rate(PARTS, &mut |part| read(part * PART as u64, &mut buffer))?,
        // A database's log fills a page over several commits.
        rate(COMMITS, &mut |commit| write(commit / 4 * PAGE as u64, &buffer[..PAGE]).and_then(|()| sync()))?,
    ])
}

fn round() -> Outcome<[[f64; 3]; 2]> {
    let (folder, key) = (tempfile::tempdir()?, || Key::new(&[1; Key::SIZE]));
    let file = File::create_new(folder.path().join("plain"))?;
    let plain = rates(
        |at, bytes| Ok(file.write_all_at(bytes, at)?),
        |at, buffer| Ok(file.read_exact_at(buffer, at)?),
        || Ok(file.sync_data()?),
    )?;
    let path = folder.path().join("volume");
    VolumeFile::create(&path, key())?;
    let volume = VolumeFile::open(&path, key(), Access::Write, None)?.volume;
    let inode = volume.make(TOP_FOLDER, b"file", New::plain(FileKind::Regular, 0o644))?.inode;
    let sealed = rates(
        |at, bytes| Ok(volume.write(inode, at, bytes).map(drop)?),
        |at, buffer| Ok(volume.read(inode, at, buffer).map(drop)?),
        || Ok(volume.sync()?),
    )?;
    Ok([plain, sealed])
}

fn main() -> Outcome {
    let rounds = [round()?, round()?, round()?];
    for (job, name) in ["write and sync, MiB/s", "read when cached, MiB/s", "commits/s"].iter().enumerate() {
        let [plain, volume] = [0, 1].map(|side| rounds.iter().map(|round| round[side][job]).fold(0.0, f64::max));
        println!("{name:24} plain {plain:6.0}  volume {volume:6.0}  {:3.0}%", 100.0 * volume / plain);
    }
    Ok(())
}
