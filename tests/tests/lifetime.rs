//! How an application ends, and that it leaves nothing behind on the host.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile;
use cloister_tests::configuration::{Configuration, System, with_default_signals};
use cloister_tests::host::{Footprint, eventually, family};
use cloister_tests::run::{Run, Running};
use cloister_tests::scratch::Scratch;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

cloister_tests::suite![
    signals_reach_the_programs_handler,
    signals_end_a_program_that_has_no_handler,
    nothing_outlives_the_first_process,
    nothing_outlives_a_killed_command,
    the_loss_of_the_broker_ends_the_application,
    the_loss_of_any_process_of_the_carrier_ends_the_application,
    the_measure_of_leaks_sees_each_kind,
    ten_thousand_children_leak_nothing,
    two_hundred_process_enclaves_leak_nothing,
];

const CLOISTER: Configuration = Configuration::on(System::DEFAULT);
const MODEL: Configuration = Configuration::on(System::MODEL);

fn start_perl(configuration: Configuration, scratch: &Scratch, script: &str) -> Result<Running> {
    let mut command = configuration.command(scratch, "perl")?;
    let mut running = with_default_signals(command.args(["-e", &format!("$| = 1; {script}")])).start()?;
    running.expect("ready\n")?;
    Ok(running)
}

fn signals_reach_the_programs_handler() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let script = r#"$SIG{$_} = sub { print "@_\n"; exit 7 if "@_" eq "TERM" } for qw(INT HUP USR1 TERM);
                        print "ready\n"; select undef, undef, undef, 0.1 while 1"#;
        let mut running = start_perl(configuration, &scratch, script)?;
        for (signal, name) in
            [(Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1"), (Signal::TERM, "TERM")]
        {
            running.signal(signal)?;
            running.expect(name)?;
        }
        running.finish()?.exits(7)?.prints("ready\nINT\nHUP\nUSR1\nTERM\n").map(drop)
    })
}

