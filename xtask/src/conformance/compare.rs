//! Compares what passed on Linux with what passed on Cloister.

use std::fmt;

use super::job::Passes;
use super::lists::Lists;

/// A suite's counts. Only the cases that pass on Linux take part.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub on_linux: usize,
    pub on_both: usize,
    pub left_out: usize,
    /// Jobs that ran out of time on Linux, whose cases may be missing from the counts.
    pub late_on_linux: usize,
    /// Differences that are not in the list.
    pub unlisted: Passes,
    /// Cases in the list of differences that passed.
    pub mended: Passes,
}

impl Tally {
    /// Counts one job's cases.
    pub fn add(&mut self, lists: &Lists, linux: &Passes, cloister: &Passes) {
        for case in linux.iter().filter(|case| !lists.leaves_out(case)) {
            let passed = cloister.contains(case);
            self.on_linux += 1;
            self.on_both += usize::from(passed);
            match (passed, lists.expects_difference(case)) {
                (true, true) => self.mended.insert(case.clone()),
                (false, false) => self.unlisted.insert(case.clone()),
                (true, false) | (false, true) => continue,
            };
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} pass on Linux, and {} of those on Cloister", self.on_linux, self.on_both)?;
        // Rounded down, so that 100% means all.
        if let Some(thousandths) = (self.on_both * 1000).checked_div(self.on_linux) {
            write!(out, " ({}.{}%)", thousandths / 10, thousandths % 10)?;
        }
        write!(out, "; {} left out", self.left_out)?;
        if self.late_on_linux > 0 {
            write!(out, "; {} jobs ran out of time on Linux", self.late_on_linux)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(names: &str) -> Passes {
        names.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn each_case_that_passes_on_linux_is_judged_against_the_lists() -> anyhow::Result<()> {
        let lists = "differs = [{ reason = 'Why.', cases = 'known mended' }]
                     left-out = [{ reason = 'Why.', cases = 'out' }]";
        let mut tally = Tally::default();
        tally.add(&Lists::parse(lists)?, &passes("same known mended new out"), &passes("same mended extra out"));
        let expected =
            Tally { on_linux: 4, on_both: 2, unlisted: passes("new"), mended: passes("mended"), ..Tally::default() };
        assert_eq!(tally, expected);
        Ok(())
    }

    #[test]
    fn the_percentage_never_flatters() {
        let nearly = Tally { on_linux: 10_000, on_both: 9_999, left_out: 3, ..Tally::default() };
        assert_eq!(nearly.to_string(), "10000 pass on Linux, and 9999 of those on Cloister (99.9%); 3 left out");
        assert_eq!(Tally::default().to_string(), "0 pass on Linux, and 0 of those on Cloister; 0 left out");
    }
}
