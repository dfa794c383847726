//! Writes the stubs and the jumps to them.

use cloister_platform::GATE_JUMP;

use crate::instruction::{Instruction, Move, SYSCALL};
use crate::{Edit, Patches};

const JMP: u8 = 0xe9;
/// `lea rcx, [rip + ...]`, less its displacement.
const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];

/// Collects the patches for one mapping. Positions count from the start of the mapping.
pub struct Builder {
    patches: Patches,
    capacity: usize,
    stubs_at: usize,
}

impl Builder {
    pub fn new(capacity: usize, stub_distance: u32) -> Self {
        Self { patches: Patches::default(), capacity, stubs_at: stub_distance as usize }
    }

    /// Redirects `run`, which lies at `position` and is followed by a `syscall`. Does nothing if the stub does not fit
    /// or cannot reach something that the run names.
    pub fn add(&mut self, run: &[u8], position: usize) {
        let (stubs, origins) = (self.patches.stubs.len(), self.patches.origins.0.len());
        match self.write(run, position) {
            Some(edit) if self.patches.stubs.len() <= self.capacity => self.patches.edits.push(edit),
            _ => {
                self.patches.stubs.truncate(stubs);
                self.patches.origins.0.truncate(origins);
            }
        }
    }

    pub fn finish(self) -> Option<Patches> {
        Some(self.patches).filter(|patches| !patches.edits.is_empty())
    }

    fn write(&mut self, mut run: &[u8], mut position: usize) -> Option<Edit> {
        let mut edit = Edit { offset: position, bytes: [JMP; 5] };
        let jump = displacement(position + edit.bytes.len(), self.end(), 0)?;
        edit.bytes[1..].copy_from_slice(&jump);

        while !run.is_empty() {
            let instruction = Instruction::decode(run)?;
            let bytes = instruction.bytes;
            let next = position + bytes.len();
            match instruction.how_to_move()? {
                Move::Copy => self.push(position, bytes),
                Move::Operand { distance, at } => {
                    self.push(position, bytes);
                    self.aim(bytes.len() - at, next, distance)?;
                }
                Move::Branch { distance, condition } => {
                    self.push(position, &[0x0f, 0x80 | condition, 0, 0, 0, 0]);
                    self.aim(4, next, distance)?;
                }
            }
            (run, position) = (&run[bytes.len()..], next);
        }

        // `syscall` overwrites rcx too, so a thread may go back to it from either of these.
        self.push(position, &LEA_RCX);
        self.patches.stubs.extend([0; 4]);
        self.aim(4, position + SYSCALL.len(), 0)?;
        self.push(position, &GATE_JUMP);
        Some(edit)
    }

    /// Starts an instruction that stands for the one at `origin`.
    fn push(&mut self, origin: usize, bytes: &[u8]) {
        self.patches.origins.0.push((self.patches.stubs.len(), origin));
        self.patches.stubs.extend_from_slice(bytes);
    }

    /// Points the last instruction `distance` bytes past `base`. Its displacement starts `back` bytes before its end.
    fn aim(&mut self, back: usize, base: usize, distance: i32) -> Option<()> {
        let bytes = displacement(self.end(), base, distance)?;
        let at = self.patches.stubs.len() - back;
        self.patches.stubs[at..at + bytes.len()].copy_from_slice(&bytes);
        Some(())
    }

    fn end(&self) -> usize {
        self.stubs_at + self.patches.stubs.len()
    }
}

/// What an instruction that ends at `from` stores to name the place `distance` bytes past `base`.
fn displacement(from: usize, base: usize, distance: i32) -> Option<[u8; 4]> {
    i32::try_from(base as i128 + i128::from(distance) - from as i128).ok().map(i32::to_le_bytes)
}
