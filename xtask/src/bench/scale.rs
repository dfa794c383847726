//! `cargo xtask bench --scaling`: how the cost of `bench/scale.c` grows when it makes ten times as much.

use std::io::Read;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Map, Value, json};

use super::Options;
use super::family::Family;
use super::report::{self, column, median};
use super::rounds::Contender;
use super::rows::System;
use super::workbench::Workbench;

/// Something of which a program can have many.
struct Kind {
    name: &'static str,
    /// Its name in `bench/scale.c`.
    word: &'static str,
    folder: &'static str,
    /// The smaller of the two counts.
    count: u32,
    /// Enough for the smaller count's time to dwarf that of starting.
    cycles: u32,
}

const KINDS: [Kind; 8] = [
    Kind { name: "processes", word: "processes", folder: ".", count: 200, cycles: 1 },
    Kind { name: "members of one group", word: "group", folder: ".", count: 150, cycles: 1 },
    Kind { name: "readers of one pipe", word: "workers", folder: ".", count: 100, cycles: 1 },
    Kind { name: "threads", word: "threads", folder: ".", count: 500, cycles: 2 },
    Kind { name: "descriptors", word: "descriptors", folder: ".", count: 1500, cycles: 20 },
    Kind { name: "mappings", word: "mappings", folder: ".", count: 2500, cycles: 3 },
    Kind { name: "entries in /tmp", word: "entries", folder: "/tmp", count: 5000, cycles: 2 },
    Kind { name: "entries on the host", word: "entries", folder: ".", count: 2000, cycles: 1 },
];

const SYSTEMS: [System; 2] = [System::Linux, System::Cloister];
const GROWTH: u32 = 10;
/// Two runs of the same program differ by less memory than this.
const NOISE_KIB: f64 = 256.0;

/// What the runs with a count of 0, N and 10 N cost.
#[derive(Default)]
struct Series([Vec<f64>; 3]);

impl Series {
    /// The cost of N and of 10 N, beyond that of making none.
    fn net(&self) -> [f64; 2] {
        let [none, few, many] = self.0.each_ref().map(|rounds| median(rounds));
        [few - none, many - none]
    }

    /// Nothing, if the cost of N is too small to divide by.
    fn factor(&self, noise: f64) -> Option<f64> {
        let [few, many] = self.net();
        (few > noise).then(|| many / few)
    }

    fn text(&self, noise: f64, unit: &str, per_unit: f64) -> Option<String> {
        Some(format!("×{:.1} to {:.0} {unit}", self.factor(noise)?, self.net()[1] / per_unit))
    }
}

#[derive(Default)]
struct Costs {
    milliseconds: Series,
    kib: Series,
}

/// A kind, and its costs on each of [`SYSTEMS`].
type Line = (&'static Kind, [Costs; 2]);

pub fn run(options: &Options) -> Result<()> {
    let kinds = options.select(&KINDS, |kind| kind.name)?;
    let workbench = Workbench::build("scale")?;
    let lines = kinds.into_iter().map(|kind| measure(&workbench, kind, options.rounds)).collect::<Result<Vec<_>>>()?;
    let machine = report::machine()?;
    if options.json {
        println!("{:#}", json!({ "machine": machine, "rows": lines.iter().map(json).collect::<Vec<_>>() }));
    } else {
        println!("{machine}\n\n{}", table(&lines));
    }
    Ok(())
}

fn measure(workbench: &Workbench, kind: &'static Kind, rounds: u16) -> Result<Line> {
    eprintln!("Measuring {}", kind.name);
    let mut all: [Costs; 2] = Default::default();
    for _ in 0..rounds {
        for (system, costs) in SYSTEMS.into_iter().zip(&mut all) {
            for (size, count) in [0, kind.count, kind.count * GROWTH].into_iter().enumerate() {
                let (milliseconds, kib) = run_once(workbench, system, kind, count)
                    .with_context(|| format!("{count} {} failed on {}", kind.name, system.name()))?;
                costs.milliseconds.0[size].push(milliseconds);
                costs.kib.0[size].push(kib);
            }
        }
    }
    Ok((kind, all))
}

/// The processor time of all the run's processes, and their memory at its peak.
fn run_once(workbench: &Workbench, system: System, kind: &Kind, count: u32) -> Result<(f64, f64)> {
    let words = ["./scale", kind.word, &count.to_string(), &kind.cycles.to_string(), kind.folder];
    let before = time_of_children()?;
    // What `timeout` costs is taken off with the rest of the run that makes nothing.
    let mut command = workbench.command(&["/usr/bin/timeout", "120"], system, &words)?;
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start timeout")?;
    let peak = child.stdout.take().context("it has no output")?.read_exact(&mut [0]);
    let kib = Family::of(child.id()).and_then(|family| family.kibibytes());
    // This closes its input, which lets it go on.
    let status = child.wait()?;
    ensure!(status.success() && peak.is_ok(), "{status}");
    Ok((time_of_children()? - before, kib?))
}

/// In milliseconds, for all the descendants that have been waited for.
fn time_of_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let time = usage.user_time() + usage.system_time();
    Ok(time.tv_sec() as f64 * 1e3 + time.tv_usec() as f64 / 1e3)
}

fn json((kind, all): &Line) -> Value {
    let series = |series: &Series, noise| json!({ "costs": series.net(), "factor": series.factor(noise) });
    let costs = |costs: &Costs| json!({ "ms": series(&costs.milliseconds, 0.0), "kib": series(&costs.kib, NOISE_KIB) });
    let systems: Map<_, _> = SYSTEMS.iter().zip(all).map(|(system, all)| (system.name().into(), costs(all))).collect();
    json!({ "name": kind.name, "counts": [kind.count, kind.count * GROWTH], "systems": systems })
}

fn table(lines: &[Line]) -> String {
    let mut columns = vec![
        column("", lines, |(kind, _)| Some(kind.name.into())),
        column("Count", lines, |(kind, _)| Some(format!("×{GROWTH} to {}", kind.count * GROWTH))),
    ];
    for (index, system) in SYSTEMS.map(System::name).into_iter().enumerate() {
        columns.push(column(&format!("{system} time"), lines, |(_, all)| all[index].milliseconds.text(0.0, "ms", 1.0)));
        columns
            .push(column(&format!("{system} memory"), lines, |(_, all)| all[index].kib.text(NOISE_KIB, "MiB", 1024.0)));
    }
    report::join(&columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_factor_leaves_out_the_cost_of_starting_and_is_not_drawn_from_noise() {
        let series = Series([vec![100.0], vec![900.0, 102.0, 101.0], vec![300.0]]);
        assert_eq!(series.factor(1.0), Some(100.0));
        assert_eq!(series.factor(2.0), None);
    }
}
