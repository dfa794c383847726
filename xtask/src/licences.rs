//! The licences of the crates that Cloister is built from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cloister_toolchain::tool;
use serde_json::Value;
use spdx::{Expression, ParseMode};
use walkdir::WalkDir;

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

/// The text of each licence and notice that those crates carry, with the crates that carry it.
pub fn notices() -> Result<BTreeMap<String, Vec<String>>> {
    let line = "cargo metadata --locked --all-features --format-version 1 --filter-platform x86_64-unknown-linux-gnu";
    let metadata: Value = serde_json::from_str(&tool::run(&mut command(line))?)?;
    let (used, mut notices) = (BTreeMap::from_iter(of_crates()?), BTreeMap::<_, Vec<_>>::new());
    for package in metadata["packages"].as_array().context("Cargo listed no crates")? {
        let [name, version, manifest] =
            ["name", "version", "manifest_path"].map(|key| package[key].as_str().unwrap_or_default());
        let name = format!("{name} v{version}");
        let Some(licence) = used.get(&name) else { continue };
        for text in notices_in(&Path::new(manifest).with_file_name(""), licence)? {
            notices.entry(text.trim_end().into()).or_default().push(name.clone());
        }
    }
    Ok(notices)
}

/// A crate that carries none gets the comment that opens its source, and the usual text of each licence that it names.
fn notices_in(folder: &Path, licence: &str) -> Result<BTreeSet<String>> {
    let mut texts = BTreeSet::new();
    for file in WalkDir::new(folder) {
        let file = file?;
        let title = file.file_name().to_string_lossy().to_uppercase();
        let is_notice = ["COPYING", "COPYRIGHT", "LICEN", "NOTICE"].iter().any(|start| title.starts_with(start));
        if is_notice && file.file_type().is_file() && file.path().extension() != Some("rs".as_ref()) {
            texts.insert(String::from_utf8_lossy(&fs::read(file.path())?).into_owned());
        }
    }
    if texts.is_empty() {
        let source = fs::read_to_string(folder.join("src/lib.rs"))?;
        let heading: String = source.split_inclusive('\n').map_while(|line| line.strip_prefix("// ")).collect();
        let licence = Expression::parse_mode(licence, ParseMode::LAX)?;
        let named = licence.requirements().filter_map(|needed| needed.req.license.id());
        texts.extend(named.map(|id| format!("{heading}\n{}", id.text())));
    }
    Ok(texts)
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
