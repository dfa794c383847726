//! The licences of the crates that Cloister is built from.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use cloister_toolchain::tool;
use spdx::{Expression, ParseMode};

use crate::command;

/// Each lets us ship a binary under our own licence, with notices and nothing more.
const ALLOWED: [&str; 9] =
    ["0BSD", "Apache-2.0", "BlueOak-1.0.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Unicode-3.0", "Zlib"];

/// The name and version, and the licence, of each crate that any of the workspace's code needs, apart from its tests.
pub fn of_crates() -> Result<BTreeSet<(String, String)>> {
    let tree = "cargo tree --locked --workspace --all-features --edges normal,build --prefix none --format {p}|{l}";
    let tree = tool::run(&mut command(tree))?;
    // The workspace's own crates have their paths in brackets.
    let crates = tree.lines().filter_map(|line| line.split_once('|')).filter(|(name, _)| !name.contains("(/"));
    let own = |text: &str| text.replace(" (proc-macro)", "").replace(" (*)", "");
    Ok(crates.map(|(name, licence)| (own(name), own(licence))).collect())
}

pub fn check() -> Result<()> {
    let crates = of_crates()?;
    ensure!(!crates.is_empty(), "Cargo listed no crates");
    for (name, licence) in crates {
        let is_allowed = is_allowed(&licence).with_context(|| format!("{name} states no licence that can be read"))?;
        ensure!(is_allowed, "{name} is under {licence}; replace it, or weigh that licence and list it in xtask");
    }
    Ok(())
}

fn is_allowed(licence: &str) -> Result<bool> {
    let expression = Expression::parse_mode(licence, ParseMode::LAX)?;
    Ok(expression.evaluate(|needed| needed.license.id().is_some_and(|id| ALLOWED.contains(&id.name))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_choice_needs_one_allowed_licence_and_a_sum_needs_all() {
        let licences = ["MIT/Apache-2.0", "GPL-3.0-only OR MIT", "GPL-3.0-only AND MIT", "MPL-2.0", ""];
        let verdicts = licences.map(|licence| super::is_allowed(licence).ok());
        assert_eq!(verdicts, [Some(true), Some(true), Some(false), Some(false), None]);
    }
}
