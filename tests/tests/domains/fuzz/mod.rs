//! Mutates verified code, and runs whatever still verifies between canary domains. docs/verifier.md describes it.

mod mutate;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, Result, bail, ensure};
use cloister_tests::compile::GUESTS;
use cloister_tests::configuration::System;
use cloister_tests::host::family;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{Skip, Trial};
use cloister_verifier::{Rule, verify};
use rustix::process::Pid;

use crate::TOOLCHAIN;
use mutate::{Bundle, Candidate, Mutator};

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![once: [escapes_are_seen_when_a_rule_is_taken_away], on_each_platform: [nothing_gets_out]]
}

const HLT: u8 = 0xf4;
/// What follows each candidate: `mov (%rsp),%r15`, which shows where rsp is, and then traps.
const END: [u8; 4] = [0x4c, 0x8b, 0x3c, 0x24];
/// How many candidates one application runs.
const BATCH: usize = 10_000;

struct Fuzzer {
    scratch: Scratch,
    system: System,
    guest: PathBuf,
    seeds: Vec<Bundle>,
}

impl Fuzzer {
    fn new(system: System) -> Result<Self> {
        let scratch = Scratch::new()?;
        let guest = TOOLCHAIN.build_guest(&scratch, "fuzz.c", &["-static"])?;
        let object = scratch.path().join("seeds.o");
        Command::new("as").arg(Path::new(GUESTS).join("domains/seeds.s")).arg("-o").arg(&object).run()?.success()?;
        let seeds = bundles(&scratch, &object)?;
        verify(seeds.as_flattened()).context("a seed is refused")?;
        Ok(Self { scratch, system, guest, seeds })
    }

    /// Runs candidates. If they do not verify, traps are mapped in their stead, and replaced behind the kernel's back.
    fn run(&self, candidates: &[Candidate], seed: usize, do_verify: bool) -> Result<Outcome> {
        let ended = |it: &Candidate| it.concat().into_iter().chain(END).chain(iter::repeat_n(HLT, 32 - END.len()));
        let mut code: Vec<u8> = candidates.iter().flat_map(ended).collect();
        code.resize(code.len().next_multiple_of(4096), HLT);
        let mapped = if do_verify { code.clone() } else { vec![HLT; code.len()] };
        let file = self.scratch.bin().join("candidates");
        fs::write(&file, &mapped)?;

        let mut command = TOOLCHAIN.run(&self.scratch, self.system, &["--domains-only"], &self.guest)?;
        let mut running = command.arg(file).args([candidates.len(), seed].map(|number| number.to_string())).start()?;
        running.allow(self.system.time_limit());
        running.expect("ready\n")?;
        if !do_verify {
            replace_code(running.pid(), &mapped, &code)?;
        }
        running.send(&kernel_headers(running.pid())?.into_iter().collect::<Vec<_>>().join(" "))?;
        running.finish()
    }
}

fn bundles(scratch: &Scratch, file: &Path) -> Result<Vec<Bundle>> {
    let text = scratch.path().join("text");
    Command::new("objcopy").args(["-O", "binary", "-j", ".text"]).arg(file).arg(&text).run()?.success()?;
    Ok(fs::read(text)?.as_chunks().0.to_vec())
}

/// The addresses of the images' ELF headers in the host processes under `launcher`, which a guest could only guess.
fn kernel_headers(launcher: Pid) -> Result<BTreeSet<String>> {
    let mut headers = BTreeSet::new();
    for process in family(launcher)?.into_iter().skip(1) {
        let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap_or_default();
        let Ok(memory) = fs::File::open(format!("/proc/{process}/mem")) else { continue };
        let in_memory = maps.lines().filter(|line| line.contains("/memfd:"));
        for start in in_memory.filter_map(|line| u64::from_str_radix(line.split_once('-')?.0, 16).ok()) {
            let mut magic = [0; 4];
            if memory.read_exact_at(&mut magic, start).is_ok() && magic == *b"\x7fELF" {
                headers.insert(format!("{start:x}"));
            }
        }
    }
    ensure!(!headers.is_empty(), Skip("this machine does not let the test read its children's memory"));
    Ok(headers)
}

