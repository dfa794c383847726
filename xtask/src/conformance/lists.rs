//! A suite's lists in `tests/conformance`: the cases left out, and the known differences.

use std::fs;

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use serde::Deserialize;

use super::suites::Suite;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    #[serde(default)]
    left_out: Vec<Group>,
    #[serde(default)]
    differs: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    reason: String,
    /// Names or patterns, separated by white space.
    cases: String,
}

/// Both lists. Every entry was given a reason.
pub struct Lists {
    left_out: Vec<Pattern>,
    differs: Vec<Pattern>,
}

impl Lists {
    pub fn of(suite: Suite) -> Result<Self> {
        let path = format!("{}/../tests/conformance/{}.toml", env!("CARGO_MANIFEST_DIR"), suite.name());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Self::parse(&text).with_context(|| format!("{path} is not a valid list"))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let file: File = toml::from_str(text)?;
        Ok(Self { left_out: patterns(&file.left_out)?, differs: patterns(&file.differs)? })
    }

    pub fn leaves_out(&self, name: &str) -> bool {
        self.left_out.iter().any(|pattern| pattern.matches(name))
    }

    /// The cases that are left out of a job that runs, without the job's name.
    pub fn left_out_of(&self, job: &str) -> impl Iterator<Item = &str> {
        self.left_out.iter().filter_map(move |pattern| pattern.as_str().strip_prefix(job)?.strip_prefix('/'))
    }

    pub fn expects_difference(&self, case: &str) -> bool {
        self.differs.iter().any(|pattern| pattern.matches(case))
    }
}

fn patterns(groups: &[Group]) -> Result<Vec<Pattern>> {
    let mut patterns = Vec::new();
    for group in groups {
        ensure!(!group.reason.trim().is_empty(), "no reason is given for {}", group.cases.trim());
        for name in group.cases.split_whitespace() {
            patterns.push(Pattern::new(name).with_context(|| format!("{name} is not a pattern"))?);
        }
    }
    Ok(patterns)
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn the_committed_lists_are_valid() -> Result<()> {
        let mut compared = Suite::value_variants().iter().filter(|suite| suite.has_jobs());
        compared.try_for_each(|&suite| Lists::of(suite).map(drop))
    }

    #[test]
    fn patterns_match_whole_names() -> Result<()> {
        let lists = Lists::parse("[[left-out]]\nreason = 'Why.'\ncases = 'swap mount* time/set times/other'")?;
        assert!(lists.leaves_out("swap") && lists.leaves_out("mount/a"));
        assert!(!lists.leaves_out("swapon") && !lists.leaves_out("time") && !lists.expects_difference("swap"));
        assert_eq!(lists.left_out_of("time").collect::<Vec<_>>(), ["set"]);
        Ok(())
    }

    #[test]
    fn an_entry_needs_a_reason_and_a_known_list() {
        assert!(Lists::parse("[[differs]]\nreason = 'Why.'\ncases = 'a'").is_ok());
        assert!(Lists::parse("[[differs]]\nreason = ' '\ncases = 'a'").is_err());
        assert!(Lists::parse("[[differs]]\ncases = 'a'").is_err());
        assert!(Lists::parse("[[differ]]\nreason = 'Why.'\ncases = 'a'").is_err());
    }
}
