//! Runs each program in `tests/programs` on Linux, and requires the same of it in every configuration of Cloister.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use cloister_tests::compile::{AS_DOMAIN, FLAGS, Linking, PROGRAMS, compile, differential_programs};
use cloister_tests::configuration::{Configuration, Folder, System, User};
use cloister_tests::domain::Toolchain;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip};

const TOOLCHAIN: Toolchain = Toolchain::new(env!("CARGO_TARGET_TMPDIR"));

fn main() -> Result<ExitCode> {
    let mut tests = Vec::new();
    for source in differential_programs()? {
        let name = source.strip_prefix(PROGRAMS)?.with_extension("").display().to_string();
        for (group, systems) in System::groups() {
            let source = source.clone();
            tests.push(suite::test(format!("{group}{name}"), move || compare(&source, systems)));
        }
        tests.push(suite::test(format!("domain/{name}"), move || compare_as_domain(&source)));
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
                "tmp" if is_model => {}
                "net" if is_model => requests.systems.push(System::Cloister(&[
                    "--platform",
                    "sgx-model",
                    "--confine",
                    "process",
                    "--net",
                ])),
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

    fn configurations(&self, user: User) -> impl Iterator<Item = Configuration> {
        let in_folder = move |&folder| self.systems.iter().map(move |&system| Configuration { system, user, folder });
        self.folders.iter().flat_map(in_folder).filter(|configuration| configuration.is_worth_running())
    }
}

/// The reason that a line of the source gives after `prefix`.
fn exclusion(source: &str, prefix: &str) -> Option<Skip> {
    source.lines().find_map(|line| line.strip_prefix(prefix)).map(|reason| Skip(reason.to_owned().leak()))
}

fn compare(source: &Path, systems: &[System]) -> Result<()> {
    let text = fs::read_to_string(source)?;
    if let Some(skip) = exclusion(&text, "// not in an enclave: ") {
        ensure!(!systems[0].uses_enclaves(), skip);
    }
    let requests = Requests::parse(&text, systems)?;
    let on_linux = |&(linking, user)| Ok((on_linux(source, linking, user)?, linking, user));
    for ((binary, reference), linking, user) in requests.variants.iter().map(on_linux).collect::<Result<Vec<_>>>()? {
        for configuration in requests.configurations(user) {
            run(&binary, configuration)
                .and_then(|outcome| passed(outcome)?.matches(&reference))
                .with_context(|| describe(&binary, linking, configuration))?;
        }
    }
    Ok(())
}

/// Compares a build by `cloister cc` with one for Linux that has the same C library.
fn compare_as_domain(source: &Path) -> Result<()> {
    let text = fs::read_to_string(source)?;
    if let Some(skip) = exclusion(&text, "// not as a domain: ") {
        bail!(skip);
    }
    let is_thorough = env::var_os("CLOISTER_TEST_THOROUGH_DOMAINS").is_some_and(|value| value == "1");
    let asked = if is_thorough { &text } else { "" };
    let platforms = System::groups().into_iter().map(|(_, systems)| Requests::parse(asked, &systems[..1]));
    let platforms = platforms.collect::<Result<Vec<_>>>()?;
    for &(linking, user) in &platforms[0].variants {
        let ((_, reference), built) = (on_linux(source, Linking::Musl, user)?, Scratch::new()?);
        // Another user may be unable to read the libraries in the cache.
        let is_static = user == User::Ordinary || matches!(linking, Linking::Static | Linking::StaticPie);
        let more = [AS_DOMAIN, "-I", PROGRAMS, "-lm"].into_iter().chain(is_static.then_some("-static"));
        let binary = TOOLCHAIN.build(&built, source, &Vec::from_iter(FLAGS.into_iter().chain(more)))?;
        for configuration in platforms.iter().flat_map(|requests| requests.configurations(user)) {
            run(&binary, configuration).and_then(|outcome| passed(outcome)?.matches(&reference)).with_context(
                || format!("as a {} domain\n{configuration}", if is_static { "static" } else { "dynamic" }),
            )?;
        }
    }
    Ok(())
}

/// Compiles a program, and gives the binary and what it does on Linux.
fn on_linux(source: &Path, linking: Linking, user: User) -> Result<(PathBuf, Outcome)> {
    let binary = compile(source, linking, env!("CARGO_TARGET_TMPDIR"))?;
    let linux = Configuration { user, ..Configuration::on(System::Linux) };
    let outcome = run(&binary, linux).and_then(passed).with_context(|| describe(&binary, linking, linux))?;
    Ok((binary, outcome))
}

fn run(binary: &Path, configuration: Configuration) -> Result<Outcome> {
    let scratch = Scratch::new()?;
    let program = scratch.install(binary, "program")?;
    let mut command = match configuration.system {
        System::Linux => configuration.command(&scratch, program)?,
        _ => TOOLCHAIN.run_in(&scratch, configuration, &[], program)?,
    };
    command.run_within(configuration.system.time_limit())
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
