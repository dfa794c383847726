//! What a system adds to the smallest program, to each further process, and to one that does nothing.

use std::io::Read;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::child::{self, LIMIT};
use super::family::Family;
use super::report::{self, Line, column, median, spread, verdict};
use super::rounds::{Cell, Contender};
use super::rows::System;
use super::workbench::Workbench;

/// How many further processes share out what they add.
const FURTHER: u32 = 20;
/// Time for the last steps of a start to finish.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Cost {
    Start,
    Memory,
    /// Of each process that `bench/idle.c` makes in this way.
    Further(&'static str),
    Idle,
}

pub struct Row {
    pub name: &'static str,
    cost: Cost,
    /// The most that Cloister should add to Linux's figure.
    goal: f64,
}

pub const ROWS: [Row; 5] = [
    Row { name: "footprint: time of /bin/true", cost: Cost::Start, goal: 3e6 },
    Row { name: "footprint: memory of one process", cost: Cost::Memory, goal: 8192.0 },
    Row { name: "footprint: each forked process", cost: Cost::Further("fork"), goal: 512.0 },
    Row { name: "footprint: each spawned process", cost: Cost::Further("spawn"), goal: 512.0 },
    Row { name: "footprint: an idle second", cost: Cost::Idle, goal: 0.0 },
];

impl Row {
    /// One figure, in nanoseconds or KiB.
    pub fn take(&self, workbench: &Workbench, system: System) -> Result<f64> {
        let memory = |way, count| while_idle(workbench, system, way, count, Family::kibibytes);
        match self.cost {
            Cost::Start => workbench.time_command(system, &["/bin/true"]),
            Cost::Memory => memory("fork", 0),
            Cost::Further(way) => Ok((memory(way, FURTHER)? - memory(way, 0)?) / f64::from(FURTHER)),
            Cost::Idle => while_idle(workbench, system, "fork", 2, |family| {
                let before = family.processor_time()?;
                sleep(Duration::from_secs(1));
                Ok(family.processor_time()?.saturating_sub(before).as_secs_f64() * 1e9)
            }),
        }
    }

    fn is_time(&self) -> bool {
        matches!(self.cost, Cost::Start | Cost::Idle)
    }

    fn text(&self, figure: f64) -> String {
        match figure {
            _ if self.is_time() => report::duration(figure),
            ..1024.0 => format!("{figure:.0} KiB"),
            _ => format!("{:.1} MiB", figure / 1024.0),
        }
    }
}

/// Has `look` at the host's processes while `bench/idle.c` and `count` children of its wait for input.
fn while_idle(
    workbench: &Workbench,
    system: System,
    way: &str,
    count: u32,
    look: impl Fn(&Family) -> Result<f64>,
) -> Result<f64> {
    let mut command = workbench.command(&[], system, &["./idle", way, &count.to_string()])?;
    let mut child = child::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut ready = child.stdout.take().context("it has no output")?;
    let figure = child::becomes_readable(&ready, LIMIT).and_then(|has_spoken| {
        ensure!(has_spoken && ready.read(&mut [0])? == 1, "it did not start");
        sleep(SETTLING);
        look(&Family::of(child.id())?)
    });
    drop(child.stdin.take());
    let status = child::finish(&mut child, LIMIT)?;
    ensure!(status.success(), "{status}");
    figure
}

/// A row and its figures.
pub struct Footprint(pub &'static Row, pub Line);

impl Footprint {
    /// The median of each round's figure less Linux's.
    fn added(&self, system: System) -> Option<f64> {
        Some(median(&self.1.paired(system, System::Linux, |figure, linux| figure - linux)?))
    }

    fn meets_goal(&self) -> bool {
        self.added(System::Cloister).is_some_and(|added| added <= self.0.goal)
    }

    pub fn json(&self) -> Value {
        let cell = |cell: &Cell| match &cell.figures {
            Ok(all) => {
                json!({ "median": median(all), "spread": spread(all), "added": self.added(cell.system), "rounds": all })
            }
            Err(error) => json!({ "error": error }),
        };
        let systems: Map<_, _> = self.1.cells.iter().map(|each| (each.system.name().to_owned(), cell(each))).collect();
        let (Row { name, goal, .. }, unit) = (self.0, if self.0.is_time() { "ns" } else { "KiB" });
        json!({ "name": name, "unit": unit, "goal": goal, "met": self.meets_goal(), "systems": systems })
    }
}

/// A Markdown table of Linux's figures, and what each of the other `systems` adds.
pub fn table(lines: &[Footprint], systems: &[System]) -> String {
    let mut columns = vec![column("", lines, |line| Some(line.0.name.into()))];
    for &system in systems {
        let heading = format!("{}{}", system.name(), if system == System::Linux { "" } else { " adds" });
        columns.push(column(&heading, lines, |line| {
            Some(line.1.cell(system)?.text(|all| match line.added(system) {
                Some(added) if system != System::Linux => line.0.text(added),
                _ => line.0.text(median(all)),
            }))
        }));
        if system == System::Cloister {
            let judge = |line: &Footprint| format!("{}, {}", line.0.text(line.0.goal), verdict(line.meets_goal()));
            columns.push(column("Goal", lines, |line| Some(judge(line))));
        }
    }
    report::join(&columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_goal_is_for_what_is_added_to_linux() {
        let systems = [System::Linux, System::Cloister];
        let line = |row: &'static Row, figures: [f64; 2]| {
            let cells = systems.into_iter().zip(figures).map(|(system, one)| Cell { system, figures: Ok(vec![one]) });
            Footprint(row, Line { name: row.name, goal: None, cells: cells.collect() })
        };
        let expected = "\
|                                | Linux   | Cloister adds | Goal         |
| ------------------------------ | ------- | ------------- | ------------ |
| footprint: each forked process | 100 KiB | 500 KiB       | 512 KiB, met |
| footprint: an idle second      | 0 ns    | 2.00 µs       | 0 ns, missed |";
        assert_eq!(table(&[line(&ROWS[2], [100.0, 600.0]), line(&ROWS[4], [0.0, 2e3])], &systems), expected);
    }
}