fn signals_end_a_program_that_has_no_handler() -> Result<()> {
    for signal in [Signal::INT, Signal::TERM] {
        for activity in ["sleep", "1 while 1"] {
            let scratch = Scratch::new()?;
            let running = start_perl(CLOISTER, &scratch, &format!(r#"print "ready\n"; {activity}"#))?;
            running.signal(signal)?;
            running.finish()?.exits(128 + signal.as_raw()).context(activity)?;
        }
    }
    Ok(())
}

/// The host processes of a command that we started. Any that are left on drop are killed.
struct Processes(Vec<OwnedFd>);

impl Processes {
    fn of(root: Pid) -> Result<Self> {
        Ok(Self(family(root)?.into_iter().filter_map(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()).collect()))
    }

    fn have_ended(&self) -> Result<()> {
        let mut polled: Vec<_> = self.0.iter().map(|process| PollFd::new(process, PollFlags::IN)).collect();
        let left = self.0.len() - poll(&mut polled, Some(&Timespec::default()))?;
        ensure!(left == 0, "{left} of {} host processes are still running", self.0.len());
        Ok(())
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for process in &self.0 {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }
}

/// Starts a program with descendants that are hard to end. It exits when its input closes.
fn start_stubborn_family(configuration: Configuration, scratch: &Scratch) -> Result<(Running, Processes)> {
    let program = scratch.install(&compile::guest("workloads", env!("CARGO_TARGET_TMPDIR"))?, "workloads")?;
    let mut running = configuration.command(scratch, program)?.args(["--role", "stubborn_family"]).start()?;
    running.expect("ready\n")?;
    let processes = Processes::of(running.pid())?;
    ensure!(processes.0.len() >= 5, "found only {} host processes", processes.0.len());
    Ok((running, processes))
}

fn nothing_outlives_the_first_process() -> Result<()> {
    [CLOISTER, MODEL].into_iter().try_for_each(|configuration| {
        let scratch = Scratch::new()?;
        let (running, processes) = start_stubborn_family(configuration, &scratch)?;
        running.finish()?.success()?;
        processes.have_ended().context(configuration)
    })
}

fn nothing_outlives_a_killed_command() -> Result<()> {
    [CLOISTER, MODEL].into_iter().try_for_each(|configuration| {
        let scratch = Scratch::new()?;
        let (running, processes) = start_stubborn_family(configuration, &scratch)?;
        running.signal(Signal::KILL)?;
        eventually(|| processes.have_ended()).context(configuration)
    })
}

fn is_broker(process: &Pid) -> bool {
    std::fs::read(format!("/proc/{process}/comm")).is_ok_and(|name| name == b"cloister-broker\n")
}

fn the_loss_of_the_broker_ends_the_application() -> Result<()> {
    let scratch = Scratch::new()?;
    let running = start_perl(CLOISTER, &scratch, r#"utime 0, 0, "." or die; print "ready\n"; sleep"#)?;
    let broker = family(running.pid())?.into_iter().find(is_broker).context("no broker is running")?;
    rustix::process::kill_process(broker, Signal::KILL)?;
    running.finish()?.exits(125)?.complains("the broker's host process was lost").map(drop)
}

/// They are the keeper, the nursery, and for each of two enclaves its holder and its processor.
fn the_loss_of_any_process_of_the_carrier_ends_the_application() -> Result<()> {
    const COUNT: usize = 6;
    let script = r#"fork or print "ready\n"; select undef, undef, undef, 0.1 while 1"#;
    for victim in 0..COUNT {
        let scratch = Scratch::new()?;
        let running = start_perl(MODEL, &scratch, script)?;
        let processes = Processes::of(running.pid())?;
        let carriers: Vec<_> = family(running.pid())?.into_iter().skip(1).filter(|pid| !is_broker(pid)).collect();
        ensure!(carriers.len() == COUNT, "found {} processes", carriers.len());
        rustix::process::kill_process(carriers[victim], Signal::KILL)?;
        let outcome = running.finish()?.exits(125).with_context(|| format!("process {victim}"))?;
        let reasons = ["was killed by signal 9", "was ended from outside", "cannot enter the enclave"];
        ensure!(reasons.iter().any(|reason| outcome.stderr.contains(reason)), "no reason in {:?}", outcome.stderr);
        eventually(|| processes.have_ended())?;
    }
    Ok(())
}

/// Runs `rounds` of a workload after a few to warm it up, and passes `judge` the footprint before and after.
fn measure(
    configuration: Configuration,
    workload: &str,
    rounds: u32,
    judge: impl Fn(Footprint, Footprint) -> Result<()>,
) -> Result<()> {
    let scratch = Scratch::new()?;
    let program = scratch.install(&compile::guest("workloads", env!("CARGO_TARGET_TMPDIR"))?, "workloads")?;
    let mut running = configuration.command(&scratch, program)?.args(["--role", workload]).start()?;
    running.allow(Duration::from_secs(900));
    // Enough rounds to fill the caches and have libc patched, which happens once.
    running.send(&format!("{}\n", rounds / 5))?;
    running.expect("ready\n")?;
    let measure = if configuration == MODEL { Footprint::at_rest } else { Footprint::of };
    let before = measure(running.pid())?;
    running.send(&format!("{rounds}\n"))?;
    running.expect("ready\n")?;
    eventually(|| judge(before, Footprint::of(running.pid())?))?;
    running.finish()?.success().map(drop)
}

/// Which of threads, descriptors, mappings and memory have grown by more than a cache or an allocator explains.
fn growth(before: Footprint, after: Footprint) -> [bool; 4] {
    [
        after.threads > before.threads,
        after.descriptors > before.descriptors,
        after.mappings > before.mappings + 8,
        // Over 10,000 rounds, this is 52 bytes for each.
        after.memory > before.memory + 512,
    ]
}

fn the_measure_of_leaks_sees_each_kind() -> Result<()> {
    measure(Configuration::on(System::Linux), "leak", 200, |before, after| {
        ensure!(growth(before, after) == [true; 4], "missed a leak from {before:?} to {after:?}");
        Ok(())
    })
}

fn children_leak_nothing(configuration: Configuration, rounds: u32) -> Result<()> {
    measure(configuration, "fork_exec_wait", rounds, |before, after| {
        // An enclave's heap grows by up to 1 MiB at a time and keeps its peak, as it does the slots of its threads. Over
        // 200 rounds, a mapping or 18 KiB that each process left behind would still show.
        let (memory, mappings) = if configuration == MODEL { (3072, 16) } else { (0, 0) };
        // On `direct`, timing decides when the last of the four spare processes comes to be kept.
        let spares = if configuration == CLOISTER { after.threads.saturating_sub(before.threads).min(3) } else { 0 };
        let allowed = Footprint {
            threads: before.threads + spares,
            descriptors: before.descriptors + 40 * spares,
            mappings: before.mappings + mappings + 20 * spares,
            memory: before.memory + memory + 100 * spares as u64,
        };
        ensure!(growth(allowed, after) == [false; 4], "grew from {before:?} to {after:?}");
        Ok(())
    })
    .context(configuration)
}

fn ten_thousand_children_leak_nothing() -> Result<()> {
    [Configuration::on(System::Linux), CLOISTER].into_iter().try_for_each(|it| children_leak_nothing(it, 10_000))
}

fn two_hundred_process_enclaves_leak_nothing() -> Result<()> {
    children_leak_nothing(MODEL, 200)
}
