//! Builds programs with `cloister cc`, and runs them as domains.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::configuration::{Configuration, System};
use crate::product;
use crate::run::Run;
use crate::scratch::Scratch;

const CACHE: &str = "CLOISTER_CACHE";

/// How long a build may take. The first one builds the libraries too, and the others wait for it.
pub const BUILD_LIMIT: Duration = Duration::from_secs(1800);

/// `cloister cc`, with the cache that all tests share.
#[derive(Clone, Copy)]
pub struct Toolchain {
    temporary: &'static str,
}

impl Toolchain {
    /// `temporary` is `CARGO_TARGET_TMPDIR`.
    pub const fn new(temporary: &'static str) -> Self {
        Self { temporary }
    }

    /// The cache's folder.
    pub fn cache(self) -> PathBuf {
        env::var_os(CACHE).map_or_else(|| Path::new(self.temporary).join("toolchain"), PathBuf::from)
    }

    /// `cloister SUBCOMMAND`, in the working folder of `scratch`. It keeps the tests' variables, which fetching may need.
    pub fn tool(self, scratch: &Scratch, subcommand: &str) -> Result<Command> {
        let mut command = Command::new(product::binary()?);
        command.arg(subcommand).current_dir(scratch.work()).env(CACHE, self.cache());
        Ok(command)
    }

    /// Builds C, C++ or assembly, as the extension says, into [`Scratch::bin`]. The result is named as the source, less that.
    pub fn build(self, scratch: &Scratch, source: impl AsRef<Path>, flags: &[&str]) -> Result<PathBuf> {
        let source = source.as_ref();
        let output = scratch.bin().join(source.file_stem().context("the source has no name")?);
        let is_cxx = source.extension().is_some_and(|extension| extension == "cc" || extension == "cpp");
        let mut compiler = self.tool(scratch, if is_cxx { "c++" } else { "cc" })?;
        compiler.arg("-o").arg(&output).arg(source).args(flags);
        compiler.run_within(BUILD_LIMIT)?.success().with_context(|| format!("cannot build {}", source.display()))?;
        Ok(output)
    }

    /// The same for source text, as if it were in a file of this name.
    pub fn build_text(self, scratch: &Scratch, name: &str, text: &str, flags: &[&str]) -> Result<PathBuf> {
        let source = scratch.path().join(name);
        fs::write(&source, text)?;
        self.build(scratch, source, flags)
    }

    /// The same for `tests/guests/domains/NAME`, optimised and with warnings as errors.
    pub fn build_guest(self, scratch: &Scratch, name: &str, flags: &[&str]) -> Result<PathBuf> {
        let source = Path::new(crate::compile::GUESTS).join("domains").join(name);
        let usual = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-I", crate::compile::PROGRAMS];
        self.build(scratch, source, &[&usual, flags].concat())
    }

    /// A command that runs `program` on `system`, with more options for `cloister run`.
    pub fn run(
        self,
        scratch: &Scratch,
        system: System,
        options: &[&str],
        program: impl AsRef<OsStr>,
    ) -> Result<Command> {
        self.run_in(scratch, Configuration::on(system), options, program)
    }

    /// The same, as any user and in any folder.
    pub fn run_in(
        self,
        scratch: &Scratch,
        configuration: Configuration,
        options: &[&str],
        program: impl AsRef<OsStr>,
    ) -> Result<Command> {
        let mut command = configuration.command_with(scratch, options, program)?;
        command.env(CACHE, self.cache());
        Ok(command)
    }
}
