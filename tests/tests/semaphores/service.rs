//! A service, and a folder in which to use it.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cloister_sem_client::local::Address;
use cloister_tests::compile::{Linking, compile};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run, Running};
use cloister_tests::scratch::Scratch;
use serde_json::Value;

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sem-library");

/// The model, unless the tests are told to use the hardware.
pub fn platform() -> &'static str {
    if env::var_os("CLOISTER_PLATFORM").is_some_and(|name| name == "sgx") { "sgx" } else { "sgx-model" }
}

/// A folder whose commands find `cloister`, and a socket of their own.
pub struct Site(pub Scratch);

impl Site {
    pub fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        std::os::unix::fs::symlink(product::binary()?, scratch.bin().join("cloister"))?;
        Ok(Self(scratch))
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("a sockét")
    }

    /// For a test that is a client itself.
    pub fn address(&self) -> Result<Address> {
        Ok(Address::new(self.socket().as_os_str().as_bytes(), None)?)
    }

    pub fn command(&self, user: User, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = user.command(&self.0, program)?;
        command.env("PATH", format!("{}:/usr/bin:/bin", self.0.bin().display()));
        command.env("CLOISTER_SEM_SOCKET", self.socket()).env("CLOISTER_PLATFORM", platform());
        command.env("CLOISTER_MODEL_SECRET", self.0.path().join("secret"));
        Ok(command)
    }

    pub fn shell(&self, script: &str) -> Result<Command> {
        let mut command = self.command(User::Current, "sh")?;
        command.args(["-ec", script]);
        Ok(command)
    }

    pub fn ok(&self, script: &str) -> Result<Outcome> {
        self.shell(script)?.run()?.success().with_context(|| script.to_owned())
    }

    /// `cloister sem run`.
    pub fn run(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.command(User::Current, product::binary()?)?;
        command.args(["sem", "run", "--"]).arg(program);
        Ok(command)
    }

    /// `cloister sem` as an ordinary user, to whom the build's folder may be closed.
    pub fn as_another_user(&self, words: &str) -> Result<Command> {
        let mut command = self.command(User::Ordinary, self.0.install(product::binary()?, "cloister-copy")?)?;
        command.arg("sem").args(words.split(' '));
        Ok(command)
    }

    /// Compiles `NAME.c`, and puts it on `PATH`.
    pub fn build(&self, name: &str, linking: Linking) -> Result<PathBuf> {
        let source = Path::new(SOURCES).join(name).with_extension("c");
        self.0.install(&compile(&source, linking, env!("CARGO_TARGET_TMPDIR"))?, name)
    }

    /// Starts its service, whose log is then the standard output. Dropping that kills it.
    pub fn serve(&self, flags: &str) -> Result<Running> {
        let mut service = self.shell(&format!("exec cloister sem serve {flags} 2>&1"))?.start()?;
        service.expect("serving semaphores").map(|_| service)
    }

    pub fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.ok("cloister sem status --json")?.stdout)?)
    }

    /// A number of the status, such as `/counters/posts`.
    pub fn count(&self, pointer: &str) -> Result<u64> {
        let status = self.status()?;
        status.pointer(pointer).and_then(Value::as_u64).with_context(|| format!("{status} lacks {pointer}"))
    }
}

impl Drop for Site {
    /// `cloister sem run` may have started one.
    fn drop(&mut self) {
        if self.socket().exists() {
            let _ = self.ok("cloister sem stop");
        }
    }
}

/// Gives a line to `application.c`, and requires its answer.
pub fn tell(application: &mut Running, line: &str, expected: &str) -> Result<()> {
    application.send(&format!("{line}\n"))?;
    let answer = application.expect("\n")?;
    (answer == expected).then_some(()).with_context(|| format!("{line:?} gave {answer:?}, not {expected:?}"))
}
