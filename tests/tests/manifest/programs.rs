//! Differential programs, signed, so that their code, data and libraries are fetched as they are touched.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cloister_tests::compile::{Linking, PROGRAMS, compile, files_in};
use cloister_tests::configuration::{Configuration, System};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

use crate::application::{Application, Form, SYSTEM};

/// The host's tools that some programs start. Signing all of these would take long.
const TOOLS: &str = "'/bin', '/usr/bin', '/lib/x86_64-linux-gnu'";

pub fn signed_programs_start_as_on_linux() -> Result<()> {
    compare_area("exec")
}

pub fn signed_programs_map_memory_as_on_linux() -> Result<()> {
    compare_area("memory")
}

pub fn signed_programs_take_signals_as_on_linux() -> Result<()> {
    compare_area("signals")
}

pub fn signed_programs_run_threads_as_on_linux() -> Result<()> {
    compare_area("threads")
}

fn compare_area(area: &str) -> Result<()> {
    let sources = files_in(&Path::new(PROGRAMS).join(area), "c")?;
    sources.iter().try_for_each(|source| compare(source).with_context(|| source.display().to_string()))
}

fn compare(source: &Path) -> Result<()> {
    let (binary, scratch) = (compile(source, Linking::Pie, env!("CARGO_TARGET_TMPDIR"))?, Scratch::new()?);
    let mut on_linux = Configuration::on(System::Linux).command(&scratch, scratch.install(&binary, "program")?)?;
    let reference = on_linux.run()?.success().context("Linux")?;

    let application = Application::with(&[])?;
    let (program, folder) = (application.0.install(&binary, "program")?, application.path("folder"));
    fs::create_dir(&folder)?;
    let keys = format!(
        "program = {program:?}
        environment = {{ set.TEST_FOLDER = {folder:?}, pass = ['PATH'] }}
        files = {{ trusted = [{SYSTEM}, {program:?}], read-only = [{TOOLS}], writable = [{folder:?}] }}
        code = {{ programs = ['/'], generate = true }}"
    );
    application.run(Form::Signed, &keys, &[])?.matches(&reference).map(drop)
}
