//! The Linux Test Project's system call tests, built for arm64 and installed in `CLOISTER_LTP_ARM64`.
//!
//! Each case's log is kept in `target/tmp/guardian-ltp`. The unprotected results are reused until they are removed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use cloister_tests::run::Run;
use cloister_tests::suite::Skip;
use memchr::memmem;

use crate::lab::{self, Lab};

/// Of the cases that pass unprotected, this many in a hundred must pass protected.
const GOAL: usize = 97;
/// How many cases share a boot, and how many guests run at once. Most cases spend their time asleep.
const BATCH: usize = 30;
const GUESTS: usize = 4;
/// `ltp.sh` gives a case two minutes, so after this the guest has hung.
const CASE_LIMIT: Duration = Duration::from_secs(200);
const KILLED: &str = "status 137\n";
const PASSED: &str = "status 0\n";

/// A line of `runtest/syscalls`.
#[derive(Clone, Copy)]
struct Case<'a> {
    name: &'a str,
    command: &'a str,
}

struct Suite {
    programs: PathBuf,
    /// The programs that no case names, which the cases themselves may run.
    helpers: Vec<String>,
    is_protected: bool,
}

pub fn test() -> Result<()> {
    let installed = env::var_os("CLOISTER_LTP_ARM64").ok_or(Skip("CLOISTER_LTP_ARM64 does not name a build of LTP"));
    let installed = PathBuf::from(installed?);
    let list = fs::read_to_string(installed.join("runtest/syscalls")).context("cannot read LTP's runtest/syscalls")?;
    let lines = list.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.split_once(char::is_whitespace));
    let mut cases: Vec<_> = lines.map(|(name, command)| Case { name, command: command.trim() }).collect();

    let programs = installed.join("testcases/bin");
    let named: BTreeSet<_> = cases.iter().flat_map(|case| case.command.split(' ')).collect();
    let files = fs::read_dir(&programs)?.filter_map(|file| file.ok()?.file_name().into_string().ok());
    let helpers = files.filter(|name| !named.contains(&**name)).collect();
    let mut suite = Suite { programs, helpers, is_protected: false };
    if let Ok(only) = env::var("CLOISTER_LTP_ONLY") {
        cases.retain(|case| only.split_whitespace().any(|name| name == case.name));
    }
    let total = cases.len();
    suite.run_all(&Vec::from_iter(cases.iter().copied().filter(|case| !suite.has_ended(case.name))))?;
    cases.retain(|case| suite.passed(case.name));
    ensure!(!cases.is_empty(), "no case passes unprotected");

    suite.is_protected = true;
    suite.run_all(&cases)?;
    let failed: Vec<_> = cases.iter().map(|case| case.name).filter(|name| !suite.passed(name)).collect();
    let passed = cases.len() - failed.len();
    println!("\nOf {total} cases, {} pass unprotected. Of those, {passed} pass protected.", cases.len());
    println!("These do not: {}", failed.join(" "));
    ensure!(100 * passed >= GOAL * cases.len(), "that is less than {GOAL}%");
    Ok(())
}

impl Suite {
    fn log(&self, name: &str) -> PathBuf {
        let mode = if self.is_protected { "protected" } else { "unprotected" };
        Path::new(lab::TEMPORARY).join("guardian-ltp").join(mode).join(name)
    }

    fn passed(&self, name: &str) -> bool {
        fs::read_to_string(self.log(name)).is_ok_and(|log| log.starts_with(PASSED))
    }

    /// Whether it has run, and ended by itself.
    fn has_ended(&self, name: &str) -> bool {
        fs::read_to_string(self.log(name)).is_ok_and(|log| log.starts_with("status ") && !log.starts_with(KILLED))
    }

    fn run_all(&self, cases: &[Case<'_>]) -> Result<()> {
        fs::create_dir_all(self.log(""))?;
        let batches = Mutex::new(cases.chunks(BATCH));
        let work = || {
            while let Some(mut rest) = batches.lock().ok().and_then(|mut batches| batches.next()) {
                while !rest.is_empty() {
                    rest = &rest[self.boot(rest)?..];
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            let guests = [(); GUESTS].map(|()| scope.spawn(work));
            guests.into_iter().try_for_each(|guest| guest.join().map_err(|_| anyhow!("a thread panicked"))?)
        })
    }

    /// Runs cases in one guest until one of them ends it, and gives how many it ran.
    fn boot(&self, cases: &[Case<'_>]) -> Result<usize> {
        let lab = Lab::new()?;
        lab.add_libraries()?;
        lab.add_shell()?;
        self.install(&lab, cases)?;
        lab.write("root/cases", String::from_iter(cases.iter().map(|it| format!("{} {}\n", it.name, it.command))))?;
        let mut guest = lab
            .boot(&format!("{} --unprotected --rootfs root", lab::TAKING_TURNS))?
            .arg(lab::source("ltp.sh"))
            .start()?;
        for (index, case) in cases.iter().enumerate() {
            guest.allow(CASE_LIMIT);
            let ending = guest.expect(&format!("\n@@ {} ", case.name)).and_then(|log| Ok((guest.expect("\n")?, log)));
            match ending {
                Ok((status, log)) => fs::write(self.log(case.name), format!("status {status}\n{log}"))?,
                Err(error) => return Ok(fs::write(self.log(case.name), format!("{error:#}")).map(|()| index + 1)?),
            }
        }
        Ok(cases.len())
    }

    /// Gives the guest the cases' programs, and the helpers that those mention.
    fn install(&self, lab: &Lab, cases: &[Case<'_>]) -> Result<()> {
        let mut wanted = BTreeSet::new();
        for word in cases.iter().flat_map(|case| case.command.split(' ')) {
            let Ok(bytes) = fs::read(self.programs.join(word)) else { continue };
            wanted.insert(word);
            wanted.extend(
                self.helpers.iter().map(String::as_str).filter(|it| memmem::find(&bytes, it.as_bytes()).is_some()),
            );
        }
        let folder = lab.path("root/ltp/testcases/bin");
        fs::create_dir_all(&folder)?;
        for (from, to) in wanted.into_iter().map(|name| (self.programs.join(name), folder.join(name))) {
            if self.is_protected && fs::read(&from).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF")) {
                lab.adapt(from, to)?;
            } else if from.is_file() {
                fs::copy(from, to)?;
            }
        }
        Ok(())
    }
}
