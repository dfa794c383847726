//! stress-ng. A job is one stressor, which runs for a second and verifies its results.

use anyhow::Result;

use super::output_of;
use crate::command;
use crate::conformance::job::Job;

pub fn jobs() -> Result<Vec<Job>> {
    Ok(output_of(&mut command("stress-ng --stressors"))?.split_whitespace().map(job).collect())
}

pub fn job(stressor: &str) -> Job {
    Job::new(stressor, format!("stress-ng --{stressor} 1 --timeout 1 --verify --metrics-brief").split(' '), 60)
}

/// Whether the stressor ran and found no fault. The status does not say: it can be 0 after a skip or a fault.
pub fn ran(output: &str) -> bool {
    let bad = ["skipping stressor", "will be skipped", "stress-ng: fail:", "stress-ng: error:"];
    output.contains("] successful run completed") && !bad.iter().any(|sign| output.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::ran;

    #[test]
    fn a_skip_or_a_fault_is_not_a_pass() {
        let end = "stress-ng: info:  [2] successful run completed in 1.00s\n";
        assert!(ran(end));
        assert!(!ran(&end.replace("successful", "unsuccessful")));
        assert!(!ran(&format!("stress-ng: info:  [3] aio: not implemented, skipping stressor\n{end}")));
        assert!(!ran(&format!("stress-ng: info:  [2] rseq stressor will be skipped, no support\n{end}")));
        assert!(!ran(&format!("stress-ng: fail:  [3] dup: dup2 failed\n{end}")));
    }
}
