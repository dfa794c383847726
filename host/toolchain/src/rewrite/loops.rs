//! Keeps short loops in few cache lines.
//!
//! A compiler aligns a loop for the size that it expects. Guards make it longer, and a short loop that then spills into
//! another line can lose a tenth of its speed.

use std::collections::HashMap;

use super::program::Program;
use super::syntax::{Instruction, Kind};

const LINE: usize = 64;
/// For the error in the estimates.
const SLACK: usize = 4;

impl Program {
    /// The labels of short loops that the source aligns, each with the most padding that a new line is worth.
    pub fn short_loops(&self) -> HashMap<usize, usize> {
        let (mut loops, mut heads) = (HashMap::new(), HashMap::new());
        let (mut offset, mut is_aligned, mut is_run_into) = (0, false, false);
        for (index, statement) in self.statements.iter().enumerate() {
            match &statement.kind {
                Kind::Directive { name, .. } => is_aligned |= name == ".p2align",
                Kind::Label(_) => heads.extend(is_aligned.then_some((index, (offset, is_run_into)))),
                Kind::Instruction(instruction) => {
                    (offset, is_aligned, is_run_into) = (offset + size(instruction), false, !instruction.is_dead_end());
                    let target = instruction.target().filter(|_| !instruction.is(&["call"]));
                    let head = target.and_then(|name| heads.remove_entry(&self.label(name, index)?));
                    if let Some((label, (start, is_run_into))) =
                        head.filter(|(_, (start, _))| offset - start <= 2 * LINE)
                    {
                        // Padding that runs must be short, unless it brings the whole loop into one line.
                        let size = offset - start + SLACK;
                        loops
                            .insert(label, if size < LINE || !is_run_into { size.min(LINE - 1) } else { LINE / 2 - 1 });
                    }
                }
            }
        }
        loops
    }
}

/// About how many bytes it has once it is rewritten.
fn size(instruction: &Instruction) -> usize {
    let has = |text| usize::from(instruction.operands.iter().any(|operand| operand.contains(text)));
    match (instruction.is_branch(), instruction.target(), instruction.memory()) {
        (true, Some(_), _) if !instruction.is(&["call"]) => 4,
        (true, ..) => 20,
        (_, _, Some((_, memory))) if memory.base == "%rsp" || instruction.is(&["lea"]) => 5 + has("$") + has("mm"),
        (_, _, Some(_)) => 7 + has("$") + has("mm"),
        (_, _, None) => 3 + has("$") + has("mm"),
    }
}
