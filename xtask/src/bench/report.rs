//! Turns measurements into a table or JSON.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::rows::System;

/// One row's measurements.
pub struct Line {
    pub name: &'static str,
    /// A system, and the most that its ratio should be.
    pub goal: Option<(System, f64)>,
    pub cells: Vec<Cell>,
}

/// One row's measurements on one system.
pub struct Cell {
    pub system: System,
    /// The nanoseconds in each round, or why there are none.
    pub times: Result<Vec<f64>, String>,
}

impl Line {
    fn cell(&self, system: System) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.system == system)
    }

    /// The median of each round's time over the baseline's. Pairing the rounds cancels slow changes in the machine's load.
    pub fn ratio(&self, system: System) -> Option<f64> {
        let times = |system| self.cell(system)?.times.as_ref().ok();
        let ratios: Vec<_> =
            times(system)?.iter().zip(times(system.baseline())?).map(|(time, baseline)| time / baseline).collect();
        Some(median(&ratios))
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
    median(&values.iter().map(|value| (value - middle).abs()).collect::<Vec<_>>()) / middle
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
        let cell = |cell: &Cell| match &cell.times {
            Ok(times) => {
                let ratio = line.ratio(cell.system);
                json!({ "median_ns": median(times), "spread": spread(times), "ratio": ratio, "rounds_ns": times })
            }
            Err(error) => json!({ "error": error }),
        };
        let systems: Map<_, _> = line.cells.iter().map(|each| (each.system.name().to_owned(), cell(each))).collect();
        json!({ "name": line.name, "goal": line.goal.map(|(_, goal)| goal), "met": line.meets_goal(), "systems": systems })
    };
    json!({ "machine": machine, "rows": lines.iter().map(row).collect::<Vec<_>>() })
}

/// A Markdown table.
pub fn table(lines: &[Line]) -> String {
    let mut columns = vec![column("", lines, |line| Some(line.name.into()))];
    for system in System::ALL.into_iter().filter(|&system| lines.iter().any(|line| line.cell(system).is_some())) {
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
    cell.times.as_deref().map_or("failed".into(), nanoseconds)
}

/// The median of some times, and their spread.
pub fn nanoseconds(times: &[f64]) -> String {
    let time = match median(times) {
        time @ ..1e3 => format!("{time:.0} ns"),
        time @ ..1e6 => format!("{:.2} µs", time / 1e3),
        time => format!("{:.2} ms", time / 1e6),
    };
    format!("{time} ±{:.0}%", spread(times) * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(cloister: Result<Vec<f64>, String>) -> Line {
        let linux = Cell { system: System::Linux, times: Ok(vec![100.0, 200.0, 400.0]) };
        Line {
            name: "call",
            goal: Some((System::Cloister, 1.0)),
            cells: vec![linux, Cell { system: System::Cloister, times: cloister }],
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
    }
}
