//! Builds arm64 programs, and the files of a guest.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use cloister_tests::compile::{FLAGS, PROGRAMS};
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

pub const TEMPORARY: &str = env!("CARGO_TARGET_TMPDIR");
/// Building Linux takes some minutes on an idle machine.
const BUILD_LIMIT: Duration = Duration::from_secs(3600);
/// Has the two cores take turns on one thread of the host, which is much quicker on a busy machine.
pub const TAKING_TURNS: &str = "--qemu -accel --qemu tcg,thread=single";
const CROSS_LIBRARIES: &str = "/usr/aarch64-linux-gnu/lib";
const USERS: &str =
    "root:x:0:0::/:/bin/sh\ndaemon:x:1:1::/:/bin/sh\nbin:x:2:2::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n";
const GROUPS: &str = "root:x:0:\ndaemon:x:1:\nbin:x:2:\nsys:x:3:\nusers:x:100:\nnogroup:x:65534:\n";

/// One of the files in `tests/guardian`.
pub fn source(name: &str) -> PathBuf {
    Path::new(PROGRAMS).with_file_name("guardian").join(name)
}

/// The folder of the guest's Linux. The first call builds the guest, unless it is in the cache.
pub fn linux() -> Result<&'static Path> {
    static BUILT: LazyLock<Result<PathBuf>> =
        LazyLock::new(|| Ok(Lab::new()?.guardian("build")?.run_within(BUILD_LIMIT)?.success()?.stdout.trim().into()));
    product::binary()?;
    BUILT.as_deref().map_err(|error| anyhow!("cannot build the guest: {error:#}"))
}

/// A root that holds Debian's arm64 packages of these names. They are downloaded once.
pub fn packages(names: &[&str]) -> Result<PathBuf> {
    let folder = Path::new(TEMPORARY).join(format!("arm64-{}", names.join("-")));
    if !folder.exists() {
        let staging = tempfile::tempdir_in(TEMPORARY)?;
        let mut fetch = Command::new("sh");
        fetch.arg(source("fetch_packages.sh")).args(names).current_dir(&staging).run_within(BUILD_LIMIT)?.success()?;
        // Another test may have been quicker.
        fs::rename(staging.path().join("root"), &folder).or_else(|error| folder.exists().then_some(()).ok_or(error))?;
    }
    Ok(folder)
}

/// A folder in which commands run, with default keys of its own. Its `root` is for the guest.
pub struct Lab(Scratch);

impl Lab {
    pub fn new() -> Result<Self> {
        let lab = Self(Scratch::new()?);
        fs::create_dir(lab.path("root"))?;
        Ok(lab)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.work().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.work());
        command
    }

    /// `cloister`, with these words.
    pub fn cloister(&self, words: &str) -> Result<Command> {
        let cache = env::var_os("CLOISTER_CACHE").unwrap_or_else(|| Path::new(TEMPORARY).join("toolchain").into());
        let mut command = self.command(product::binary()?);
        command.env("CLOISTER_CACHE", cache).env("XDG_CONFIG_HOME", self.0.path()).args(words.split_whitespace());
        Ok(command)
    }

    pub fn guardian(&self, words: &str) -> Result<Command> {
        self.cloister(&format!("guardian {words}"))
    }

    /// `cloister guardian run`, once the guest has been built.
    pub fn boot(&self, words: &str) -> Result<Command> {
        linux().and_then(|_| self.guardian(&format!("run {words}")))
    }

    pub fn compile(&self, source: &Path, output: &str, flags: &[&str]) -> Result<()> {
        let mut gcc = self.command("aarch64-linux-gnu-gcc");
        gcc.args(FLAGS).args(["-I", PROGRAMS, "-o", output]).arg(source).args(flags);
        gcc.run()?.success().map(drop).context("gcc failed")
    }

    pub fn adapt(&self, program: impl AsRef<OsStr>, output: impl AsRef<OsStr>) -> Result<()> {
        self.guardian("adapt")?.arg(program).arg("-o").arg(output).run()?.success().map(drop)
    }

    /// Writes a file, and the folders that it needs.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().context("the path is empty")?)?;
        Ok(fs::write(path, contents)?)
    }

    /// Gives the guest what the cross compiler's programs need to run unprotected.
    pub fn add_libraries(&self) -> Result<()> {
        fs::create_dir_all(self.path("root/lib"))?;
        for name in ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"] {
            fs::copy(Path::new(CROSS_LIBRARIES).join(name), self.path("root/lib").join(name))?;
        }
        Ok(())
    }

    /// Gives the guest Debian's BusyBox as its shell, and some users.
    pub fn add_shell(&self) -> Result<()> {
        fs::create_dir_all(self.path("root/bin"))?;
        fs::copy(packages(&["busybox-static"])?.join("bin/busybox"), self.path("root/bin/busybox"))?;
        for name in ["sh", "cat", "cp", "mkdir", "rm", "sleep", "true"] {
            symlink("busybox", self.path("root/bin").join(name))?;
        }
        self.write("root/etc/passwd", USERS)?;
        self.write("root/etc/group", GROUPS)
    }
}
