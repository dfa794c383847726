//! The `cloister` binary under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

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

/// Where the kernel image starts among the bytes of the binary: it is the position-independent x86-64 file inside.
pub fn image_offset(command: &[u8]) -> Result<usize> {
    let is_image = |start: &[u8]| start.starts_with(b"\x7fELF\x02") && start.ends_with(&[3, 0, 62, 0]);
    Ok(1 + command[1..].windows(20).position(is_image).context("the command embeds no image")?)
}

fn build() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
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
