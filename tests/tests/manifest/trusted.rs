//! Trusted files on a host that changes them. Unsigned, the same manifest grants them read-only, and the fault gets through.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile;
use cloister_tests::run::{Outcome, Run};

use crate::application::{Application, Form, SYSTEM};

const SIGBUS_STATUS: i32 = 128 + 7;
/// The length of `data`, which is too long to be checked whole when it is opened, or read ahead when it is mapped.
const LENGTH: usize = 300_000;

/// An application whose program is `tests/guests/reader.c`, with the flags that run it unsigned and signed.
struct Reader {
    application: Application,
    unsigned: &'static [&'static str],
    signed: &'static [&'static str],
}

impl Reader {
    fn new(data: &[u8], more_keys: &str) -> Result<Self> {
        let application = Application::with(&[])?;
        let program = application.0.install(&compile::guest("reader", env!("CARGO_TARGET_TMPDIR"))?, "reader")?;
        application.write("data", data)?;
        let keys =
            format!("program = {program:?}\nmore-arguments = true\nfiles.trusted = [{program:?}, 'data']\n{more_keys}");
        let (unsigned, signed) =
            (application.prepare(Form::Unsigned, &keys)?, application.prepare(Form::Signed, &keys)?);
        Ok(Self { application, unsigned, signed })
    }

    fn command(&self, flags: &[&str], mode: &str) -> Result<Command> {
        self.application.command(flags, &["--", mode, "data"])
    }

    /// Runs it, and changes the end of `data` once it is ready.
    fn run_while_changing(&self, flags: &[&str], mode: &str) -> Result<Outcome> {
        let path = self.application.path("data");
        overwrite(&path, LENGTH - 8, b"original")?;
        let mut running = self.command(flags, mode)?.start()?;
        running.expect("ready\n")?;
        overwrite(&path, LENGTH - 8, b"tampered")?;
        running.send("\n")?;
        running.finish()
    }
}

fn data(length: usize, end: &str) -> Vec<u8> {
    (".".repeat(length - end.len()) + end).into_bytes()
}

fn overwrite(path: &Path, offset: usize, bytes: &[u8]) -> Result<()> {
    Ok(File::options().write(true).open(path)?.write_all_at(bytes, offset as u64)?)
}

/// Requires one line that refuses `path` for this `reason`.
fn refuses(outcome: Outcome, path: &Path, reason: &str) -> Result<Outcome> {
    ensure!(outcome.stderr.matches("refused the trusted file").count() == 1, "{outcome}");
    outcome.complains(&format!("cloister: refused the trusted file {}: {reason}", path.display()))
}

pub fn a_file_that_is_not_the_signed_one_is_refused_by_name() -> Result<()> {
    let reader = Reader::new(&data(LENGTH, "original"), "")?;
    let path = reader.application.path("data");
    reader.command(reader.signed, "read")?.run()?.success()?.prints("original\n")?;
    let is_refused =
        |reason| refuses(reader.command(reader.signed, "read")?.run()?.exits(1)?.prints("read: EIO\n")?, &path, reason);
    for (length, reason) in
        [(LENGTH, "its contents are not"), (LENGTH - 1, "it has 299999 bytes"), (LENGTH + 1, "it has 300001 bytes")]
    {
        reader.application.write("other", data(length, "tampered"))?;
        fs::rename(reader.application.path("other"), &path)?;
        reader.command(reader.unsigned, "read")?.run()?.prints("tampered\n")?;
        is_refused(reason)?;
    }
    fs::remove_file(&path)?;
    is_refused("it is missing")?;
    for maker in [&["mkfifo"][..], &["ln", "-s", "/dev/zero"], &["mkdir"]] {
        Command::new(maker[0]).args(&maker[1..]).arg(&path).run()?.success()?;
        is_refused("the host has something other than a regular file").context(maker[0])?;
        Command::new("rm").arg("-d").arg(&path).run()?.success()?;
    }
    Ok(())
}

pub fn a_change_between_two_reads_or_after_mapping_is_caught() -> Result<()> {
    let reader = Reader::new(&data(LENGTH, "original"), "")?;
    for (mode, before, status, after) in
        [("read-twice", "original\nready\n", 1, "read: EIO\n"), ("map", "ready\n", SIGBUS_STATUS, "")]
    {
        reader.run_while_changing(reader.unsigned, mode)?.success()?.prints(&format!("{before}tampered\n"))?;
        let signed =
            reader.run_while_changing(reader.signed, mode)?.exits(status)?.prints(&format!("{before}{after}"))?;
        refuses(signed, &reader.application.path("data"), "its contents are not")?;
    }
    Ok(())
}

pub fn mappings_hold_under_threads_forks_and_scattered_touches() -> Result<()> {
    let numbered: Vec<u8> = (0..8_u64 << 20).step_by(8).flat_map(|offset| (offset + 1).to_le_bytes()).collect();
    let reader = Reader::new(&numbered, "")?;
    for mode in ["race", "scatter"] {
        reader.command(reader.signed, mode)?.run()?.success().context(mode)?;
    }
    Ok(())
}

pub fn a_mapping_of_patched_code_can_grow() -> Result<()> {
    let reader = Reader::new(b"", "")?;
    reader.command(&[reader.signed, &["--patch-at-once"]].concat(), "grow")?.run()?.success().map(drop)
}

pub fn a_changed_program_or_library_does_not_run() -> Result<()> {
    let application = Application::with(&[
        ("main.c", "int puts(const char *); char *word(void); int main() { puts(\"program\"); puts(word()); }"),
        ("word.c", "char *word(void) { return \"library\"; }"),
    ])?;
    let build = "gcc -shared -fPIC word.c -o libword.so && gcc main.c -L. -lword -Wl,-rpath,$PWD -o main";
    Command::new("sh").args(["-c", build]).current_dir(application.0.work()).run()?.success()?;
    let keys = format!("program = './main'\nfiles.trusted = [{SYSTEM}, 'main', 'libword.so']");
    let (unsigned, signed) = (application.prepare(Form::Unsigned, &keys)?, application.prepare(Form::Signed, &keys)?);
    application.command(signed, &[])?.run()?.success()?.prints("program\nlibrary\n")?;

    for (name, word, status) in [("libword.so", "library", 127), ("main", "program", 126)] {
        let path = application.path(name);
        let offset = fs::read(&path)?.windows(word.len()).position(|bytes| bytes == word.as_bytes());
        overwrite(&path, offset.context("the word is not there")?, b"changed")?;
        let plain = application.command(unsigned, &[])?.run()?.success()?;
        ensure!(plain.stdout.contains("changed") && !plain.stdout.contains(word), "{plain}");
        refuses(application.command(signed, &[])?.run()?.exits(status)?.prints("")?, &path, "its contents are not")?;
    }
    Ok(())
}

pub fn damage_to_the_signed_file_stops_a_running_application() -> Result<()> {
    let reader = Reader::new(&data(LENGTH, "original"), "")?;
    let mut running = reader.command(reader.signed, "map")?.start()?;
    running.expect("ready\n")?;
    let signed = reader.application.path("app.signed");
    fs::write(&signed, vec![0; fs::read(&signed)?.len()])?;
    running.send("\n")?;
    running.finish()?.exits(125)?.prints("ready\n")?.complains("the signed file was changed after it was signed")?;
    Ok(())
}
