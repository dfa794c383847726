//! Has several systems take turns at the same work.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::rows::System;

/// A peer that has spent this long for each of a row's rounds, and has had [`FEWEST_ROUNDS`], sits out the rest.
const ALLOWANCE: Duration = Duration::from_millis(300);
const FEWEST_ROUNDS: usize = 3;

/// Something that takes turns.
pub trait Contender: Copy {
    fn name(self) -> &'static str;

    /// Whether it is another project's, and so may be slow or fail.
    fn is_peer(self) -> bool {
        false
    }
}

/// One row's measurements on one system.
pub struct Cell<S = System> {
    pub system: S,
    /// The figure of each round, or why there are none.
    pub figures: Result<Vec<f64>, String>,
}

impl<S: Contender> Cell<S> {
    /// Its figures, which the row called `name` cannot do without.
    pub fn require(self, name: &str) -> Result<Vec<f64>> {
        self.figures.map_err(|error| anyhow!("{name} failed on {}: {error}", self.system.name()))
    }
}

/// Has `take` give one figure for each system in each round.
pub fn measure<S: Contender>(
    name: &str,
    systems: impl IntoIterator<Item = S>,
    rounds: u16,
    mut take: impl FnMut(S) -> Result<f64>,
) -> Vec<Cell<S>> {
    eprintln!("Measuring {name}");
    let cell = |system| (Cell { system, figures: Ok(Vec::new()) }, Duration::ZERO);
    let mut cells: Vec<_> = systems.into_iter().map(cell).collect();
    let count = cells.len();
    for round in 0..usize::from(rounds) {
        // Each system goes first in its turn, so that none always follows the same other.
        for turn in 0..count {
            let (cell, spent) = &mut cells[(round + turn) % count];
            let Ok(figures) = &mut cell.figures else { continue };
            if cell.system.is_peer() && round >= FEWEST_ROUNDS && *spent > ALLOWANCE * rounds.into() {
                continue;
            }
            let start = Instant::now();
            match take(cell.system) {
                Ok(figure) => figures.push(figure),
                Err(error) => {
                    eprintln!("{name} failed on {}: {error:#}", cell.system.name());
                    cell.figures = Err(format!("{error:#}"));
                }
            }
            // The first round also starts servers and makes manifests.
            if round > 0 {
                *spent += start.elapsed();
            }
        }
    }
    cells.into_iter().map(|(cell, _)| cell).collect()
}

/// Times whole commands with `run`. Each must print what a first one did on Linux.
pub fn measure_program(
    name: &str,
    systems: impl IntoIterator<Item = System>,
    rounds: u16,
    run: impl Fn(System) -> Result<(Duration, Vec<u8>)>,
) -> Result<Vec<Cell>> {
    let (_, expected) = run(System::Linux).with_context(|| format!("{name} failed on Linux"))?;
    ensure!(!expected.is_empty(), "{name} printed nothing");
    Ok(measure(name, systems, rounds, |system| {
        let (elapsed, output) = run(system)?;
        ensure!(output == expected, "its output is not what it was on Linux");
        Ok(elapsed.as_secs_f64() * 1e9)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systems_take_turns_to_go_first_and_one_that_fails_drops_out() {
        let mut order = String::new();
        let cells = measure("row", [System::Linux, System::Cloister, System::Gramine], 3, |system| {
            order += &system.name()[..1];
            ensure!(system != System::Gramine, "no");
            Ok(order.len() as f64)
        });
        assert_eq!(order, "LCGCLLC");
        let figures: Vec<_> = cells.into_iter().map(|cell| cell.figures).collect();
        assert_eq!(figures, [Ok(vec![1.0, 5.0, 6.0]), Ok(vec![2.0, 4.0, 7.0]), Err("no".into())]);
    }
}
