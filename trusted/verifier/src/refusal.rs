//! Why code is refused.

use core::fmt;

use iced_x86::{Decoder, DecoderOptions, Instruction};

const LONGEST_INSTRUCTION: usize = 15;

/// An instruction that breaks a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Where it starts in the piece.
    pub offset: usize,
    /// The rule.
    pub rule: Rule,
    bytes: [u8; LONGEST_INSTRUCTION],
    length: usize,
}

/// The rules. Each is shown as what is wrong with an instruction that breaks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Rule {
    #[error("a piece of code must be whole bundles, and at most 256 MiB")]
    Size,
    #[error("these bytes are not an instruction")]
    Undecodable,
    #[error("an instruction must not cross the edge of a 32-byte bundle")]
    CrossesBundle,
    #[error("processors may differ on what these prefixes mean")]
    Prefixes,
    #[error("this instruction is not allowed in a domain")]
    NotAllowed,
    #[error("an indirect branch must follow the mask and the base of its register, in one bundle")]
    UnguardedBranch,
    #[error("a direct branch must not go into an instruction or a guard, or leave its code but for a bundle's start")]
    BranchTarget,
    #[error("a memory operand must be relative to GS with a 32-bit address, or to rip or rsp with no index")]
    UnguardedAccess,
    #[error("a string instruction must follow the cut and the base of its registers, in one bundle")]
    UnguardedString,
    #[error("a bit's offset in memory must not come from a 64-bit register")]
    BitOffset,
    #[error("FS serves only to read %fs:0 and %fs:8, and to jump through %fs:16")]
    ThreadBlock,
    #[error("rsp must change by a small constant, or be set as esp and then given its base, in one bundle")]
    UnguardedStack,
    #[error("once rsp has moved by a constant, the stack must be touched before any jump")]
    StackDrift,
}

impl Rule {
    /// The rule's lasting name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::Undecodable => "undecodable",
            Self::CrossesBundle => "crosses-bundle",
            Self::Prefixes => "prefixes",
            Self::NotAllowed => "not-allowed",
            Self::UnguardedBranch => "unguarded-branch",
            Self::BranchTarget => "branch-target",
            Self::UnguardedAccess => "unguarded-access",
            Self::UnguardedString => "unguarded-string",
            Self::BitOffset => "bit-offset",
            Self::ThreadBlock => "thread-block",
            Self::UnguardedStack => "unguarded-stack",
            Self::StackDrift => "stack-drift",
        }
    }
}

impl Refusal {
    pub(crate) fn new(code: &[u8], offset: usize, rule: Rule) -> Self {
        let rest = code.get(offset..).unwrap_or_default();
        let length = first(rest, 0).map_or(rest.len(), |instruction| instruction.len()).min(LONGEST_INSTRUCTION);
        let mut bytes = [0; LONGEST_INSTRUCTION];
        bytes[..length].copy_from_slice(&rest[..length]);
        Self { offset, rule, bytes, length }
    }

    /// The instruction, or as many bytes as one could have if they are none.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// The instruction, if it is one, as the GNU assembler would have it in a piece at this address.
    #[cfg(feature = "assembly")]
    pub fn assembly(&self, piece: u64) -> Option<alloc::string::String> {
        use iced_x86::Formatter;
        let mut formatter = iced_x86::GasFormatter::new();
        formatter.options_mut().set_uppercase_hex(false);
        formatter.options_mut().set_branch_leading_zeros(false);
        formatter.options_mut().set_rip_relative_addresses(true);
        let mut text = alloc::string::String::new();
        formatter.format(&first(self.bytes(), piece.wrapping_add(self.offset as u64))?, &mut text);
        Some(text)
    }
}

fn first(bytes: &[u8], address: u64) -> Option<Instruction> {
    Some(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()).filter(|first| !first.is_invalid())
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at offset {:#x},", self.offset)?;
        self.bytes().iter().try_for_each(|byte| write!(f, " {byte:02x}"))?;
        #[cfg(feature = "assembly")]
        if let Some(assembly) = self.assembly(0) {
            write!(f, " ({assembly})")?;
        }
        write!(f, ": {}", self.rule)
    }
}

impl core::error::Error for Refusal {}
