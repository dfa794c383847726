//! An entry of a translation table, for 4 KiB pages and 39-bit addresses.

use cloister_guardian_format::{PAGE, Rights};

/// The level of a root.
pub const FIRST_LEVEL: u8 = 1;
/// The level whose entries map single pages.
pub const LAST_LEVEL: u8 = 3;
/// How many entries a table has.
pub const ENTRIES: usize = 512;

/// How many bytes an entry at `level` covers.
pub const fn span(level: u8) -> usize {
    PAGE << (9 * (LAST_LEVEL - level))
}

/// Any word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry(pub usize);

/// What the processor takes an entry for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Table,
    /// A page or a block.
    Leaf,
}

impl Entry {
    pub const VALID: usize = 1;
    /// A table, or a page at the last level.
    pub const NOT_BLOCK: usize = 1 << 1;
    pub const MEMORY_TYPE: usize = 7 << 2;
    pub const USER: usize = 1 << 6;
    pub const READ_ONLY: usize = 1 << 7;
    pub const INNER_SHAREABLE: usize = 3 << 8;
    pub const ACCESSED: usize = 1 << 10;
    pub const NOT_GLOBAL: usize = 1 << 11;
    const ADDRESS: usize = (1 << 48) - PAGE;
    /// Lets a TLB apply the entry to its neighbours' frames, which were not checked.
    pub const CONTIGUOUS: usize = 1 << 52;
    pub const KERNEL_NEVER_EXECUTES: usize = 1 << 53;
    pub const USER_NEVER_EXECUTES: usize = 1 << 54;
    /// Tells Linux that an invalid entry still holds a page. It is Linux's `PTE_PROT_NONE`.
    const PRESENT: usize = 1 << 58;
    /// What every page of a protected process has.
    pub const PROTECTED: usize = Self::VALID
        | Self::NOT_BLOCK
        | Self::USER
        | Self::INNER_SHAREABLE
        | Self::ACCESSED
        | Self::NOT_GLOBAL
        | Self::KERNEL_NEVER_EXECUTES;

    pub fn has(self, bits: usize) -> bool {
        self.0 & bits == bits
    }

    pub fn with(self, bits: usize) -> Self {
        Self(self.0 | bits)
    }

    pub fn without(self, bits: usize) -> Self {
        Self(self.0 & !bits)
    }

    pub fn kind(self, level: u8) -> Kind {
        match (self.has(Self::VALID), self.has(Self::NOT_BLOCK), level == LAST_LEVEL) {
            (false, ..) | (true, false, true) => Kind::Invalid,
            (true, true, false) => Kind::Table,
            (true, true, true) | (true, false, false) => Kind::Leaf,
        }
    }

    pub fn frame(self) -> usize {
        self.0 & Self::ADDRESS
    }

    pub fn is_writable(self) -> bool {
        !self.has(Self::READ_ONLY)
    }

    /// What it lets a process do.
    pub fn rights(self) -> Rights {
        Rights::new(self.is_writable(), !self.has(Self::USER_NEVER_EXECUTES))
    }

    /// With no more than these rights. Whether it can run is not for Linux to say at all.
    pub fn within(self, rights: Rights) -> Self {
        let unless = |right, bit| if rights.allow(right) { 0 } else { bit };
        let limits = unless(Rights::WRITE, Self::READ_ONLY) | unless(Rights::EXECUTE, Self::USER_NEVER_EXECUTES);
        self.without(Self::USER_NEVER_EXECUTES).with(limits)
    }

    /// The form in which Linux still sees its page, and the processor sees nothing.
    pub fn dormant(self) -> Self {
        self.without(Self::VALID).with(Self::PRESENT)
    }

    /// The valid form of a dormant or valid page, if it suits a protected process.
    pub fn awake(self) -> Option<Self> {
        let awake = if self.has(Self::PRESENT) { self.without(Self::PRESENT).with(Self::VALID) } else { self };
        Some(awake).filter(|awake| awake.has(Self::PROTECTED) && !awake.has(Self::CONTIGUOUS))
    }
}
