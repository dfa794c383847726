//! A program fills a volume with a million files and a 10 GiB file, and its application stays within a bound on memory.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use cloister_tests::compile::guest;
use cloister_tests::configuration::User;
use cloister_tests::host::Footprint;
use cloister_tests::product;
use cloister_tests::run::{Run, Running};
use cloister_tests::scratch::Scratch;

cloister_tests::suite![a_million_files_and_ten_gigabytes_fit_in_bounded_memory];

/// The number of files, and the MiB of the large one.
const LOAD: &str = "1000000 10240";
/// The most that all of the host processes together may hold, in MiB.
const MEMORY_LIMIT: u64 = 256;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

fn a_million_files_and_ten_gigabytes_fit_in_bounded_memory() -> Result<()> {
    let scratch = Scratch::new()?;
    scratch.install(&guest("crowd", env!("CARGO_TARGET_TMPDIR"))?, "crowd")?;
    let run =
        |action| format!("run --volume vol:/data --key-file key --workdir /data --env PATH -- crowd {action} {LOAD}");
    let check = || "volume check vol --key-file key".to_owned();
    let prepare = ["key new --volume key", "volume create vol --key-file key"].map(String::from);
    for line in prepare.into_iter().chain([run("make"), run("check"), check(), run("erase"), check()]) {
        let mut command = User::Current.command(&scratch, product::binary()?)?;
        let start = Instant::now();
        let peak = peak_memory(command.env("PATH", scratch.bin()).args(line.split(' ')).start()?)?;
        let size = scratch.work().join("vol").metadata().map_or(0, |file| file.len() >> 20);
        eprintln!("{line}: {:.1?}, at most {peak} MiB of memory, a file of {size} MiB", start.elapsed());
        ensure!(peak <= MEMORY_LIMIT, "that is more than {MEMORY_LIMIT} MiB");
    }
    Ok(())
}

/// Waits for a command to succeed, and gives the most MiB that it was seen to hold.
fn peak_memory(mut running: Running) -> Result<u64> {
    let (command, (ended, end)) = (running.pid(), mpsc::channel::<()>());
    let sampler = thread::spawn(move || {
        let mut peak = 0;
        while end.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(Footprint::of(command)?.memory >> 10);
        }
        Ok(peak)
    });
    running.allow(Duration::from_mins(60));
    running.finish()?.success()?;
    drop(ended);
    sampler.join().map_err(|_| anyhow!("the sampler panicked"))?
}
