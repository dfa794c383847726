//! Starting domains, and what one can do to code and to another. The same source, as an ordinary program, is the control.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::guest;
use cloister_tests::configuration::System;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Trial;

use crate::TOOLCHAIN;

const ONLY: &[&str] = &["--domains-only"];

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![
        once: [
            two_thousand_run_at_once,
            init_writes_a_manifest_that_keeps_to_domains,
            with_the_flag_a_granted_proc_does_not_show_the_arena,
        ],
        on_each_platform: [
            programs_of_either_kind_start_each_other,
            with_the_flag_no_ordinary_program_starts,
            an_edited_binary_is_refused_by_address_and_rule,
            a_domain_cannot_make_or_change_code,
            code_is_read_again_after_a_change_that_leaves_the_times,
            with_the_flag_no_domain_takes_anothers_descriptor,
            equal_addresses_in_two_domains_are_unrelated,
            a_childs_mappings_end_before_it_is_waited_for,
            a_handler_sees_offsets_and_the_call_starts_again,
        ]
    ]
}

/// The guest in the working folder: as `./ordinary`, and as the domains `./static` and `./dynamic`.
struct Programs(Scratch, System);

impl Programs {
    fn new(system: System) -> Result<Self> {
        let scratch = Scratch::new()?;
        fs::copy(guest("domains/processes", env!("CARGO_TARGET_TMPDIR"))?, scratch.work().join("ordinary"))?;
        for (name, flags) in [("static", &["-static"][..]), ("dynamic", &[])] {
            fs::rename(TOOLCHAIN.build_guest(&scratch, "processes.c", flags)?, scratch.work().join(name))?;
        }
        Ok(Self(scratch, system))
    }

    fn command(&self, options: &[&str], line: &str) -> Result<Command> {
        let mut words = line.split(' ');
        let mut command = TOOLCHAIN.run(&self.0, self.1, options, words.next().unwrap_or_default())?;
        command.args(words);
        Ok(command)
    }

    fn run(&self, options: &[&str], line: &str) -> Result<Outcome> {
        self.command(options, line)?.run_within(self.1.time_limit())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.0.work().join(name);
        fs::write(&path, bytes)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }
}

fn programs_of_either_kind_start_each_other(system: System) -> Result<()> {
    let programs = Programs::new(system)?;
    for way in ["exec", "fork", "spawn"] {
        let rest = ["./ordinary", "./dynamic", "./static", "./dynamic", "./ordinary"].map(|it| format!(" {way} {it}"));
        let outcome = programs.run(&[], &format!("./static chain{}", rest.concat()))?;
        outcome.success()?.prints("domain\nordinary\ndomain\ndomain\ndomain\nordinary\n").context(way)?;
    }
    Ok(())
}

fn with_the_flag_no_ordinary_program_starts(system: System) -> Result<()> {
    const REFUSAL: &str = "it is not a domain binary, and this application runs only domains";
    let programs = Programs::new(system)?;
    programs.write("script", b"#!./ordinary chain\n")?;
    for first in ["./ordinary chain", "./script"] {
        ensure!(programs.run(&[], first)?.stdout.starts_with("ordinary\n"), "{first} did not start");
        programs.run(ONLY, first)?.exits(126)?.complains(REFUSAL)?.prints("")?;
    }
    for way in ["exec", "fork", "spawn"] {
        let line = format!("./static chain {way} ./dynamic {way} ./ordinary");
        programs.run(&[], &line)?.success()?.prints("domain\ndomain\nordinary\n")?;
        programs.run(ONLY, &line)?.exits(3)?.complains(REFUSAL)?.prints("domain\ndomain\n./ordinary: refused\n")?;
    }
    Ok(())
}

fn an_edited_binary_is_refused_by_address_and_rule(system: System) -> Result<()> {
    let programs = Programs::new(system)?;
    let mut bytes = fs::read(programs.0.work().join("static"))?;
    let word = |at: usize| Ok::<_, anyhow::Error>(usize::from_le_bytes(bytes[at..at + 8].try_into()?));
    // The header of the first segment that is loaded and executable, and in it the offset and the address.
    let mut headers = (word(32)?..).step_by(56).take(bytes[56].into());
    let code = headers.find(|&at| bytes[at..at + 5] == [1, 0, 0, 0, 5]).context("no code")?;
    let (offset, address) = (word(code + 8)?, word(code + 16)?);
    bytes[offset..offset + 32].copy_from_slice(&[&[0x0f, 0x05][..], &[0x90; 30]].concat());
    programs.write("edited", &bytes)?;
    let refusal = format!("edited: the instruction at {address:#x} (bytes 0f 05) is refused: this instruction is not");
    programs.run(&[], "./edited chain")?.exits(126)?.complains(&refusal)?.prints("")?;
    programs
        .run(&[], "./static chain exec ./edited")?
        .complains(&refusal)?
        .prints("domain\n./edited: refused\n")
        .map(drop)
}

