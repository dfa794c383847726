//! Builds Debian's Linux with our patch.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use cloister_toolchain::{About, Cache, Error, tool};

use crate::COMPILER;
use crate::sources::{self, LINUX};

pub const TARBALL: &str = "/usr/src/linux-source-6.1.tar.xz";
pub const IMAGE: &str = "arch/arm64/boot/Image";
/// Where our files go, but for the two headers that Linux's own include.
const OURS: &str = "arch/arm64/kernel/guardian";
const HEADERS: &str = "arch/arm64/include/asm";
/// Half of the source, which this configuration does not use.
const UNUSED: [&str; 5] = ["*/drivers/gpu/drm/*.[ch]", "*/drivers/net/*/*.[ch]", "*/sound/*.[ch]", "*.rst", "*.dts*"];
/// What is kept: the image, and what building a module needs.
const KEPT: [&str; 8] =
    [IMAGE, ".config", "Makefile", "Module.symvers", "arch/arm64/Makefile", "arch/arm64/include", "include", "scripts"];

pub fn build(cache: &Cache, progress: &dyn Fn(&str)) -> Result<PathBuf, Error> {
    let key = sources::key(LINUX, include_str!("linux.rs")).with_program(COMPILER)?.with_program(TARBALL)?;
    cache.entry("guardian-linux", &key, "Linux for arm64, which takes some minutes", |draft| {
        // Linux's makefiles cannot work under a path that has a space or a colon.
        let is_plain = draft.scratch.to_str().is_some_and(|path| !path.contains([' ', ':']));
        let parent = if is_plain { draft.scratch.clone() } else { env::temp_dir() };
        let tree = tempfile::tempdir_in(&parent).about(&parent)?;
        progress("unpacking");
        unpack(tree.path())?;
        tool::run(make(tree.path()).arg(format!("KCONFIG_ALLCONFIG={OURS}/config")).arg("allnoconfig"))?;
        compile(tree.path(), progress)?;
        tool::run(Command::new("cp").current_dir(&tree).args(["-a", "--parents"]).args(KEPT).arg(&draft.out)).map(drop)
    })
}

fn unpack(tree: &Path) -> Result<(), Error> {
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--no-same-owner", "--strip-components=1", "--file", TARBALL]).current_dir(tree);
    tool::run(tar.args(UNUSED.map(|pattern| format!("--exclude={pattern}"))))?;
    for (path, contents) in LINUX {
        let name = path.rsplit('/').next().unwrap_or(path);
        sources::write(&tree.join(if name.starts_with("guardian") { HEADERS } else { OURS }).join(name), contents)?;
    }
    let mut patch = Command::new("patch");
    // It says what went wrong on its standard output.
    patch.args(["--batch", "--strip=1", "--input", &format!("{OURS}/hooks.patch")]).current_dir(tree);
    tool::run(patch.arg("--silent").stdout(std::io::stderr())).map(drop)
}

fn compile(tree: &Path, progress: &dyn Fn(&str)) -> Result<(), Error> {
    let (log, mut make) = (tree.join("errors"), make(tree));
    let jobs = thread::available_parallelism().map_or(1, NonZero::get);
    make.args([&format!("-j{jobs}"), "Image", "modules"]).stdin(Stdio::null()).stdout(Stdio::piped());
    let failed = |cause| Error::Start { program: "make".into(), cause };
    let mut child = make.stderr(File::create(&log).about(&log)?).spawn().map_err(failed)?;
    for line in child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines().map_while(Result::ok))
    {
        progress(line.trim());
    }
    match child.wait().map_err(failed)? {
        status if status.success() => Ok(()),
        status => Err(Error::Tool { program: "make".into(), status, said: fs::read_to_string(&log).about(&log)? }),
    }
}

/// Linux's makefiles obey many variables, so they get only PATH.
fn make(tree: &Path) -> Command {
    let mut make = Command::new("make");
    make.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    make.args(["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"]).current_dir(tree);
    make
}
