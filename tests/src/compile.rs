//! Compiles test programs, and keeps the binaries for as long as their sources stay the same.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::run::Run;

/// The folder that holds `test.h` and a folder of programs for each area.
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");

/// The folder of programs that the end-to-end tests run.
pub const GUESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/guests");

/// What every test program is compiled with.
pub const FLAGS: [&str; 7] = ["-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"];

/// Leaves out what cannot apply to a domain.
pub const AS_DOMAIN: &str = "-DAS_DOMAIN";

/// The kind of ELF file to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linking {
    /// Dynamic and position-independent.
    Pie,
    /// Dynamic, at a fixed address.
    NonPie,
    /// Static, at a fixed address.
    Static,
    /// Static and position-independent.
    StaticPie,
    /// Static, with no C library.
    Bare,
    /// Dynamic, with musl and [`AS_DOMAIN`]: what a domain is compared with.
    Musl,
}

impl Linking {
    fn compiler(self) -> &'static str {
        if self == Self::Musl { "musl-gcc" } else { "gcc" }
    }

    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Pie => &["-fPIE", "-pie"],
            Self::NonPie => &["-fno-PIE", "-no-pie"],
            Self::Static => &["-fno-PIE", "-static"],
            Self::StaticPie => &["-fPIE", "-static-pie"],
            Self::Bare => &["-fno-PIE", "-static", "-nostdlib", "-fno-stack-protector"],
            // Those folders have Linux's headers.
            Self::Musl => &[AS_DOMAIN, "-idirafter", "/usr/include/x86_64-linux-gnu", "-idirafter", "/usr/include"],
        }
    }
}

/// Compiles `source`, unless `cache` already holds the result, and returns the binary's path.
pub fn compile(source: &Path, linking: Linking, cache: &str) -> Result<PathBuf> {
    let cache = &Path::new(cache).join("programs");
    let mut hasher = DefaultHasher::new();
    (FLAGS, linking.flags()).hash(&mut hasher);
    let mut inputs = vec![source.to_owned()];
    inputs.extend(files_in(Path::new(PROGRAMS), "h")?);
    inputs.extend(files_in(source.parent().context("the source has no folder")?, "h")?);
    for input in inputs {
        fs::read(&input).with_context(|| format!("cannot read {}", input.display()))?.hash(&mut hasher);
    }
    let name = source.file_stem().context("the source has no name")?;
    let binary = cache.join(format!("{}-{:016x}", name.display(), hasher.finish()));
    if !binary.exists() {
        fs::create_dir_all(cache)?;
        // Another test run may share the cache, and must never see half a file.
        let staging = tempfile::tempdir_in(cache)?;
        let output = staging.path().join(name);
        let mut gcc = Command::new(linking.compiler());
        gcc.args(FLAGS).args(linking.flags()).args(["-I", PROGRAMS, "-o"]).arg(&output).arg(source).arg("-lm");
        gcc.run()?.success().context("gcc failed")?;
        fs::rename(output, &binary)?;
    }
    Ok(binary)
}

/// Compiles `tests/guests/NAME.c` as a static program.
pub fn guest(name: &str, cache: &str) -> Result<PathBuf> {
    guest_as(name, Linking::Static, cache)
}

/// The same, linked in another way.
pub fn guest_as(name: &str, linking: Linking, cache: &str) -> Result<PathBuf> {
    compile(&Path::new(GUESTS).join(name).with_extension("c"), linking, cache)
}

/// The files in `folder` that have this extension, in order of name.
pub fn files_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort();
    Ok(files)
}

/// The source of every differential program, in order.
pub fn differential_programs() -> Result<Vec<PathBuf>> {
    let mut areas = fs::read_dir(PROGRAMS)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    areas.retain(|area| area.is_dir());
    areas.sort();
    Ok(areas.iter().map(|area| files_in(area, "c")).collect::<Result<Vec<_>>>()?.concat())
}
