//! Turns measurements into a table or JSON.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::rounds::{Cell, Contender};
use super::rows::System;

/// How many characters of a failure are shown beside a table.
const REASON: usize = 200;

/// One row's measurements.
pub struct Line {
    pub name: &'static str,
    /// A system, and the most that its ratio should be.
    pub goal: Option<(System, f64)>,
    pub cells: Vec<Cell>,
}

impl Cell {
    /// What `show` makes of its figures, if it has any.
    pub fn text(&self, show: impl Fn(&[f64]) -> String) -> String {
        self.figures.as_deref().map_or(if self.system.is_peer() { "cannot run" } else { "failed" }.into(), show)
    }
}

impl Line {
    pub fn cell(&self, system: System) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.system == system)
    }

    /// Compares two systems in each round that both had. That cancels slow changes in the machine's load.
    pub fn paired(&self, system: System, other: System, compare: fn(f64, f64) -> f64) -> Option<Vec<f64>> {
        let figures = |system| self.cell(system)?.figures.as_ref().ok();
        Some(figures(system)?.iter().zip(figures(other)?).map(|(&one, &other)| compare(one, other)).collect())
    }

    pub fn ratios(&self, system: System, other: System) -> Option<Vec<f64>> {
        self.paired(system, other, |one, other| one / other)
    }

    /// The median of each round's time over the baseline's.
    pub fn ratio(&self, system: System) -> Option<f64> {
        Some(median(&self.ratios(system, system.baseline())?))
    }

    /// Cloister's time over Gramine's. No row should be above 1.
    fn over_gramine(&self) -> Option<f64> {
        Some(median(&self.ratios(System::Cloister, System::Gramine)?))
    }

    /// `None` if Gramine has no figure. A row that failed on Cloister is lost.
    fn is_lost_to_gramine(&self) -> Option<bool> {
        self.cell(System::Gramine)?.figures.is_ok().then(|| self.over_gramine().is_none_or(|ratio| ratio > 1.0))
    }

    /// An item of a Markdown list for each system that has no figures, with the end of the reason.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        self.cells.iter().filter_map(|cell| {
            let reason = cell.figures.as_ref().err()?.split_whitespace().collect::<Vec<_>>().join(" ");
            let start = reason.char_indices().rev().nth(REASON).map_or(0, |(start, _)| start);
            let dots = if start > 0 { "…" } else { "" };
            Some(format!("- {} did not run \"{}\": {dots}{}\n", cell.system.name(), self.name, &reason[start..]))
        })
    }

    /// `None` if there is no goal. A row that failed has missed it.
    fn meets_goal(&self) -> Option<bool> {
        self.goal.map(|(system, goal)| self.ratio(system).is_some_and(|ratio| ratio <= goal))
    }
}

/// The middle of one or more values.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// The median distance from the median, as a fraction of it.
pub fn spread(values: &[f64]) -> f64 {
    let middle = median(values);
    let distance = median(&values.iter().map(|value| (value - middle).abs()).collect::<Vec<_>>());
    if distance == 0.0 { 0.0 } else { distance / middle }
}

/// The processor and the version of Linux.
pub fn machine() -> Result<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or("An unknown processor", |(_, model)| model);
    let (count, system) = (std::thread::available_parallelism()?, rustix::system::uname());
    Ok(format!("{model}, {count} processors, Linux {}", system.release().to_string_lossy()))
}

pub fn json(machine: &str, lines: &[Line]) -> Value {
    let row = |line: &Line| {
        let cell = |cell: &Cell| match &cell.figures {
            Ok(times) => {
                let ratio = line.ratio(cell.system);
                json!({ "median_ns": median(times), "spread": spread(times), "ratio": ratio, "rounds_ns": times })
            }
            Err(error) => json!({ "error": error }),
        };
        let systems: Map<_, _> = line.cells.iter().map(|each| (each.system.name().to_owned(), cell(each))).collect();
        json!({
            "name": line.name, "goal": line.goal.map(|(_, goal)| goal), "met": line.meets_goal(), "systems": systems,
            "over_gramine": line.over_gramine(), "lost_to_gramine": line.is_lost_to_gramine(),
        })
    };
    json!({ "machine": machine, "rows": lines.iter().map(row).collect::<Vec<_>>() })
}

/// Those that have a cell in some line, in the tables' order.
fn systems(lines: &[Line]) -> impl Iterator<Item = System> {
    System::ALL.into_iter().filter(|&system| lines.iter().any(|line| line.cell(system).is_some()))
}

/// A Markdown table of all but the peers.
pub fn table(lines: &[Line]) -> String {
    let mut columns = vec![column("", lines, |line| Some(line.name.into()))];
    for system in systems(lines).filter(|system| !system.is_peer()) {
        columns.push(column(system.name(), lines, |line| line.cell(system).map(time)));
        if system != System::Linux {
            let (heading, digits) = match system.baseline() {
                System::Linux => ("Ratio", 2),
                System::Unconfined => ("Ratio to unconfined", 3),
                _ => ("Ratio to unsigned", 2),
            };
            columns.push(column(heading, lines, |line| line.ratio(system).map(|ratio| format!("{ratio:.digits$}"))));
        }
    }
    columns.push(column("Goal", lines, |line| Some(format!("{:?}, {}", line.goal?.1, verdict(line.meets_goal()?)))));
    join(&columns)
}

