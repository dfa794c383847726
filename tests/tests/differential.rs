//! Runs each program in `tests/programs` on Linux, and requires the same of it in every configuration of Cloister.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cloister_tests::compile::{Linking, PROGRAMS, compile, differential_programs};
use cloister_tests::configuration::{Configuration, Folder, System, User};
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip};

fn main() -> Result<ExitCode> {
    let mut tests = Vec::new();
    for source in differential_programs()? {
        let name = source.strip_prefix(PROGRAMS)?.with_extension("").display().to_string();
        for (group, systems) in System::groups() {
            let source = source.clone();
            tests.push(suite::test(format!("{group}{name}"), move || compare(&source, systems)));
        }
    }
    Ok(suite::run(tests))
}

/// What a program asks for in its `// also:` line.
struct Requests {
    /// Each needs a run on Linux of its own to compare with.
    variants: Vec<(Linking, User)>,
    folders: Vec<Folder>,
    systems: Vec<System>,
}

impl Requests {
    fn parse(source: &str, systems: &[System]) -> Result<Self> {
        let mut requests = Self {
            variants: vec![(Linking::Pie, User::Current)],
            folders: vec![Folder::Host],
            systems: systems.into(),
        };
        let is_model = systems == [System::MODEL];
        for word in source.lines().filter_map(|line| line.strip_prefix("// also:")).flat_map(str::split_whitespace) {
            match word {
                "tmp" if is_model => requests.folders.extend([Folder::PrivateTmp, Folder::Volume]),
                "net" if is_model => requests.systems.push(System::Cloister(&["--platform", "sgx-model", "--net"])),
                "tmp" => {
                    requests.folders.extend([Folder::PrivateTmp, Folder::Volume]);
                    requests.systems.push(System::Brokered(&[]));
                }
                "layer" => requests.folders.push(Folder::Layer),
                "net" => requests.systems.extend([System::Cloister(&["--net"]), System::Brokered(&["--net"])]),
                "non-pie" => requests.variants.push((Linking::NonPie, User::Current)),
                "static" => requests.variants.push((Linking::Static, User::Current)),
                "static-pie" => requests.variants.push((Linking::StaticPie, User::Current)),
                "user" if User::unprivileged() == User::Current => {}
                "user" => requests.variants.push((Linking::Pie, User::Ordinary)),
                _ => bail!(
                    "unknown word {word:?} after \"also:\"; use tmp, layer, net, user, non-pie, static or static-pie"
                ),
            }
        }
        Ok(requests)
    }
}

fn compare(source: &Path, systems: &[System]) -> Result<()> {
    let text = fs::read_to_string(source)?;
    if let Some(reason) = text.lines().find_map(|line| line.strip_prefix("// not in an enclave: ")) {
        ensure!(!systems[0].uses_enclaves(), Skip(reason.to_owned().leak()));
    }
    let requests = Requests::parse(&text, systems)?;
    let mut references = Vec::new();
    for (linking, user) in requests.variants {
        let binary = compile(source, linking, env!("CARGO_TARGET_TMPDIR"))?;
        let linux = Configuration { user, ..Configuration::on(System::Linux) };
        let reference = run(&binary, linux).and_then(passed).with_context(|| describe(&binary, linking, linux))?;
        references.push((binary, linking, user, reference));
    }
    for (binary, linking, user, reference) in references {
        for &folder in &requests.folders {
            for &system in &requests.systems {
                let configuration = Configuration { system, user, folder };
                if !configuration.is_worth_running() {
                    continue;
                }
                run(&binary, configuration)
                    .and_then(|outcome| passed(outcome)?.matches(&reference))
                    .with_context(|| describe(&binary, linking, configuration))?;
            }
        }
    }
    Ok(())
}

fn run(binary: &Path, configuration: Configuration) -> Result<Outcome> {
    let scratch = Scratch::new()?;
    configuration.command(&scratch, scratch.install(binary, "program")?)?.run_within(configuration.system.time_limit())
}

/// Requires that every check passed, even one in a process whose status nobody saw.
fn passed(outcome: Outcome) -> Result<Outcome> {
    let is_failure = |line: &&str| line.starts_with("FAIL") || line.starts_with("  got");
    let failures: Vec<_> = outcome.stdout.lines().filter(is_failure).take(60).collect();
    ensure!(failures.is_empty(), "{}\n  {}\n{}", outcome.status, failures.join("\n  "), outcome.stderr);
    let outcome = outcome.success()?;
    ensure!(outcome.stdout.lines().any(|line| line.starts_with("ok ")), "the program checks nothing");
    Ok(outcome)
}

fn describe(binary: &Path, linking: Linking, configuration: Configuration) -> String {
    format!("{} ({linking:?})\n{configuration}", binary.display())
}
