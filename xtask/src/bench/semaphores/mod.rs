//! `cargo xtask bench --semaphores`: calls and servers, with glibc's semaphores and with the enclave's on the model.

mod servers;
mod site;

use anyhow::{Context, Result, ensure};

use super::Options;
use super::child::output;
use super::report::{self, column, median, spread, verdict};
use super::rounds::{Contender, measure};
use super::workbench::Workbench;
use servers::{SERVERS, Server};
use site::{Counts, Site, Way};

/// How long one measurement of a call lasts.
const MILLISECONDS: &str = "100";
/// The nanoseconds that a call may take by an entry, and without one.
const CALL_GOALS: [f64; 2] = [15_000.0, 1000.0];
/// The share of its own throughput that a server should keep.
const SERVER_GOAL: f64 = 0.98;

/// Each row's name, its operation in `bench/semaphores.c`, and whether the goals are for it.
const CALLS: [(&str, &str, bool); 5] = [
    ("sem_post or sem_wait, named", "named", true),
    ("sem_post or sem_wait, unnamed", "unnamed", true),
    ("semop", "semop", false),
    ("sem_open or sem_close", "open", false),
    ("waking another process", "wake", false),
];

/// One row's figures in each round and what the enclave counted meanwhile, for each of [`Way::ALL`].
struct Line {
    name: &'static str,
    has_goal: bool,
    figures: [Vec<f64>; 3],
    counts: [Counts; 3],
}

impl Line {
    /// Has `take` give one figure in each way in each round.
    fn measure(
        (name, has_goal): (&'static str, bool),
        sites: &[Site; 3],
        rounds: u16,
        mut take: impl FnMut(usize) -> Result<f64>,
    ) -> Result<Self> {
        let before = each(|way| sites[way].counts())?;
        let mut cells = measure(name, Way::ALL, rounds, |way| take(way as usize));
        let figures = each(|_| cells.remove(0).require(name))?;
        let counts = each(|way| Ok(sites[way].counts()?.since(before[way])))?;
        Ok(Self { name, has_goal, figures, counts })
    }

    /// Each round's figure over glibc's.
    fn shares(&self, way: usize) -> Vec<f64> {
        self.figures[way].iter().zip(&self.figures[0]).map(|(figure, glibc)| figure / glibc).collect()
    }

    fn switchless_share(&self) -> Option<String> {
        let Counts { entries, switchless, operations } = self.counts[2];
        (switchless + entries > 0.0 && operations > 0.0)
            .then(|| format!("{:.0}%", 100.0 * switchless / (switchless + entries)))
    }
}

fn each<T>(mut make: impl FnMut(usize) -> Result<T>) -> Result<[T; 3]> {
    Ok([make(0)?, make(1)?, make(2)?])
}

pub fn run(options: &Options) -> Result<()> {
    let names: Vec<_> = CALLS.iter().map(|call| call.0).chain(SERVERS.iter().map(|server| server.name)).collect();
    let wanted = options.select(&names, |name| name)?;
    let servers: Vec<_> = SERVERS.iter().filter(|server| wanted.contains(&&server.name)).collect();
    crate::packages::install(servers.iter().flat_map(|server| server.packages).copied())?;
    let workbench = Workbench::build("semaphores")?;
    let sites = each(|way| Site::new(&workbench, Way::ALL[way]))?;
    println!("{}; the enclave runs on the model", report::machine()?);

    let calls = CALLS.into_iter().filter(|(name, ..)| wanted.contains(&name));
    let calls = calls.map(|call| measure_call(call, &sites, options.rounds)).collect::<Result<Vec<_>>>()?;
    if !calls.is_empty() {
        println!("\n{}", call_table(&calls));
    }
    let servers =
        servers.into_iter().map(|server| measure_server(server, &sites, options.rounds)).collect::<Result<Vec<_>>>()?;
    if !servers.is_empty() {
        println!("\n{}", server_table(&servers));
    }
    Ok(())
}

fn measure_call((name, word, has_goal): (&'static str, &str, bool), sites: &[Site; 3], rounds: u16) -> Result<Line> {
    let line = Line::measure((name, has_goal), sites, rounds, |way| {
        let text = output(&mut sites[way].preloaded(&["./semaphores", word, MILLISECONDS]))?;
        text.trim().parse().with_context(|| format!("it printed {text:?} instead of a time"))
    })?;
    ensure!(line.counts[1..].iter().all(|counts| counts.operations > 0.0), "{name} did not reach the enclave");
    Ok(line)
}

fn measure_server(server: &Server, sites: &[Site; 3], rounds: u16) -> Result<Line> {
    // All three stay up, so that their rounds can be short and close together.
    let running = each(|way| server.start(&sites[way]).with_context(|| format!("cannot start {}", server.name)))?;
    Line::measure((server.name, true), sites, rounds.saturating_mul(server.rounds), |way| (running[way].load)())
}

fn call_table(lines: &[Line]) -> String {
    let mut columns = vec![column("", lines, |line| Some(line.name.into()))];
    for (index, way) in Way::ALL.iter().enumerate() {
        columns.push(column(way.name(), lines, |line| Some(report::nanoseconds(&line.figures[index]))));
        if let Some(goal) = index.checked_sub(1).map(|index| CALL_GOALS[index]) {
            let judge = |line: &Line| format!("{} µs, {}", goal / 1e3, verdict(median(&line.figures[index]) < goal));
            columns.push(column("Goal", lines, |line| line.has_goal.then(|| judge(line))));
        }
    }
    columns.push(column("Calls with no entry", lines, Line::switchless_share));
    report::join(&columns)
}

/// The median share, and the interval that holds the true one with about 95% confidence: a box plot's notch.
fn judge(shares: &[f64]) -> String {
    let share = median(shares);
    let doubt = 1.57 * 2.0 * spread(shares) * share / (shares.len() as f64).sqrt();
    let verdict = if (share - SERVER_GOAL).abs() < doubt { "unclear" } else { verdict(share >= SERVER_GOAL) };
    format!("{:.1}% ±{:.1}, {verdict}", share * 100.0, doubt * 100.0)
}

fn server_table(lines: &[Line]) -> String {
    let rate = |rates: &[f64]| format!("{:.0}/s ±{:.0}%", median(rates), spread(rates) * 100.0);
    let mut columns = vec![
        column("", lines, |line| Some(line.name.into())),
        column("glibc", lines, |line| Some(rate(&line.figures[0]))),
    ];
    for (index, way) in Way::ALL.iter().enumerate().skip(1) {
        columns.push(column(way.name(), lines, |line| Some(judge(&line.shares(index)))));
        columns.push(column("Operations", lines, |line| Some(line.counts[index].operations.to_string())));
    }
    columns.push(column("Calls with no entry", lines, Line::switchless_share));
    let notes = format!(
        "The goal is {}% of glibc's throughput. A server with no operations says nothing of the enclave's speed.",
        SERVER_GOAL * 100.0
    );
    format!("{}\n\n{notes}", report::join(&columns))
}

#[cfg(test)]
mod tests {
    use super::judge;

    #[test]
    fn a_goal_within_the_noise_is_neither_met_nor_missed() {
        assert_eq!(judge(&[0.99, 1.0, 1.0, 1.01]), "100.0% ±0.8, met");
        assert_eq!(judge(&[0.92, 1.0, 1.0, 1.08]), "100.0% ±6.3, unclear");
        assert_eq!(judge(&[0.9; 4]), "90.0% ±0.0, missed");
    }
}
