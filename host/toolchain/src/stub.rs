//! The ordinary program that a domain binary names as its interpreter, so that Linux can start it too.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache::{Cache, Key};
use crate::error::{About, Result};
use crate::tool;

const SOURCE: &str = include_str!("stub.c");
/// Nothing relocates it, and no library is there for it to call.
const FLAGS: [&str; 6] = ["-O1", "-ffreestanding", "-fno-stack-protector", "-fPIE", "-static-pie", "-nostdlib"];

/// The stub that has the command at the absolute path `cloister` run a program, with the libraries in `cache`.
pub fn path(cache: &Cache, cloister: &Path) -> Result<PathBuf> {
    let definitions = define("CLOISTER", cloister) + &define("LIBRARIES", &cache.libraries());
    let key = Key::new().with(SOURCE).with(FLAGS.concat()).with(&definitions);
    let entry = cache.entry("stub", &key, "the stub that starts domains from Linux", |draft| {
        let source = draft.scratch.join("stub.c");
        fs::write(&source, definitions + SOURCE).about(&source)?;
        tool::run(Command::new("gcc").args(FLAGS).arg(source).arg("-o").arg(draft.out.join("stub"))).map(drop)
    })?;
    Ok(entry.join("stub"))
}

/// A macro for a string, whatever bytes are in it.
fn define(name: &str, path: &Path) -> String {
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("#define {name} \"{escaped}\"\n")
}
