//! `cloister verify`, and that `cloister run` refuses what it refuses. The verifier's own tests cover each rule in
//! full.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::GUESTS;
use cloister_tests::configuration::System;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Trial;
use serde_json::{Value, json};

use crate::TOOLCHAIN;

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![
        once: [
            a_refusal_gives_the_address_the_instruction_and_the_rule,
            edited_binaries_are_refused_and_their_twins_are_not,
            all_of_a_page_of_code_is_judged,
            other_files_are_refused_by_name,
            damaged_files_get_a_verdict,
        ],
        on_each_platform: [a_binary_of_version_1_verifies_and_runs],
    ]
}

const HOOK: &str = "# The tests put other instructions here.";
/// Where the sample has its code, and the program header for that.
const CODE: usize = 0x1000;
const CODE_HEADER: usize = 64 + 56;

fn sample() -> PathBuf {
    Path::new(GUESTS).join("domains/sample-version-1")
}

/// Builds the sample's source with a text replaced. The toolchain has no part in it.
fn build(scratch: &Scratch, text: &str, replacement: &str) -> Result<PathBuf> {
    let source = fs::read_to_string(Path::new(GUESTS).join("domains/sample.s"))?;
    ensure!(source.contains(text), "the sample lacks {text:?}");
    fs::write(scratch.bin().join("edited.s"), source.replace(text, replacement))?;
    let script = "as edited.s -o edited.o && ld -z separate-code -z noexecstack edited.o -o edited";
    Command::new("sh").args(["-c", script]).current_dir(scratch.bin()).run()?.success()?;
    Ok(scratch.bin().join("edited"))
}

/// A copy of the sample with its bytes changed.
fn edit(scratch: &Scratch, change: impl FnOnce(&mut Vec<u8>)) -> Result<PathBuf> {
    let path = scratch.install(&sample(), "édited copy")?;
    let mut bytes = fs::read(&path)?;
    change(&mut bytes);
    fs::write(&path, bytes)?;
    Ok(path)
}

fn verify(scratch: &Scratch, options: &[&str], file: &Path) -> Result<Outcome> {
    TOOLCHAIN.tool(scratch, "verify")?.args(options).arg(file).run()
}

/// The rule that a file breaks, if any. The status must agree.
fn broken_rule(scratch: &Scratch, file: &Path) -> Result<Option<String>> {
    let outcome = verify(scratch, &["--json"], file)?;
    let report: Value = serde_json::from_str(&outcome.stdout).with_context(|| outcome.to_string())?;
    let rule = report["refusal"]["rule"].as_str().map(String::from);
    ensure!(report["verified"] == rule.is_none(), "{report}");
    outcome.exits(rule.is_some().into())?;
    Ok(rule)
}

fn run(scratch: &Scratch, system: System, file: &Path) -> Result<Outcome> {
    TOOLCHAIN.run(scratch, system, &["--domains-only"], file)?.run()
}

/// Neither command may take it.
fn is_refused(scratch: &Scratch, file: &Path, rule: &str) -> Result<()> {
    let broken = broken_rule(scratch, file)?;
    ensure!(broken.as_deref() == Some(rule), "expected {rule}, got {broken:?}");
    run(scratch, System::DEFAULT, file)?.exits(126)?.prints("")?;
    Ok(())
}

fn a_binary_of_version_1_verifies_and_runs(system: System) -> Result<()> {
    let scratch = Scratch::new()?;
    let file = scratch.install(&sample(), "sample")?;
    verify(&scratch, &[], &file)?
        .success()?
        .prints(&format!("{} is verified: 4096 bytes of code\n", file.display()))?;
    run(&scratch, system, &file)?.success()?.prints("hello from a domain\n")?;
    Ok(())
}

fn a_refusal_gives_the_address_the_instruction_and_the_rule() -> Result<()> {
    let scratch = Scratch::new()?;
    let file = build(&scratch, HOOK, "nop; wrgsbase %rax")?;
    let message =
        "at 0x401001, `wrgsbase %rax` (f3480faed8): this instruction is not allowed in a domain [not-allowed]";
    verify(&scratch, &[], &file)?.exits(1)?.prints("")?.complains(&format!("edited is refused: {message}\n"))?;
    let refusal = json!({
        "rule": "not-allowed", "message": message, "address": 0x401001, "file_offset": 0x1001, "bytes": "f3480faed8",
        "instruction": "wrgsbase %rax",
    });
    let report = json!({ "verified": false, "code_bytes": null, "refusal": refusal });
    verify(&scratch, &["--json"], &file)?.exits(1)?.prints(&format!("{report:#}\n"))?;
    Ok(())
}

