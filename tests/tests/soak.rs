//! One application runs every differential program and application script, over and over, and does not grow.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cloister_tests::compile::{Linking, compile, differential_programs};
use cloister_tests::configuration::{Configuration, System, with_default_signals};
use cloister_tests::host::Footprint;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![mixed_load_ends_with_flat_memory];

const HERE: &str = env!("CARGO_MANIFEST_DIR");
/// How many rounds at the start and at the end are compared. Caches fill in the first.
const WINDOW: usize = 3;
/// How much the caches and the heap's fragments may still grow after that, in KiB.
const SLACK: u64 = 4 << 10;

fn mixed_load_ends_with_flat_memory() -> Result<()> {
    let minutes = std::env::var("CLOISTER_SOAK_MINUTES").map_or(Ok(60), |minutes| minutes.parse())?;
    let scratch = Scratch::new()?;
    let driver = scratch.install(&Path::new(HERE).join("guests/soak.sh"), "soak")?;
    let mut load = Vec::new();
    for source in differential_programs()? {
        load.push((compile(&source, Linking::Pie, env!("CARGO_TARGET_TMPDIR"))?, source));
    }
    for script in fs::read_dir(Path::new(HERE).join("applications"))? {
        let script = script?.path();
        load.push((script.clone(), script));
    }
    for (program, source) in load {
        let folder = format!("load/{}", source.strip_prefix(HERE)?.to_string_lossy().replace('/', "-"));
        fs::create_dir_all(scratch.bin().join(&folder))?;
        scratch.install(&program, &format!("{folder}/program"))?;
    }

    let mut command = Configuration::on(System::DEFAULT).command(&scratch, driver)?;
    let mut running = with_default_signals(command.arg(scratch.bin().join("load"))).start()?;
    let (start, mut footprints, mut failures) = (Instant::now(), Vec::new(), String::new());
    while footprints.len() < 2 * WINDOW || start.elapsed() < Duration::from_mins(minutes) {
        running.allow(Duration::from_mins(30));
        running.send(&format!("{}\n", footprints.len()))?;
        let failed = running.expect("end of round\n")?;
        let footprint = Footprint::of(running.pid())?;
        eprint!("{:5.0?}: {footprint:?}\n{failed}", start.elapsed());
        footprints.push(footprint);
        failures += &failed;
    }
    running.finish()?.success()?;
    ensure!(failures.is_empty(), "{failures}");
    // Rounds differ by a few MiB, as the programs change folders. A leak raises even the lowest.
    let memory = |rounds: &[Footprint]| rounds.iter().map(|round| round.memory).collect::<Vec<_>>();
    let (first, last) = (memory(&footprints[..WINDOW]), memory(&footprints[footprints.len() - WINDOW..]));
    let ceiling = first.iter().max().map(|most| most + SLACK);
    ensure!(last.iter().min().copied() <= ceiling, "memory grew from {first:?} to {last:?} KiB");
    Ok(())
}
