//! Runs each script in `tests/applications`, which drives the host's own programs, on Linux and on Cloister.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cloister_tests::configuration::{Configuration, Folder, System, with_default_signals};
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/applications");

fn main() -> Result<ExitCode> {
    let mut scripts = fs::read_dir(SCRIPTS)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    scripts.sort();
    let mut tests = Vec::new();
    for script in scripts {
        let name = script.strip_prefix(SCRIPTS)?.with_extension("").display().to_string();
        for (group, systems) in System::groups() {
            let script = script.clone();
            tests.push(suite::test(format!("{group}{name}"), move || compare(&script, systems)));
        }
    }
    Ok(suite::run(tests))
}

fn compare(script: &Path, systems: &[System]) -> Result<()> {
    let reference = run(script, Configuration::on(System::Linux)).and_then(Outcome::success).context("Linux")?;
    ensure!(reference.stdout.ends_with("\ndone\n"), "the script must end by printing \"done\": {reference}");
    let mut places = vec![(systems[0], Folder::Volume)];
    // The model is slow, and the differential programs give it host folders.
    if systems != [System::MODEL] {
        places.extend(systems.iter().map(|&system| (system, Folder::Host)).chain([(systems[0], Folder::PrivateTmp)]));
    }
    for (system, folder) in places {
        let configuration = Configuration { folder, ..Configuration::on(system) };
        run(script, configuration).and_then(|outcome| outcome.matches(&reference)).context(configuration)?;
    }
    Ok(())
}

fn run(script: &Path, configuration: Configuration) -> Result<Outcome> {
    let scratch = Scratch::new()?;
    let mut command = configuration.command(&scratch, "sh")?;
    command.args(["-ec", r#"umask 022; cd "$TEST_FOLDER"; mkdir job; cd job; exec "$0""#]);
    with_default_signals(command.arg(scratch.install(script, "script")?)).run_within(configuration.system.time_limit())
}
