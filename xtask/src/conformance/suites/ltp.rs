//! The Linux Test Project's system call tests. A job is a line of its `runtest/syscalls`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::conformance::job::Job;

pub fn jobs(installed: &Path) -> Result<Vec<Job>> {
    let list = installed.join("runtest/syscalls");
    let text = fs::read_to_string(&list)
        .with_context(|| format!("cannot read {}; --ltp names the folder that LTP is installed in", list.display()))?;
    let job = |(name, line)| {
        // The shell stays as the parent, because some cases must not lead their process group.
        let mut job = Job::new(name, ["sh", "-c", &format!("{line}; exit")], 120).reading(installed, "/suite");
        job.variables = vec![("LTPROOT", "/suite".into()), ("PATH", "/suite/testcases/bin:/usr/bin:/usr/sbin".into())];
        // Otherwise many cases insist on reading the options that Linux was compiled with.
        job.variables.push(("KCONFIG_SKIP_CHECK", "1".into()));
        job
    };
    Ok(entries(&text).map(job).collect())
}

/// Each case's name and shell command.
fn entries(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = list.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(char::is_whitespace)).map(|(name, command)| (name, command.trim_start()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_is_a_name_and_a_command() {
        let entries: Vec<_> = super::entries("#a comment\n\none one\r\ntwo\t two -i 5\n").collect();
        assert_eq!(entries, [("one", "one"), ("two", "two -i 5")]);
    }
}
