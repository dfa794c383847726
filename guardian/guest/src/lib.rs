//! Builds the Guardian's guest, and runs programs in it under QEMU.

#![forbid(unsafe_code)]

mod archive;
mod linux;
mod machine;
mod monitor;
mod relay;
mod sources;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

pub use cloister_guardian_format::board::Provision;
use cloister_toolchain::{About, Cache, Key, tool};
pub use machine::Machine;

const COMPILER: &str = "aarch64-linux-gnu-gcc";
const INIT: &str = include_str!("init.c");

/// Debian's packages, each with a program or a file that shows it to be installed.
const PACKAGES: [(&str, &str); 12] = [
    ("bc", "bc"),
    ("bison", "bison"),
    ("flex", "flex"),
    ("gcc", "gcc"),
    ("gcc-aarch64-linux-gnu", COMPILER),
    ("libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/lib/libc.a"),
    ("linux-source-6.1", linux::TARBALL),
    ("make", "make"),
    ("patch", "patch"),
    ("qemu-system-arm", machine::QEMU),
    ("util-linux", "setpriv"),
    ("xz-utils", "xz"),
];

/// Why a program could not be run in the guest.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the Guardian's guest needs more than this machine has. Run:\n  {}", .0.join("\n  "))]
    Lacking(Vec<String>),
    #[error(transparent)]
    Tool(#[from] cloister_toolchain::Error),
    #[error("the program and the files of --rootfs take more than {} MiB; leave some out", archive::MAX_SIZE >> 20)]
    TooLarge,
    #[error("the guest ended before its program did. Its last words were:\n{0}")]
    Ended(String),
    #[error("cannot pass on what the program wrote: {0}")]
    Output(std::io::Error),
}

/// What to run.
pub struct Job {
    /// A file of this machine's.
    pub program: PathBuf,
    /// Those after its name.
    pub arguments: Vec<OsString>,
    /// Each is `NAME=VALUE`.
    pub variables: Vec<OsString>,
    /// A folder whose contents are copied to the guest's root.
    pub root: Option<PathBuf>,
}

/// The parts of the guest, which have been built.
pub struct Guest {
    /// The folder of the patched Linux, against which modules can be built.
    pub linux: PathBuf,
    monitor: PathBuf,
    init: PathBuf,
}

impl Guest {
    /// Builds what the cache lacks, and tells `progress` of each step of Linux's build.
    ///
    /// `CLOISTER_GUARDIAN_LINUX` names a built tree to use instead, and `CLOISTER_GUARDIAN_MONITOR` a built monitor.
    pub fn prepare(cache: &Cache, progress: &dyn Fn(&str)) -> Result<Self, Error> {
        let given = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let missing: Vec<_> = PACKAGES.iter().filter(|(_, sign)| tool::locate(sign).is_err()).map(|it| it.0).collect();
        let apt = (!missing.is_empty()).then(|| format!("apt install {}", missing.join(" ")));
        let monitor = match (given("CLOISTER_GUARDIAN_MONITOR").or_else(|| monitor::find(cache)), apt) {
            (Some(monitor), None) => monitor,
            (Some(_), Some(apt)) => return Err(Error::Lacking(vec![apt])),
            (None, apt) => match monitor::Compiler::find() {
                Some(compiler) if apt.is_none() => compiler.build(cache)?,
                compiler => {
                    let rustup = compiler.is_none().then(|| format!("rustup target add {}", monitor::TARGET));
                    return Err(Error::Lacking(apt.into_iter().chain(rustup).collect()));
                }
            },
        };
        let linux = given("CLOISTER_GUARDIAN_LINUX").map_or_else(|| linux::build(cache, progress), Ok)?;
        Ok(Self { linux, monitor, init: build_init(cache)? })
    }
}

fn build_init(cache: &Cache) -> Result<PathBuf, cloister_toolchain::Error> {
    let key = Key::new().with(INIT).with_program(COMPILER)?;
    let home = cache.entry("guardian-init", &key, "the guest's first program", |draft| {
        let source = draft.scratch.join("init.c");
        std::fs::write(&source, INIT).about(&source)?;
        let mut compiler = Command::new(COMPILER);
        tool::run(compiler.args(["-O2", "-static", "-s", "-o"]).arg(draft.out.join("init")).arg(source)).map(drop)
    })?;
    Ok(home.join("init"))
}
