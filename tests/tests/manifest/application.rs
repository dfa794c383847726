//! A folder with a manifest in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;

/// What the shell and the other small programs need, as items of `files.trusted`.
pub const SYSTEM: &str = "'/bin/sh', '/usr/bin/true', '/lib/x86_64-linux-gnu/libc.so.6', '/lib64/ld-linux-x86-64.so.2'";

/// Whether a manifest is run as it is, or signed first.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Unsigned,
    Signed,
}

/// Runs a test of what both forms must do alike.
pub fn in_both_forms(test: impl Fn(Form) -> Result<()>) -> Result<()> {
    [Form::Unsigned, Form::Signed].into_iter().try_for_each(|form| test(form).with_context(|| format!("{form:?}")))
}

pub struct Application(pub Scratch);

impl Application {
    /// A folder with these files, which are executable.
    pub fn with(files: &[(&str, &str)]) -> Result<Self> {
        let application = Self(Scratch::new()?);
        files.iter().try_for_each(|(name, text)| application.write(name, text))?;
        Ok(application)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.work().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, bytes)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }

    /// `cloister`, in the folder.
    pub fn cloister(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = User::Current.command(&self.0, product::binary()?)?;
        command.args(arguments);
        Ok(command)
    }

    /// Writes `app.toml`, and returns the flags that run it in this form.
    pub fn prepare(&self, form: Form, keys: &str) -> Result<&'static [&'static str]> {
        self.write("app.toml", format!("version = 1\n{keys}"))?;
        let Form::Signed = form else { return Ok(&["--manifest", "app.toml"]) };
        let [private, public] = shared_key()?;
        self.write("key.pub", public)?;
        self.write("key", private)?;
        fs::set_permissions(self.path("key"), fs::Permissions::from_mode(0o600))?;
        self.cloister(&["sign", "app.toml", "--key", "key", "-o", "app.signed"])?.run()?.success()?;
        Ok(&["--manifest", "app.signed", "--signer", "key.pub"])
    }

    pub fn command(&self, flags: &[&str], more: &[&str]) -> Result<Command> {
        self.cloister(&[&["run"], flags, more].concat())
    }

    /// Prepares a manifest and runs it.
    pub fn run(&self, form: Form, keys: &str, more: &[&str]) -> Result<Outcome> {
        self.command(self.prepare(form, keys)?, more)?.run()
    }
}

/// The keys of a manifest that runs `script` in the shell, and trusts `files` too.
pub fn shell(script: &str, files: &str) -> String {
    format!("program = '/bin/sh'\narguments = ['-c', '''{script} ''', 'sh']\nfiles.trusted = [{SYSTEM}, {files}]\n")
}

/// A private key and its public half. Making one takes long, so the tests share it.
fn shared_key() -> Result<&'static [Vec<u8>; 2]> {
    static KEY: LazyLock<Result<[Vec<u8>; 2]>> = LazyLock::new(|| {
        let folder = Application::with(&[])?;
        folder.cloister(&["key", "new", "--signing", "key"])?.run()?.success()?;
        Ok([fs::read(folder.path("key"))?, fs::read(folder.path("key.pub"))?])
    });
    KEY.as_ref().map_err(|error| anyhow!("{error:#}"))
}