/// A Markdown table of the peers, if there are any.
pub fn peer_table(lines: &[Line]) -> Option<String> {
    let lines_with_peers = lines.iter().filter(|line| line.cells.iter().any(|cell| cell.system.is_peer()));
    let shown: Vec<_> = lines_with_peers.collect();
    let ratio = |system| move |line: &&Line| Some(format!("{:.2}", line.ratio(system)?));
    let names = column("", &shown, |line| Some(line.name.into()));
    let mut columns = vec![names, column("Cloister's ratio", &shown, ratio(System::Cloister))];
    for system in systems(lines).filter(|system| system.is_peer()) {
        columns.push(column(system.name(), &shown, |line| line.cell(system).map(time)));
        columns.push(column("Ratio", &shown, ratio(system)));
        if system == System::Gramine {
            columns.push(column("Cloister over it", &shown, |line| {
                let verdict = if line.is_lost_to_gramine()? { "lost" } else { "won" };
                Some(line.over_gramine().map_or(verdict.into(), |ratio| format!("{ratio:.2}, {verdict}")))
            }));
        }
    }
    (!shown.is_empty()).then(|| join(&columns))
}

/// The word for whether a goal was met.
pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "missed" }
}

/// Sets columns side by side.
pub fn join(columns: &[Vec<String>]) -> String {
    let text = |index: usize| columns.iter().map(|column| format!("| {} ", column[index])).collect::<String>() + "|";
    (0..columns[0].len()).map(text).collect::<Vec<_>>().join("\n")
}

/// A heading, a rule and a text for each line, all of one width.
pub fn column<L>(heading: &str, lines: &[L], text: impl Fn(&L) -> Option<String>) -> Vec<String> {
    let mut texts = vec![heading.to_owned()];
    texts.extend(lines.iter().map(|line| text(line).unwrap_or_default()));
    let width = texts.iter().map(|text| text.chars().count()).max().unwrap_or_default();
    texts.insert(1, "-".repeat(width));
    texts.iter().map(|text| format!("{text:<width$}")).collect()
}

fn time(cell: &Cell) -> String {
    cell.text(nanoseconds)
}

/// The median of some times, and their spread.
pub fn nanoseconds(times: &[f64]) -> String {
    format!("{} ±{:.0}%", duration(median(times)), spread(times) * 100.0)
}

/// Some nanoseconds, in the unit that suits them.
pub fn duration(time: f64) -> String {
    match time.abs() {
        ..1e3 => format!("{time:.0} ns"),
        ..1e6 => format!("{:.2} µs", time / 1e3),
        _ => format!("{:.2} ms", time / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(cloister: Result<Vec<f64>, String>) -> Line {
        let linux = Cell { system: System::Linux, figures: Ok(vec![100.0, 200.0, 400.0]) };
        Line {
            name: "call",
            goal: Some((System::Cloister, 1.0)),
            cells: vec![linux, Cell { system: System::Cloister, figures: cloister }],
        }
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn the_table_pairs_rounds_and_judges_goals() {
        let lines = [line(Ok(vec![50.0, 400.0, 200.0])), line(Ok(vec![1e3, 2e3, 4e3])), line(Err("no".into()))];
        let expected = "\
|      | Linux       | Cloister     | Ratio | Goal        |
| ---- | ----------- | ------------ | ----- | ----------- |
| call | 200 ns ±50% | 200 ns ±75%  | 0.50  | 1.0, met    |
| call | 200 ns ±50% | 2.00 µs ±50% | 10.00 | 1.0, missed |
| call | 200 ns ±50% | failed       |       | 1.0, missed |";
        assert_eq!(table(&lines), expected);
        assert_eq!(peer_table(&lines), None);
    }

    #[test]
    fn a_row_is_lost_to_gramine_only_if_gramine_ran_it() {
        let lines = [Ok(vec![25.0]), Ok(vec![200.0]), Err("no\n such call".into())].map(|figures| {
            let mut line = line(Ok(vec![50.0, 400.0, 200.0]));
            line.cells.push(Cell { system: System::Gramine, figures });
            line
        });
        let expected = "\
|      | Cloister's ratio | Gramine    | Ratio | Cloister over it |
| ---- | ---------------- | ---------- | ----- | ---------------- |
| call | 0.50             | 25 ns ±0%  | 0.25  | 2.00, lost       |
| call | 0.50             | 200 ns ±0% | 2.00  | 0.25, won        |
| call | 0.50             | cannot run |       |                  |";
        assert_eq!(peer_table(&lines).unwrap(), expected);
        assert_eq!(lines[2].failures().collect::<String>(), "- Gramine did not run \"call\": no such call\n");
        let rows = &json("", &lines)["rows"];
        assert_eq!([0, 1, 2].map(|row| rows[row]["lost_to_gramine"].as_bool()), [Some(true), Some(false), None]);
    }
}
