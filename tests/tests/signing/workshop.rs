//! A folder to sign things in.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use serde_json::Value;

pub const SIGN: &str = "cloister sign app.toml --key key -o app.signed";
/// A program and what it needs, for `files.trusted`.
const SHELL: &str = "'/bin/sh', '/lib64/ld-linux-x86-64.so.2', '/lib/x86_64-linux-gnu/libc.so.6'";

/// Keys are slow to make, so the tests share two: ours, and OpenSSL's with the exponent 65537.
static KEYS: LazyLock<Result<Vec<(&str, String)>>> = LazyLock::new(|| {
    let shop = Workshop::empty(User::Current)?;
    shop.ok(
        "cloister key new --signing key; openssl genrsa -out other 3072; openssl pkey -in other -pubout >other.pub",
    )?;
    ["key", "key.pub", "other", "other.pub"].into_iter().map(|name| Ok((name, shop.read(name)?))).collect()
});

pub struct Workshop {
    scratch: Scratch,
    user: User,
}

impl Workshop {
    pub fn empty(user: User) -> Result<Self> {
        let scratch = Scratch::new()?;
        match user {
            User::Current => std::os::unix::fs::symlink(product::binary()?, scratch.bin().join("cloister"))?,
            User::Ordinary => drop(scratch.install(product::binary()?, "cloister")?),
        }
        Ok(Self { scratch, user })
    }

    /// It holds the keys `key` and `other`, the file `data/file`, and `app.toml`, which trusts `data`.
    pub fn of(user: User) -> Result<Self> {
        let shop = Self::empty(user)?;
        for (name, text) in KEYS.as_ref().map_err(|error| anyhow!("{error:#}"))? {
            shop.write(name, text)?;
        }
        shop.manifest("'data'", "")?;
        shop.ok("mkdir data; echo signed >data/file")?;
        Ok(shop)
    }

    pub fn new() -> Result<Self> {
        Self::of(User::Current)
    }

    /// Writes an `app.toml` that runs a shell and trusts `trusted` too. `more` starts in `[files]`.
    pub fn manifest(&self, trusted: &str, more: &str) -> Result<()> {
        let start = "version = 1\nprogram = '/bin/sh'\narguments = ['-c']\nmore-arguments = true";
        self.write("app.toml", &format!("{start}\n[files]\ntrusted = [{SHELL}, {trusted}]\n{more}"))
    }

    pub fn path(&self) -> PathBuf {
        self.scratch.work()
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.path().join(name), text)?)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.path().join(name))?)
    }

    /// A shell that stops at the first failure, and finds `cloister` on its path.
    pub fn command(&self, script: &str) -> Result<Command> {
        let mut command = self.user.command(&self.scratch, "/bin/bash")?;
        command.args(["-e", "-o", "pipefail", "-c", script]).env("TERM", "xterm");
        command.env("PATH", format!("{}:/usr/bin:/bin", self.scratch.bin().display()));
        Ok(command)
    }

    pub fn ok(&self, script: &str) -> Result<Outcome> {
        self.command(script)?.run()?.success().with_context(|| script.to_owned())
    }

    /// Requires Cloister's own failure, with `words` in the message and nothing on standard output.
    pub fn refuses(&self, script: &str, words: &str) -> Result<()> {
        let check = || self.command(script)?.run()?.exits(125)?.prints("")?.complains(words);
        check().map(drop).with_context(|| script.to_owned())
    }

    pub fn inspect(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.ok(&format!("cloister inspect --json {arguments}"))?.stdout)?)
    }

    /// What `app.signed` holds inside this folder, by relative path.
    pub fn signed_files(&self) -> Result<Vec<(String, Value)>> {
        let (report, start) = (self.inspect("app.signed")?, format!("{}/", self.path().display()));
        let inside = |file: &Value| Some((file["path"].as_str()?.strip_prefix(&start)?.to_owned(), file.clone()));
        Ok(report["files"].as_array().context("no files")?.iter().filter_map(inside).collect())
    }

    pub fn signed_names(&self) -> Result<String> {
        Ok(self.signed_files()?.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" "))
    }
}
