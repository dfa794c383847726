//! How domains get their libraries: by default, from a manifest, and when Linux starts them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::configuration::System;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{Skip, Trial};
use rustix::fs::{StatVfsMountFlags, statvfs};
use serde_json::{Value, json};

use crate::TOOLCHAIN;

const CACHE: &str = "CLOISTER_CACHE";
const HELLO: &str = "#include <stdio.h>\nint main(void) { return puts(\"hello\") < 0; }";

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![
        once: [
            a_dynamic_domain_with_no_cache_is_told_how_to_get_one,
            doctor_and_inspect_know_of_domains,
            linux_starts_a_domain_as_it_would_any_program,
            linux_starts_a_script_whose_interpreter_is_a_domain,
            linux_starts_no_domain_with_another_users_rights,
            a_dynamic_application_is_recorded_signed_and_run
        ],

    ]
}

fn a_dynamic_domain_with_no_cache_is_told_how_to_get_one() -> Result<()> {
    let scratch = Scratch::new()?;
    let dynamic = TOOLCHAIN.build_text(&scratch, "dynamic.c", HELLO, &[])?;
    let alone = TOOLCHAIN.build_text(&scratch, "static.c", HELLO, &["-static"])?;
    let run = || TOOLCHAIN.tool(&scratch, "run");
    let none = scratch.path().join("none");
    run()?.arg(&dynamic).run()?.success()?.prints("hello\n")?;
    run()?.arg(&alone).env(CACHE, &none).run()?.success()?.prints("hello\n")?;
    let advice = "build it with `cloister cc -print-file-name=libc.so`";
    run()?.arg(&dynamic).env(CACHE, &none).run()?.complains(advice)?.prints("")?;
    run()?.arg("--ro").arg(scratch.bin()).arg("env").arg(&dynamic).env(CACHE, &none).run()?.complains(advice)?;
    Ok(())
}

fn doctor_and_inspect_know_of_domains() -> Result<()> {
    let scratch = Scratch::new()?;
    let report =
        |command: &mut Command| Ok::<Value, anyhow::Error>(serde_json::from_str(&command.arg("--json").run()?.stdout)?);
    for (flags, needs_loader) in [(&[][..], true), (&["-static"], false)] {
        let program = TOOLCHAIN.build_text(&scratch, "hello.c", HELLO, flags)?;
        let found = report(TOOLCHAIN.tool(&scratch, "inspect")?.arg(program))?;
        ensure!(found["domain"] == json!({ "version": 1, "needs_loader": needs_loader }), "{found}");
    }
    let found = report(TOOLCHAIN.tool(&scratch, "inspect")?.arg("/bin/sh"))?;
    ensure!(found == json!({ "kind": "program", "domain": null }), "{found}");
    for (cache, is_built) in [(TOOLCHAIN.cache(), true), (scratch.work(), false)] {
        let found = report(TOOLCHAIN.tool(&scratch, "doctor")?.env(CACHE, cache))?;
        ensure!(found["features"]["domain_libraries"]["available"] == is_built, "{found}");
    }
    Ok(())
}

fn linux_starts_a_domain_as_it_would_any_program() -> Result<()> {
    let scratch = Scratch::new()?;
    let made = scratch.path().join("made");
    // Linux's loader would stop `cloister` on finding this.
    fs::write(scratch.work().join("libc.so.6"), "not a library")?;
    let start = |program: &std::path::Path| {
        let mut command = Command::new(program);
        command.arg0("its name").args(["--help", "", "--", "é b"]).current_dir(scratch.work()).env_clear();
        command.env("EMPTY", "").env("LD_LIBRARY_PATH", scratch.work()).env("MAKE", &made).env("STATUS", "3");
        let mut running = command.env("TOKEN", "a=b").start()?;
        running.send("input\n")?;
        running.finish()
    };
    let ordinary = cloister_tests::compile::guest("domains/surroundings", env!("CARGO_TARGET_TMPDIR"))?;
    let expected = start(&ordinary)?.exits(3)?;
    ensure!(expected.stdout.starts_with("[its name]\n") && expected.stdout.ends_with("TOKEN=a=b\ninput\n"));
    for flags in [&[][..], &["-static"]] {
        fs::remove_file(&made)?;
        start(&TOOLCHAIN.build_guest(&scratch, "surroundings.c", flags)?)?.matches(&expected)?;
        ensure!(made.exists(), "with {flags:?} it could not write outside its folder");
    }
    Ok(())
}

