//! `cloister guardian adapt` and `run`, as a user meets them.

use std::fs;

use anyhow::{Result, ensure};
use cloister_tests::run::Run;
use cloister_tests::suite::Trial;
use memchr::memmem;

use crate::lab::{self, Lab};

const GREETING: &str = "A plain greeting";
const PAGE: usize = 4096;

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests!(once: [
        a_program_gets_its_arguments_variables_and_streams,
        each_way_of_linking_runs,
        only_the_libraries_that_were_adapted_load,
        an_adapted_file_hides_its_contents,
        an_altered_file_does_not_start,
        the_guardian_itself_refuses_an_altered_file,
        a_program_opens_only_for_its_guardian_and_its_signer,
        keys_may_come_from_openssl_and_from_windows,
        nothing_runs_unprotected_by_mistake,
        adapting_names_what_is_wrong_and_loses_nothing,
        a_machine_that_lacks_packages_is_told_which,
        the_sample_of_version_1_runs,
    ])
}

/// A lab that holds `hello`, linked in this way, and `adapted`.
fn with_hello(flags: &[&str]) -> Result<Lab> {
    let lab = Lab::new()?;
    lab.compile(&lab::source("hello.c"), "hello", flags)?;
    lab.adapt("hello", "adapted").map(|()| lab)
}

fn a_program_gets_its_arguments_variables_and_streams() -> Result<()> {
    let lab = with_hello(&[])?;
    fs::rename(lab.path("adapted"), lab.path("é, b"))?;
    let input = "0123456789\n".repeat(5000);
    let mut guest = lab.boot("--env WORD")?.env("WORD", "x=y z").args(["é, b", "7", "--key", "", "a 'b'\n"]).start()?;
    guest.send(&input)?;
    let expected = format!("{GREETING} [--key] [] [a 'b'\n] x=y z\n{input}");
    guest.finish()?.exits(7)?.prints(&expected)?.complains("to standard error\n")?;
    lab.boot("")?.args(["é, b", "abort"]).run()?.exits(128 + 6).map(drop)
}

fn each_way_of_linking_runs() -> Result<()> {
    for flag in ["-no-pie", "-static", "-static-pie"] {
        with_hello(&[flag])?.boot("adapted")?.run()?.success()?.prints(&format!("{GREETING} -\n"))?;
    }
    Ok(())
}

fn only_the_libraries_that_were_adapted_load() -> Result<()> {
    let lab = with_hello(&["-DLOADS"])?;
    lab.add_libraries()?;
    lab.write("root/plugins/plugin.c", "int plugin;")?;
    lab.compile("root/plugins/plugin.c".as_ref(), "root/plugins/libplugin.so", &["-shared"])?;
    let loads = |words: &str, state: &str| {
        let lines = format!("libabsent.so: not loaded\n/plugins/libplugin.so: {state}\nlibm.so.6: {state}\n");
        lab.boot(words)?.run()?.success()?.prints(&format!("{GREETING} -\n{lines}")).map(drop)
    };
    loads("--rootfs root --unprotected hello", "loaded")?;
    loads("--rootfs root adapted", "not loaded")?;
    lab.guardian("adapt hello -o adapted --library libm.so.6 --library root/plugins/libplugin.so")?.run()?.success()?;
    loads("adapted", "loaded")
}

fn an_adapted_file_hides_its_contents() -> Result<()> {
    let lab = with_hello(&["-static"])?;
    let shows = |name| anyhow::Ok(memmem::find(&fs::read(lab.path(name))?, GREETING.as_bytes()).is_some());
    ensure!(shows("hello")? && !shows("adapted")?);
    Ok(())
}

/// Writes a copy of `adapted` with one bit changed, at an offset that depends on its size.
fn alter(lab: &Lab, copy: &str, offset: impl Fn(usize) -> usize) -> Result<()> {
    let mut bytes = fs::read(lab.path("adapted"))?;
    let at = offset(bytes.len());
    bytes[at] ^= 1;
    // This gives it the mode.
    fs::copy(lab.path("adapted"), lab.path(copy))?;
    lab.write(copy, bytes)
}

fn an_altered_file_does_not_start() -> Result<()> {
    let lab = with_hello(&[])?;
    for offset in [|_| 24, |_| PAGE, |size| size / 2, |size| size - 200, |size| size - 1] {
        alter(&lab, "altered", offset)?;
        lab.guardian("run altered")?.run()?.exits(126)?.prints("")?.complains("it was altered")?;
    }
    lab.write("altered", &fs::read(lab.path("adapted"))?[..3 * PAGE])?;
    lab.guardian("run altered")?.run()?.exits(126)?.complains("damaged").map(drop)
}

