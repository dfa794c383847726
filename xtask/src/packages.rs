//! The Debian packages that the checks need.

use std::env;

use anyhow::{Context, Result};

use crate::{command, execute};

/// A package, and a program or an absolute path that shows it to be installed.
pub type Package = (&'static str, &'static str);

/// What the tests build with and run.
pub const FOR_TESTS: &[Package] = &[
    ("autoconf", "autoconf"),
    ("binutils", "objdump"),
    ("cmake", "cmake"),
    ("dpkg-dev", "dpkg-shlibdeps"),
    ("fuse3", "fusermount3"),
    ("g++", "g++"),
    ("gcc", "gcc"),
    ("gdb", "gdb"),
    ("git", "git"),
    ("libc6-dev", "/usr/include/stdio.h"),
    ("make", "make"),
    ("musl-tools", "musl-gcc"),
    ("openssl", "openssl"),
    ("perl", "/usr/bin/perl"),
    ("python3", "/usr/bin/python3"),
    ("python3-jsonschema", "/usr/lib/python3/dist-packages/jsonschema"),
    ("qemu-system-x86", "qemu-system-x86_64"),
    ("runc", "/usr/sbin/runc"),
    ("skopeo", "skopeo"),
    ("sqlite3", "sqlite3"),
    ("strace", "strace"),
    ("xz-utils", "xz"),
];

/// Installs those of `packages` that are missing.
pub fn install(packages: impl IntoIterator<Item = Package>) -> Result<()> {
    let missing: Vec<_> = packages.into_iter().filter(|(_, sign)| !exists(sign)).map(|(name, _)| name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let missing = missing.join(" ");
    eprintln!("== Installing {missing}");
    let sudo = if rustix::process::geteuid().is_root() { "" } else { "sudo" };
    let apt = |action| execute(&mut command(&format!("{sudo} env DEBIAN_FRONTEND=noninteractive apt-get -q {action}")));
    apt("update".to_owned())
        .and_then(|()| apt(format!("install --yes --no-install-recommends {missing}")))
        .with_context(|| {
            format!("install these Debian packages, or your system's equivalents, and try again: {missing}")
        })
}

/// Whether a package's sign is there.
pub fn exists(sign: &str) -> bool {
    // Joining an absolute path gives that path.
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(sign).exists())
}