fn linux_starts_a_script_whose_interpreter_is_a_domain() -> Result<()> {
    let scratch = Scratch::new()?;
    let program = TOOLCHAIN.build_guest(&scratch, "surroundings.c", &[])?;
    fs::write(scratch.path().join("script"), format!("#!{} -x\n", program.display()))?;
    let script = scratch.install(&scratch.path().join("script"), "script")?;
    let expected = format!("[{}]\n[-x]\n[{}]\n[last]\n", program.display(), script.display());
    Command::new(script).arg("last").env_clear().run()?.success()?.prints(&expected).map(drop)
}

fn linux_starts_no_domain_with_another_users_rights() -> Result<()> {
    let scratch = Scratch::new()?;
    ensure!(rustix::process::geteuid().is_root(), Skip("only root can give a file away"));
    let is_ignored =
        statvfs(scratch.bin())?.f_flag.contains(StatVfsMountFlags::NOSUID) || rustix::thread::no_new_privs()?;
    ensure!(!is_ignored, Skip("Linux ignores the set-user-id bit here"));
    let program = TOOLCHAIN.build_text(&scratch, "hello.c", HELLO, &[])?;
    chown(&program, Some(65534), None)?;
    Command::new(&program).run()?.success()?.prints("hello\n")?;
    fs::set_permissions(&program, Permissions::from_mode(0o4755))?;
    Command::new(&program).run()?.exits(126)?.complains("set-id")?.prints("").map(drop)
}

fn a_dynamic_application_is_recorded_signed_and_run() -> Result<()> {
    let scratch = Scratch::new()?;
    TOOLCHAIN.build_text(
        &scratch,
        "libword.so.c",
        "const char *word(void) { return \"signed\"; }",
        &["-shared", "-fPIC"],
    )?;
    let main = "#include <stdio.h>\nconst char *word(void);\nint main(void) { return puts(word()) < 0; }";
    let search = format!("-L{}", scratch.bin().display());
    let program = TOOLCHAIN.build_text(&scratch, "main.c", main, &[&search, "-lword", "-Wl,-rpath,$ORIGIN"])?;
    // A cache of its own, to be damaged.
    let library = scratch.path().join("cache/1/lib/libc.so");
    fs::create_dir_all(library.with_file_name(""))?;
    fs::copy(TOOLCHAIN.cache().join("1/lib/libc.so"), &library)?;
    let cloister = |subcommand, words: &str| -> Result<Command> {
        let mut command = TOOLCHAIN.tool(&scratch, subcommand)?;
        command.args(words.split(' ')).env(CACHE, scratch.path().join("cache"));
        Ok(command)
    };

    cloister("init", "-o app.toml --domains-only")?.arg(program).run()?.success()?.prints("signed\n")?;
    let manifest = fs::read_to_string(scratch.work().join("app.toml"))?;
    ensure!(manifest.contains("libc.so:/cloister/1/lib/libc.so") && manifest.contains("domains-only"), "{manifest}");
    cloister("key", "new --signing key")?.run()?.success()?;
    cloister("sign", "app.toml --key key -o app.signed")?.run()?.success()?;
    let run = |platform| cloister("run", &format!("--manifest app.signed --signer key.pub --platform {platform}"));
    for platform in ["direct", "sgx-model"] {
        run(platform)?.run_within(System::MODEL.time_limit())?.success()?.prints("signed\n")?;
    }
    let mut damaged = fs::read(&library)?;
    damaged[9] ^= 1; // Padding in its header.
    fs::write(&library, damaged)?;
    run("direct")?.run()?.complains("libc.so")?.prints("").map(drop)
}