fn edited_binaries_are_refused_and_their_twins_are_not() -> Result<()> {
    let scratch = Scratch::new()?;
    // The twins run, so they read only what is mapped, and use nothing that a processor may lack.
    let cases = [
        ("not-allowed", "mov $39,%eax; syscall", "mov $39,%eax; system_call"),
        ("not-allowed", "enclu", "lfence"),
        ("not-allowed", "wrfsbase %rax", "mov %fs:0,%rax"),
        ("not-allowed", "wrgsbase %rax", "mov %fs:8,%rax"),
        ("not-allowed", "mov %eax,%gs", "mov %eax,%ebx"),
        ("not-allowed", "wrpkru", "sahf"),
        ("not-allowed", "fxsave -512(%rsp); xrstor -512(%rsp)", "fxsave -512(%rsp); fxrstor -512(%rsp)"),
        ("not-allowed", "vpgatherdd %xmm0,%gs:(%esp,%xmm1),%xmm2", "movups %gs:(%esp),%xmm2"),
        ("not-allowed", "vpscatterdd %zmm2,%gs:-64(%esp,%zmm1){%k1}", "movups %xmm2,%gs:-64(%esp)"),
        ("unguarded-access", "mov %rsp,%rbx; mov (%rbx),%eax", "mov %rsp,%rbx; mov %gs:(%ebx),%eax"),
        ("unguarded-access", "mov %rsp,%rbx; mov %eax,-8(%rbx)", "mov %rsp,%rbx; mov %eax,%gs:-8(%ebx)"),
        ("unguarded-branch", "mov $print,%eax; call *%rax", "jmp 1f; call print; 1:"),
        ("branch-target", "jmp 1f+1; 1: mov $0x050f,%eax", "jmp 1f; 1: mov $0x050f,%eax"),
        ("branch-target", "jmp 1f; mov %esp,%esp; 1: add %fs:8,%rsp", "jmp 1f; 1: mov %esp,%esp; add %fs:8,%rsp"),
        ("unguarded-stack", "mov %rsp,%rbx; mov %rbx,%rsp", "mov %rsp,%rbx; mov %ebx,%esp; add %fs:8,%rsp"),
        ("stack-drift", "sub $8,%rsp; jmp 1f; 1:", "sub $8,%rsp; push %rax; jmp 1f; 1:"),
    ];
    for (rule, bad, twin) in cases {
        is_refused(&scratch, &build(&scratch, HOOK, bad)?, rule).context(bad)?;
        let file = build(&scratch, HOOK, twin)?;
        ensure!(broken_rule(&scratch, &file)?.is_none(), "{twin} is refused");
        run(&scratch, System::DEFAULT, &file)?.success().context(twin)?.prints("hello from a domain\n")?;
    }
    Ok(())
}

fn all_of_a_page_of_code_is_judged() -> Result<()> {
    let scratch = Scratch::new()?;
    // The segment is said to end early, but the rest of its page is mapped with it.
    let shorten = |bytes: &mut Vec<u8>| [33, 41].into_iter().for_each(|size| bytes[CODE_HEADER + size] = 8);
    let file = edit(&scratch, shorten)?;
    ensure!(broken_rule(&scratch, &file)?.is_none());
    run(&scratch, System::DEFAULT, &file)?.success()?;
    let hide = |bytes: &mut Vec<u8>| {
        shorten(bytes);
        bytes[CODE + 0xfe0..][..2].copy_from_slice(&[0x0f, 0x05]);
    };
    is_refused(&scratch, &edit(&scratch, hide)?, "not-allowed")?;

    let make_writable = |bytes: &mut Vec<u8>| bytes[CODE_HEADER + 4] |= 2;
    is_refused(&scratch, &edit(&scratch, make_writable)?, "layout")?;
    let make_headers_executable = |bytes: &mut Vec<u8>| bytes[64 + 4] |= 1;
    is_refused(&scratch, &edit(&scratch, make_headers_executable)?, "prefixes")
}

fn other_files_are_refused_by_name() -> Result<()> {
    let scratch = Scratch::new()?;
    is_refused(&scratch, Path::new("/bin/true"), "ordinary")?;
    let newer = build(&scratch, ".long 1, 0", ".long 2, 0")?;
    is_refused(&scratch, &newer, "version")?;
    verify(&scratch, &[], &newer)?.complains("version 2")?;
    is_refused(&scratch, &edit(&scratch, |bytes| bytes.truncate(CODE + 100))?, "damaged")?;
    for name in ["edited.s", "edited.o"] {
        verify(&scratch, &[], &scratch.bin().join(name))?.exits(1)?.complains("not an x86-64 program")?;
    }

    Command::new("mkfifo").arg(scratch.work().join("pipe")).run()?.success()?;
    for name in ["missing", ".", "pipe"] {
        verify(&scratch, &["--json"], Path::new(name))?.exits(125)?.prints("")?.complains("cannot read")?;
    }
    Ok(())
}

fn damaged_files_get_a_verdict() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut rules = std::collections::BTreeSet::new();
    for _ in 0..400 {
        let file = edit(&scratch, |bytes| {
            for _ in 0..random.u8(1..4) {
                // The headers and the note come first.
                let (at, length) = (random.usize(..380), random.usize(1..=8));
                bytes[at..][..length].fill([0, 1, 0x80, 0xff, random.u8(..)][random.usize(..5)]);
            }
        })?;
        let rule = broken_rule(&scratch, &file)?;
        if let Some(rule) = rule.as_ref().filter(|_| random.u8(..4) == 0) {
            run(&scratch, System::DEFAULT, &file)?.exits(126).with_context(|| format!("the rule was {rule}"))?;
        }
        rules.insert(rule.unwrap_or("none".into()));
    }
    for rule in ["none", "not-a-program", "damaged", "version", "ordinary", "layout"] {
        ensure!(rules.contains(rule), "{rule} never came up among {rules:?}");
    }
    Ok(())
}
