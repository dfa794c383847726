//! `cargo xtask deb`: a Debian package of the command, with its man pages, completions and manual.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cloister_toolchain::tool;

use crate::{command, execute, licences, packages, product};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCS: &str = "usr/share/doc/cloister";
/// Each shell, and where Debian has it look for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/cloister"),
    ("fish", "usr/share/fish/vendor_completions.d/cloister.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_cloister"),
];
const CONTROL: &str = "\
Package: cloister
Architecture: amd64
Section: admin
Priority: optional
Maintainer: The Cloister authors
Suggests: fuse3, gcc, gdb, make
Description: runs unmodified Linux programs in a sandbox or in SGX enclaves
 Cloister gives an application a kernel of its own. It keeps the host safe
 from the program, and the program's files and data safe from the host.
";

/// Builds it, and gives its path.
pub fn build() -> Result<PathBuf> {
    packages::install([("binutils", "strip"), ("dpkg-dev", "dpkg-shlibdeps")])?;
    let (cloister, folder) = (product()?, tempfile::tempdir()?);
    // Whoever installs it must be able to read every file.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let (root, binary) = (folder.path().join("root"), folder.path().join("root/usr/bin/cloister"));
    execute(command("install -D --strip").arg(&cloister).arg(&binary))?;

    let pages = root.join("usr/share/man/man1");
    execute(Command::new(&binary).arg("man-pages").arg(&pages))?;
    execute(command("gzip -9 --no-name --recursive").arg(&pages))?;
    for (shell, path) in COMPLETIONS {
        write(&root.join(path), &tool::run(Command::new(&binary).args(["completions", shell]))?)?;
    }
    write(&root.join(DOCS).join("copyright"), &copyright()?)?;
    execute(command("cp --recursive --no-preserve=mode README.md SECURITY.md docs").arg(root.join(DOCS)))?;

    // This tool insists on being in a source package.
    write(&folder.path().join("debian/control"), "")?;
    let needs = tool::run(command("dpkg-shlibdeps -O").arg(&binary).current_dir(&folder))?;
    let needs = needs.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no libraries")?;
    write(&root.join("DEBIAN/control"), &format!("{CONTROL}Version: {VERSION}\nDepends: {needs}\n"))?;
    fs::set_permissions(&root, Permissions::from_mode(0o755))?;

    let package = std::path::absolute(format!("target/cloister_{VERSION}_amd64.deb"))?;
    fs::create_dir_all("target")?;
    tool::run(command("dpkg-deb --root-owner-group --build").arg(&root).arg(&package))?;
    Ok(package)
}

fn copyright() -> Result<String> {
    let crates: String =
        licences::of_crates()?.iter().map(|(name, licence)| format!("  {name}: {licence}\n")).collect();
    Ok(format!(
        "Cloister is under the Apache License 2.0: see /usr/share/common-licenses/Apache-2.0.\n\
         It carries the source of a patch to Linux, under the GPL, version 2: see /usr/share/common-licenses/GPL-2.\n\n\
         It is built with these crates:\n\n{crates}"
    ))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, text)?)
}
