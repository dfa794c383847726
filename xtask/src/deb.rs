//! `cargo xtask deb`: a Debian package of the command, with its man pages, completions and manual.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cloister_toolchain::tool;

use crate::{WORKSPACE, build_release, command, execute, licences, packages};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCS: &str = "usr/share/doc/cloister";
const MANUAL: &str = "README.md CONTRIBUTING.md SECURITY.md LICENSE docs examples/private-model/serve.py";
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
    let package = std::path::absolute(format!("target/cloister_{VERSION}_amd64.deb"))?;
    fs::create_dir_all("target")?;
    pack(build_release()?.as_ref(), &package, "xz").map(|()| package)
}

fn pack(cloister: &Path, package: &Path, compression: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    // Whoever installs it must be able to read every file.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let (root, binary) = (folder.path().join("root"), folder.path().join("root/usr/bin/cloister"));
    execute(command("install -D --strip").arg(cloister).arg(&binary))?;

    let pages = root.join("usr/share/man/man1");
    execute(Command::new(&binary).arg("man-pages").arg(&pages))?;
    execute(command("gzip -9 --no-name --recursive").arg(&pages))?;
    for (shell, path) in COMPLETIONS {
        write(&root.join(path), &tool::run(Command::new(&binary).args(["completions", shell]))?)?;
    }
    write(&root.join(DOCS).join("copyright"), &copyright()?)?;
    let mut copy = command(&format!("cp --recursive --parents --no-preserve=mode {MANUAL}"));
    execute(copy.arg(root.join(DOCS)).current_dir(WORKSPACE))?;

    // This tool insists on being in a source package.
    write(&folder.path().join("debian/control"), "")?;
    let needs = tool::run(command("dpkg-shlibdeps -O").arg(&binary).current_dir(&folder))?;
    let needs = needs.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no libraries")?;
    write(&root.join("DEBIAN/control"), &format!("{CONTROL}Version: {VERSION}\nDepends: {needs}\n"))?;
    fs::set_permissions(&root, Permissions::from_mode(0o755))?;

    tool::run(command(&format!("dpkg-deb --root-owner-group -Z{compression} --build")).arg(&root).arg(package))?;
    Ok(())
}

fn copyright() -> Result<String> {
    let crates: String =
        licences::of_crates()?.iter().map(|(name, licence)| format!("  {name}: {licence}\n")).collect();
    let notice = |(text, crates): (String, Vec<String>)| format!("\n==== {}\n\n{text}\n", crates.join(", "));
    let notices: String = licences::notices()?.into_iter().map(notice).collect();
    Ok(format!(
        "Cloister is under the Apache License 2.0: see /usr/share/common-licenses/Apache-2.0.\n\
         It carries the source of a patch to Linux, under the GPL, version 2: see /usr/share/common-licenses/GPL-2.\n\n\
         It is built with Rust's standard library, under the Apache License 2.0, and with these crates:\n\n{crates}{notices}"
    ))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, text)?)
}

#[cfg(test)]
mod tests {
    use std::env;

    use super::*;

    #[test]
    fn the_package_has_a_command_that_runs_with_its_pages_and_completions() {
        // `cargo test --workspace` builds this one.
        let built = || env::current_exe().unwrap().with_file_name("../cloister");
        let (cloister, folder) =
            (env::var_os("CLOISTER_BIN").map_or_else(built, PathBuf::from), tempfile::tempdir().unwrap());
        pack(&cloister, &folder.path().join("deb"), "none").unwrap();
        let run = |line: &str| tool::run(command(&format!("timeout 120 {line}")).current_dir(&folder)).unwrap();

        assert!(run("dpkg-deb --field deb Depends").contains("libc6"));
        for entry in run("dpkg-deb --contents deb").lines() {
            assert!(["drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"].contains(&&entry[..10]), "{entry}");
            assert!(entry.contains(" root/root "), "{entry}");
        }
        run("dpkg-deb --extract deb .");
        assert_eq!(run("usr/bin/cloister run --platform direct echo installed"), "installed\n");
        assert!(run("zcat usr/share/man/man1/cloister-volume-put.1.gz").contains("Example"));
        assert!(COMPLETIONS.iter().all(|(_, path)| run(&format!("cat {path}")).contains("key-file")));
        assert!(run(&format!("cat {DOCS}/docs/volumes.md")).starts_with("# Volumes"));
        let copyright = run(&format!("cat {DOCS}/copyright"));
        assert!(copyright.contains("\n  rustix v") && copyright.contains("Permission is hereby granted"));
    }
}