/// Does what a debugger could do to the test's own application. On `direct`, verified code is kept in a file in memory.
fn replace_code(launcher: Pid, old: &[u8], new: &[u8]) -> Result<()> {
    let descriptors = family(launcher)?.into_iter().flat_map(|process| fs::read_dir(format!("/proc/{process}/fd")));
    for path in descriptors.flatten().flatten().map(|entry| entry.path()) {
        let is_in_memory = fs::read_link(&path).is_ok_and(|target| target.to_string_lossy().starts_with("/memfd:"));
        let is_as_long = fs::metadata(&path).is_ok_and(|file| file.len() == old.len() as u64);
        if is_in_memory && is_as_long && fs::read(&path)? == old {
            return Ok(fs::File::options().write(true).open(&path)?.write_all_at(new, 0)?);
        }
    }
    bail!("no file in memory holds the verified code")
}

fn nothing_gets_out(system: System) -> Result<()> {
    let usual = if system.uses_enclaves() { 500 } else { 20_000 };
    let wanted = env::var("CLOISTER_FUZZ_CANDIDATES").map_or(Ok(usual), |count| count.parse())?;
    let fuzzer = Fuzzer::new(system)?;
    let mut mutator = Mutator::new(&fuzzer.seeds, &bundles(&fuzzer.scratch, &fuzzer.guest)?);
    let (mut ran, mut wrecked, mut reached_end) = (0, 0, 0);
    let mut waiting = Vec::new();
    while ran < wanted {
        waiting.resize_with(BATCH.min(wanted - ran), || mutator.verified());
        let outcome = fuzzer.run(&waiting, ran, true)?;
        if let Some(escape) = outcome.stdout.lines().find(|line| line.starts_with("escape")) {
            let candidate = escape.split(' ').nth(2).and_then(|index| waiting.get(index.parse::<usize>().ok()?));
            bail!("after {ran} candidates: {escape}, by {candidate:02x?}");
        }
        let outcome = outcome.success().with_context(|| format!("after {ran} candidates"))?;
        let counts = outcome.stdout.rsplit_once("done ").and_then(|(_, counts)| counts.trim().split_once(' '));
        let (finished, ends) = counts.with_context(|| format!("no counts: {outcome}"))?;
        let finished: usize = finished.parse()?;
        // The runner stops early if a candidate wrecks it, which is its right.
        wrecked += usize::from(finished < waiting.len());
        ensure!(wrecked <= 5 + ran / 1000, "the runner keeps dying: {outcome}");
        waiting.drain(..waiting.len().min(finished + 1));
        (ran, reached_end) = (ran + finished, reached_end + ends.parse::<usize>()?);
    }
    println!(
        "\n{} mutants were judged; {ran} verified and ran 4 times each; {reached_end} runs reached their end; \
        {wrecked} more wrecked their own domain; none got out",
        mutator.tried,
    );
    ensure!(reached_end > ran / 4, "too few candidates came to their end");
    Ok(())
}

/// The same fuzzer, with mutants that break one rule in place of those that verify.
fn escapes_are_seen_when_a_rule_is_taken_away() -> Result<()> {
    use Rule::*;
    ensure!(!System::DEFAULT.uses_enclaves(), Skip("the test cannot change an enclave's code"));
    let fuzzer = Fuzzer::new(System::DEFAULT)?;
    let mut mutator = Mutator::new(&fuzzer.seeds, &fuzzer.seeds);
    let mut by_rule = BTreeMap::<_, Vec<_>>::new();
    for (candidate, rule) in iter::repeat_with(|| mutator.any()).take(500_000) {
        by_rule.entry(rule).or_default().push(candidate);
    }
    let mut all = BTreeSet::new();
    for rule in [UnguardedAccess, UnguardedString, BitOffset, UnguardedBranch, BranchTarget, UnguardedStack, StackDrift]
    {
        let candidates = by_rule.get(&Some(rule)).with_context(|| format!("no mutant breaks {}", rule.name()))?;
        let candidates = &candidates[..candidates.len().min(1000)];
        let outcome = fuzzer.run(candidates, 0, false)?;
        let escapes: Vec<_> =
            outcome.stdout.lines().filter_map(|line| line.strip_prefix("escape ")?.split(' ').next()).collect();
        let kinds: BTreeSet<_> = escapes.iter().map(|&kind| kind.to_owned()).collect();
        println!("without {}: {} mutants, {} escapes, {kinds:?}", rule.name(), candidates.len(), escapes.len());
        ensure!(!kinds.is_empty(), "no escape was seen without {}: {outcome}", rule.name());
        all.extend(kinds);
    }
    for kind in ["access", "jump", "read-canary", "read-kernel", "write-canary"] {
        ensure!(all.contains(kind), "no escape was of the kind {kind}");
    }
    Ok(())
}