/// A script's interpreter is started by the guest's Linux, with no check by the command.
fn the_guardian_itself_refuses_an_altered_file() -> Result<()> {
    let lab = with_hello(&[])?;
    lab.write("script", "#!/interpreter\n")?;
    let run = || lab.boot("--rootfs root --unprotected script")?.run();
    fs::copy(lab.path("adapted"), lab.path("root/interpreter"))?;
    run()?.success()?.prints(&format!("{GREETING} -\n"))?;
    alter(&lab, "root/interpreter", |size| size - 200)?;
    run()?.exits(126)?.prints("")?.complains("the Guardian did not start a program: it was altered")?;
    alter(&lab, "root/interpreter", |_| PAGE)?;
    run()?.exits(128 + 9)?.prints("")?.complains("the Guardian stopped a process: a page was altered").map(drop)
}

fn a_program_opens_only_for_its_guardian_and_its_signer() -> Result<()> {
    let lab = with_hello(&["-static"])?;
    for name in ["machine", "publisher"] {
        lab.cloister(&format!("key new --guardian {name}"))?.run()?.success()?;
    }
    lab.cloister("key new --guardian machine")?.run()?.exits(125)?.complains("a key replaces nothing")?;
    lab.guardian("adapt hello -o adapted --guardian machine.pub --key publisher")?.run()?.success()?;
    lab.boot("--key machine --signer publisher.pub adapted")?.run()?.success()?;
    lab.guardian("run --signer publisher.pub adapted")?.run()?.exits(126)?.complains("for another Guardian")?;
    lab.guardian("run --key machine adapted")?.run()?.exits(126)?.complains("signed with another key")?;
    lab.guardian("run --key machine.pub adapted")?
        .run()?
        .exits(125)?
        .complains("machine.pub is not a private")
        .map(drop)
}

fn keys_may_come_from_openssl_and_from_windows() -> Result<()> {
    let lab = with_hello(&["-static"])?;
    lab.command("openssl").args(["genpkey", "-algorithm", "ed25519", "-out", "key"]).run()?.success()?;
    let public = lab.command("openssl").args(["pkey", "-in", "key", "-pubout"]).run()?.success()?.stdout;
    lab.write("key.pub", format!("\u{feff}{}\r\n", public.replace('\n', "\r\n")))?;
    lab.guardian("adapt hello -o adapted --guardian key.pub")?.run()?.success()?;
    lab.boot("--key key adapted")?.run()?.success().map(drop)
}

fn nothing_runs_unprotected_by_mistake() -> Result<()> {
    let lab = with_hello(&["-static"])?;
    lab.guardian("run hello")?.run()?.exits(126)?.complains("give --unprotected")?;
    lab.guardian("run absent")?.run()?.exits(127)?.complains("absent: no such file")?;
    lab.boot("--unprotected --no-guardian hello")?.run()?.success()?;
    let outcome = lab.boot("--unprotected --no-guardian adapted")?.run()?;
    outcome.exits(126)?.prints("")?.complains("runs only under a Guardian").map(drop)
}

fn adapting_names_what_is_wrong_and_loses_nothing() -> Result<()> {
    let lab = with_hello(&[])?;
    let hello = fs::read(lab.path("hello"))?;
    lab.write("cut", &hello[..200])?;
    for (words, complaint) in [
        ("/bin/sh -o out", "/bin/sh: it is not an ELF program for arm64"),
        ("cut -o out", "cut: its headers are damaged"),
        ("adapted -o out", "it is adapted already"),
        ("absent -o out", "absent: No such file"),
        ("root -o out", "root: it is not a regular file"),
        ("hello -o hello", "it exists, and is not an adapted program"),
        ("hello -o absent/out", "absent/out: "),
        ("hello -o out --sysroot root", "cannot find /lib/ld-linux-aarch64.so.1, which hello needs, in root"),
        ("hello -o out --library libabsent.so", "cannot find libabsent.so"),
        ("hello -o out --key hello", "hello: it is larger than"),
    ] {
        lab.guardian(&format!("adapt {words}"))?.run()?.exits(125)?.complains(complaint)?;
    }
    ensure!(!lab.path("out").exists() && fs::read(lab.path("hello"))? == hello);
    Ok(())
}

fn a_machine_that_lacks_packages_is_told_which() -> Result<()> {
    let lab = with_hello(&["-static"])?;
    let mut run = lab.guardian("run adapted")?;
    run.env("PATH", lab.path("root")).env("CLOISTER_CACHE", lab.path("cache")).env_remove("CLOISTER_GUARDIAN_MONITOR");
    let outcome =
        run.run()?.exits(125)?.complains("Run:\ncloister:   apt install bc bison")?.complains("qemu-system-arm")?;
    outcome.complains("rustup target add aarch64-unknown-none-softfloat").map(drop)
}

fn the_sample_of_version_1_runs() -> Result<()> {
    let lab = Lab::new()?;
    let mut boot = lab.boot("--key key --signer key.pub version-1")?;
    boot.current_dir(lab::source("samples")).run()?.exits(42)?.prints("version 1\n").map(drop)
}
