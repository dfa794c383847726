//! CPython's regression suite. A job is a module, and a case is a test method.

use std::collections::BTreeSet;

use anyhow::Result;
use roxmltree::{Document, Node};

use super::output_of;
use crate::command;
use crate::conformance::job::{Job, REPORT};
use crate::conformance::lists::Lists;

const REGRTEST: &str = "/usr/bin/python3 -m test";

pub fn jobs(lists: &Lists) -> Result<Vec<Job>> {
    let modules = output_of(command(REGRTEST).arg("--list-tests"))?;
    Ok(modules.lines().map(|module| job(module, lists.left_out_of(module))).collect())
}

pub fn job<'a>(module: &'a str, left_out: impl Iterator<Item = &'a str>) -> Job {
    // With no `--use`, it skips what needs a network, a display or a great deal of time or memory.
    let words = REGRTEST.split(' ').chain(["--verbose", "--junit-xml", REPORT, module]);
    Job::new(module, words.chain(left_out.flat_map(|case| ["--ignore", case])), 900)
}

/// Reads a JUnit report. A module that crashes or hangs writes none, and so all of its cases fail.
pub fn passes(report: &str) -> Vec<String> {
    // Tests print characters that XML forbids, and the report quotes them.
    let report = report.replace(|c: char| c.is_control() && c != '\n', " ").replace("&#", "#");
    let Ok(document) = Document::parse(&report) else { return Vec::new() };
    let is_fault = |node: Node| ["error", "failure", "skipped", "outcome"].contains(&node.tag_name().name());
    let (mut good, mut bad) = (BTreeSet::new(), BTreeSet::new());
    for case in document.descendants().filter(|node| node.has_tag_name("testcase")) {
        // A case whose subtest fails has no name. Some names run more than once, and must pass each time.
        let Some(name) = case.attribute("name") else { continue };
        if case.children().any(is_fault) { &mut bad } else { &mut good }.insert(name);
    }
    good.difference(&bad).map(|&name| name.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::passes;

    #[test]
    fn only_cases_that_always_pass_count() {
        let report = "<testsuites><testsuite>
            <testcase name='good'><system-out>\u{1b} &#55296;</system-out></testcase>
            <testcase name='expected'><output type='AssertionError'/></testcase>
            <testcase name='failed'><failure/></testcase> <testcase name='broke'><error/></testcase>
            <testcase name='skipped'><skipped>why</skipped></testcase> <testcase/>
            <testcase name='twice'/> <testcase name='twice'><failure/></testcase>
            </testsuite></testsuites>";
        assert_eq!(passes(report), ["expected", "good"]);
        assert!(passes(&report[..report.len() - 5]).is_empty());
    }
}
