//! The first use of the toolchain: where it gets sources, and what an interrupted build leaves.
//!
//! Each test has a cache of its own, and no source that could be built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cloister_tests::domain::BUILD_LIMIT;
use cloister_tests::host::eventually;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{Skip, Trial};

use crate::TOOLCHAIN;

const TARBALL: &str = "musl_1.0.orig.tar.gz";

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![once: [
        the_machines_repositories_are_followed,
        a_changed_download_is_refused,
        with_no_apt_the_error_names_the_other_way,
        a_folder_of_sources_must_hold_the_release,
        a_killed_build_leaves_no_entry_and_no_lock,
        only_a_link_that_needs_it_asks_for_gccs_source,
    ]]
}

/// A command that needs the C library.
fn first_use(scratch: &Scratch) -> Result<Command> {
    let mut command = TOOLCHAIN.tool(scratch, "cc")?;
    command.arg("--prepare").env("CLOISTER_CACHE", scratch.work().join("a caché")).env_remove("CLOISTER_SOURCES");
    Ok(command)
}

/// The cache's entries whose names start with `name`.
fn entries(scratch: &Scratch, name: &str) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(scratch.work().join("a caché"))?.flatten();
    Ok(all.filter(|entry| entry.file_name().to_string_lossy().starts_with(name)).map(|entry| entry.path()).collect())
}

/// Makes a repository that offers the release, and returns the settings of a machine that takes binaries from there.
fn repository(scratch: &Scratch) -> Result<PathBuf> {
    let script = format!(
        r#"set -e
        mkdir mirror musl-1.0 no-parts; tar czf mirror/{TARBALL} musl-1.0; cd mirror
        printf 'Package: musl\nBinary: musl\nVersion: 1.0-1\nDirectory: .\nChecksums-Sha256:\n %s %s %s\n' \
            "$(sha256sum < {TARBALL} | cut -c-64)" "$(wc -c < {TARBALL})" {TARBALL} > Sources
        cd ..; echo "deb [trusted=yes] copy:$PWD/mirror ./" > sources.list
        echo "Dir::Etc::sourcelist \"$PWD/sources.list\"; Dir::Etc::sourceparts \"$PWD/no-parts\";" > apt.conf
        echo "APT::Update::Post-Invoke {{ \"touch $PWD/hooked\"; }};" >> apt.conf"#
    );
    Command::new("sh").current_dir(scratch.work()).args(["-c", &script]).run()?.success()?;
    ensure!(Path::new("/usr/bin/apt-get").exists(), Skip("this machine has no apt"));
    Ok(scratch.work().join("apt.conf"))
}

fn the_machines_repositories_are_followed() -> Result<()> {
    let scratch = Scratch::new()?;
    let outcome = first_use(&scratch)?.env("APT_CONFIG", repository(&scratch)?).run()?;
    let outcome = outcome.complains("preparing the source of musl")?;
    let [entry] = &entries(&scratch, "source-musl")?[..] else { bail!("nothing was kept: {outcome}") };
    ensure!(fs::read(entry.join(TARBALL))? == fs::read(scratch.work().join("mirror").join(TARBALL))?);
    ensure!(!scratch.work().join("hooked").exists(), "the machine's hook ran");
    Ok(())
}

fn a_changed_download_is_refused() -> Result<()> {
    let scratch = Scratch::new()?;
    let settings = repository(&scratch)?;
    let tarball = scratch.work().join("mirror").join(TARBALL);
    fs::write(&tarball, fs::read(&tarball)?.into_iter().rev().collect::<Vec<_>>())?;
    let outcome = first_use(&scratch)?.env("APT_CONFIG", settings).run()?;
    outcome.complains("cannot download the source package musl")?.complains("CLOISTER_SOURCES")?;
    ensure!(entries(&scratch, "source-musl")?.is_empty());
    Ok(())
}

/// Makes a folder of programs for the PATH: the compiler, the assembler and the linker.
fn only_a_compiler(scratch: &Scratch) -> Result<PathBuf> {
    let script = r#"for name in gcc as ld; do ln -s "$(command -v $name)" .; done"#;
    Command::new("sh").current_dir(scratch.bin()).args(["-c", script]).run()?.success()?;
    Ok(scratch.bin())
}

fn with_no_apt_the_error_names_the_other_way() -> Result<()> {
    let scratch = Scratch::new()?;
    let outcome = first_use(&scratch)?.env("PATH", only_a_compiler(&scratch)?).run()?;
    outcome.exits(1)?.complains("cannot run apt-config")?.complains("set CLOISTER_SOURCES")?;
    Ok(())
}

fn a_folder_of_sources_must_hold_the_release() -> Result<()> {
    let scratch = Scratch::new()?;
    first_use(&scratch)?.env("CLOISTER_SOURCES", scratch.bin()).run()?.exits(1)?.complains("has neither musl-1.")?;
    Ok(())
}

fn a_killed_build_leaves_no_entry_and_no_lock() -> Result<()> {
    let scratch = Scratch::new()?;
    // tar waits for ever to read this.
    let tarball = scratch.bin().join(TARBALL);
    Command::new("mkfifo").arg(&tarball).run()?.success()?;
    let drafts = || Ok::<_, anyhow::Error>(fs::read_dir(scratch.work().join("a caché/drafts/libc"))?.count());
    let stuck = first_use(&scratch)?.env("CLOISTER_SOURCES", scratch.bin()).start()?;
    eventually(|| {
        ensure!(drafts()? == 1, "the build has not begun");
        Ok(())
    })?;
    drop(stuck);
    ensure!(drafts()? == 1 && entries(&scratch, "libc")?.is_empty());

    fs::remove_file(&tarball)?;
    fs::write(&tarball, "not a tarball")?;
    first_use(&scratch)?.env("CLOISTER_SOURCES", scratch.bin()).run()?.complains("tar failed")?;
    ensure!(drafts()? == 0 && entries(&scratch, "libc")?.is_empty());
    Ok(())
}

fn only_a_link_that_needs_it_asks_for_gccs_source() -> Result<()> {
    let scratch = Scratch::new()?;
    let libc = TOOLCHAIN.tool(&scratch, "cc")?.arg("-print-file-name=libc.so").run_within(BUILD_LIMIT)?.success()?;
    let entry = Path::new(libc.stdout.trim_end()).ancestors().nth(2).context("the C library has no entry")?;
    let cache = scratch.path().join("cache");
    fs::create_dir(&cache)?;
    Command::new("cp").arg("-a").arg(entry).arg(&cache).run()?.success()?;

    fs::write(scratch.work().join("a.c"), "volatile NUMBER a, b; int main(void) { return a / b; }")?;
    for kind in ["-pie", "-shared"] {
        let divide = |number: &str| {
            let mut compiler = TOOLCHAIN.tool(&scratch, "cc")?;
            compiler.env("CLOISTER_CACHE", &cache).env("CLOISTER_SOURCES", scratch.bin());
            compiler.args(["-fPIC", kind, "a.c", &format!("-DNUMBER={number}")]).run()
        };
        ensure!(divide("long")?.success()?.stderr.is_empty());
        divide("__int128")?.exits(1)?.complains("has neither gcc-")?;
    }
    Ok(())
}
