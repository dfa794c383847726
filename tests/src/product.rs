//! The `cloister` binary under test.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use memchr::memmem;
use object::LittleEndian as Le;
use object::elf::{ET_DYN, FileHeader64};
use object::read::elf::FileHeader;
use serde_json::Value;

use crate::run::Run;
use crate::suite::Skip;

/// The binary's path: `CLOISTER_BIN`, or else a debug build that the first call makes.
///
/// With `CLOISTER_TEST_LINUX_ONLY=1` this is a [`Skip`], so call it after the Linux side of a test.
pub fn binary() -> Result<&'static Path> {
    static BINARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| match env::var_os("CLOISTER_BIN") {
        Some(path) => Path::new(&path).canonicalize().with_context(|| format!("cannot find CLOISTER_BIN, {path:?}")),
        None => build(),
    });
    let linux_only = env::var_os("CLOISTER_TEST_LINUX_ONLY").is_some_and(|value| value == "1");
    ensure!(!linux_only, Skip("not run on Cloister: CLOISTER_TEST_LINUX_ONLY is set"));
    BINARY.as_deref().map_err(|error| anyhow!("{error:#}"))
}

/// Copies the binary into a folder, without its debugging information. That is most of a debug build, and makes images slow to pack.
pub fn strip_into(folder: &Path) -> Result<PathBuf> {
    let copy = folder.join("cloister");
    fs::create_dir_all(folder)?;
    Command::new("objcopy").arg("--strip-debug").arg(binary()?).arg(&copy).run()?.success()?;
    Ok(copy)
}

/// The variable that has the carrier play `trick`. A release build lacks even its name, and so this is a [`Skip`].
pub fn mischief(trick: &str) -> Result<[(&'static str, &str); 1]> {
    const VARIABLE: &str = "CLOISTER_MISCHIEF";
    static LACKS_IT: OnceLock<bool> = OnceLock::new();
    let path = binary()?;
    let look = || fs::read(path).is_ok_and(|bytes| memmem::find(&bytes, VARIABLE.as_bytes()).is_none());
    ensure!(!LACKS_IT.get_or_init(look), Skip("only a debug build plays tricks on its enclaves"));
    Ok([(VARIABLE, trick)])
}

/// One of the programs that the binary embeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    /// The kernel, for `direct`.
    Direct,
    /// The untrusted host of enclaves.
    Carrier,
    /// The kernel, for an enclave.
    Enclave,
}

impl Image {
    /// Where it is among the bytes of the binary. Each is a position-independent x86-64 file, known by one of its messages.
    pub fn find(self, command: &[u8]) -> Result<Range<usize>> {
        let message = match self {
            Self::Direct => "the kernel got ",
            Self::Carrier => "start the kernel's enclave",
            Self::Enclave => "the host has changed",
        };
        let span = |start: usize| {
            let header = FileHeader64::<Le>::parse(&command[start..]).ok().filter(|it| it.e_type(Le) == ET_DYN)?;
            let sections = usize::from(header.e_shnum(Le)) * usize::from(header.e_shentsize(Le));
            Some(start..start.checked_add(usize::try_from(header.e_shoff(Le)).ok()?)?.checked_add(sections)?)
        };
        let is_it = |span: &Range<usize>| {
            command.get(span.clone()).is_some_and(|file| memmem::find(file, message.as_bytes()).is_some())
        };
        let mut files = memmem::find_iter(command, b"\x7fELF\x02").skip(1).filter_map(span);
        files.find(is_it).with_context(|| format!("the command embeds no {self:?} image"))
    }
}

/// Cargo, without the variables that describe the running test. With those it would build `ring` again, and all that needs it.
fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    let is_ours = |name: &[u8]| name.starts_with(b"CARGO_PKG_") || name.starts_with(b"CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| is_ours(name.as_encoded_bytes())) {
        cargo.env_remove(name);
    }
    cargo
}

fn build() -> Result<PathBuf> {
    let output = cargo()
        .args(["build", "--quiet", "--package", "cloister", "--message-format", "json-render-diagnostics"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "cannot build cloister:\n{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == "cloister")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable named cloister")
}
