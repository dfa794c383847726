//! The libraries that come with GCC, built from its source.
//!
//! Their configure scripts take longer than their code does to compile, and there is only one target. So we give the
//! answers ourselves, and compile the files directly.

mod cxx;
mod library;
mod runtime;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache::{Cache, Key};
use crate::error::{About, Result};
use crate::sources::{self, Package};
use crate::tool;

/// tar's arguments for the thirtieth of GCC that we use.
const PARTS: &str = "--wildcards --no-wildcards-match-slash --exclude=libbid \
    */libgcc */include */libiberty/cp-demangle.* */gcc/tsystem.h */gcc/common/config/i386 \
    */libstdc++-v3/config */libstdc++-v3/libsupc++ */libstdc++-v3/src";

/// Builds GCC's libraries for domains, or finds them in the cache.
pub struct Gcc<'a> {
    /// Where they are kept.
    pub cache: &'a Cache,
    /// The C library's key, which covers the compiler and the rewriter.
    pub key: Key,
    /// Makes a command that compiles and links for domains.
    pub compiler: &'a dyn Fn() -> Command,
}

impl Gcc<'_> {
    /// The unpacked source, of the same major version as the machine's compiler.
    fn source(&self) -> Result<PathBuf> {
        let version = tool::run(Command::new("gcc").arg("-dumpversion"))?;
        let major = version.trim().split('.').next().unwrap_or_default();
        let package = Package::new(format!("gcc-{major}"), format!("gcc-{major}."));
        let key = Key::new().with(PARTS).with_program("gcc")?;
        self.cache.entry("gcc", &key, "GCC's source", |draft| {
            let mut tarball = package.tarball(self.cache)?;
            if tarball.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'_')) {
                // Debian's tarball holds GCC's.
                sources::extract(&tarball, &draft.scratch, &[])?;
                tarball = package.tarball_in(&draft.scratch)?;
            }
            sources::extract(&tarball, &draft.out, &PARTS.split_whitespace().collect::<Vec<_>>())
        })
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).about(path)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).map(drop).about(from)
}