fn a_domain_cannot_make_or_change_code(system: System) -> Result<()> {
    let programs = Programs::new(system)?;
    let control = programs.run(&[], "./ordinary make-code")?.success()?;
    ensure!(control.stdout.matches(": done\n").count() == 14, "{control}");
    let outcome = programs.run(ONLY, "./dynamic make-code")?.success()?;
    outcome.prints(&control.stdout.replace(": done", ": refused"))?.complains("cannot map /memfd:code").map(drop)
}

fn code_is_read_again_after_a_change_that_leaves_the_times(system: System) -> Result<()> {
    Programs::new(system)?.run(ONLY, "./static edit-code")?.success()?.prints("f4\n90\n").map(drop)
}

fn with_the_flag_no_domain_takes_anothers_descriptor(system: System) -> Result<()> {
    let programs = Programs::new(system)?;
    programs.run(&[], "./static reach-parent")?.prints("/proc/PID/fd: done\npidfd_getfd: done\nSEcret\n")?;
    programs
        .run(ONLY, "./static reach-parent")?
        .prints("/proc/PID/fd: refused\npidfd_getfd: refused\nsecret\n")
        .map(drop)
}

fn with_the_flag_a_granted_proc_does_not_show_the_arena() -> Result<()> {
    let programs = Programs::new(System::DEFAULT)?;
    let open = |more: &[&str], name: &str| {
        let mut command =
            programs.command(&[&["--ro", "/proc:/host"], more].concat(), &format!("./static open /host/{name}"))?;
        command.env_remove("CLOISTER_CONFINEMENT").run()
    };
    open(ONLY, "uptime")?.prints("open: done\n")?;
    for name in ["self/mem", "thread-self/mem", "self/environ"] {
        open(ONLY, name)?.prints("open: refused\n").context(name)?;
    }
    // Without the flag it gets through, unless this machine has only the broker's mode.
    let control = open(&[], "self/mem")?;
    let in_namespace =
        programs.command(&["--ro", "/proc:/host"], "./static chain")?.env("CLOISTER_CONFINEMENT", "namespace").run()?;
    control.prints(if in_namespace.status.success() { "open: done\n" } else { "open: refused\n" }).map(drop)
}

fn equal_addresses_in_two_domains_are_unrelated(system: System) -> Result<()> {
    Programs::new(system)?.run(ONLY, "./static share-addresses")?.success()?.prints("woken: 0\nlocking: 0\n").map(drop)
}

fn a_childs_mappings_end_before_it_is_waited_for(system: System) -> Result<()> {
    Programs::new(system)?.run(ONLY, "./static seal")?.success().map(drop)
}

fn a_handler_sees_offsets_and_the_call_starts_again(system: System) -> Result<()> {
    Programs::new(system)?.run(ONLY, "./dynamic restart")?.success()?.prints("offsets\n").map(drop)
}

fn two_thousand_run_at_once() -> Result<()> {
    let programs = Programs::new(System::DEFAULT)?;
    for line in ["./static gather 2000", "./dynamic gather 2000"] {
        programs.run(ONLY, line)?.success()?.prints("2000\n")?;
    }
    Ok(())
}

fn init_writes_a_manifest_that_keeps_to_domains() -> Result<()> {
    let programs = Programs::new(System::DEFAULT)?;
    let cloister = |subcommand, line: &str| TOOLCHAIN.tool(&programs.0, subcommand)?.args(line.split(' ')).run();
    cloister("init", "-o app.toml --domains-only -- ./dynamic chain spawn ./static")?.success()?;
    let manifest = fs::read_to_string(programs.0.work().join("app.toml"))?;
    ensure!(manifest.contains("domains-only = true"), "{manifest}");
    cloister("run", "--manifest app.toml")?.success()?.prints("domain\ndomain\n").map(drop)
}
