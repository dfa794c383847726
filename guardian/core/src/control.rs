//! The registers that control translation, whose writes trap, and the end of the trusted boot.

use cloister_guardian_format::USER_END;

use crate::memory::{Place, Role};
use crate::{Guardian, Kernel, Machine, Refused};

/// The address of the secure vectors. It is in the last GiB, where Linux may map nothing, so no TLB entry shadows it.
pub const VECTORS: usize = 0xffff_ffff_c000_0000;
/// Linux has the address space identifiers below this one.
pub const FIRST_CLOAKED_ASID: u16 = 256;
const ASID_SHIFT: u32 = 48;

/// The fields of `TCR_EL1` that the Guardian's walks depend on: sizes and granules, 16-bit identifiers in `TTBR1_EL1`,
/// cacheable and shareable walks, and no updates by hardware.
const TCR_FIELDS: usize = 0xffff_ffff | 1 << 36 | 3 << 39;
pub const TCR_REQUIRED: usize = 0xb559_3519 | 1 << 36;
const SCTLR_FIELDS: usize = SCTLR_REQUIRED | 3 << 24;
/// Translation and the data cache are on, and data is little-endian.
pub const SCTLR_REQUIRED: usize = 1 | 1 << 2;
/// The first memory type is ordinary cached memory.
pub const MAIR_REQUIRED: usize = 0xff;

/// A register of EL1 that `HCR_EL2.TVM` covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are Arm's names")]
pub enum Control {
    Sctlr,
    Ttbr0,
    Ttbr1,
    Tcr,
    Afsr0,
    Afsr1,
    Esr,
    Far,
    Mair,
    Amair,
    Contextidr,
}

impl<M: Machine> Guardian<M> {
    /// Carries out Linux's write to a register, if it is safe.
    pub fn write_control(&mut self, core: usize, register: Control, value: usize) {
        self.counts.traps += 1;
        let Some(kernel) = self.kernel else { return self.machine.set_control(register, value) };
        let safe = match register {
            Control::Ttbr0 => return self.load_root(core, value),
            Control::Ttbr1 => base(value) == kernel.root && value >> ASID_SHIFT < usize::from(FIRST_CLOAKED_ASID),
            Control::Sctlr | Control::Tcr | Control::Mair | Control::Amair => value == self.machine.control(register),
            Control::Afsr0 | Control::Afsr1 | Control::Esr | Control::Far | Control::Contextidr => true,
        };
        if safe {
            self.machine.set_control(register, value);
        } else {
            self.machine.report(format_args!("refused {value:#x} for the register {register:?}"));
        }
    }

    /// Anything but an unprotected process's root gives the empty table.
    fn load_root(&mut self, core: usize, value: usize) {
        let root = Some(base(value)).filter(|root| self.is_user_root(*root) && !self.cloaked.contains_key(root));
        self.cores[core].loaded = root;
        self.machine.set_control(Control::Ttbr0, root.unwrap_or(self.layout.empty_table));
    }

    pub(crate) fn is_user_root(&self, root: usize) -> bool {
        self.frames.role(root) == Some(Role::Table(Place::root(root))) && !self.is_kernel(root)
    }

    pub(crate) fn is_kernel(&self, root: usize) -> bool {
        self.kernel.is_some_and(|kernel| kernel.root == root)
    }

    /// Ends the trusted boot. Each core calls this while the others wait.
    pub(crate) fn seal(&mut self, core: usize, linear: usize) -> Result<(), Refused> {
        let has = |register, fields, required| self.machine.control(register) & fields == required;
        let root = base(self.machine.control(Control::Ttbr1));
        let fit = has(Control::Tcr, TCR_FIELDS, TCR_REQUIRED)
            && has(Control::Sctlr, SCTLR_FIELDS, SCTLR_REQUIRED)
            && has(Control::Mair, 0xff, MAIR_REQUIRED)
            && self.machine.control(Control::Ttbr1) >> ASID_SHIFT < usize::from(FIRST_CLOAKED_ASID);
        if !fit || self.frames.role(root).is_none() {
            return Err(Refused);
        }
        if self.kernel.is_none() {
            self.kernel = Some(Kernel { root, linear: linear % USER_END });
            self.adopt_kernel(root).inspect_err(|Refused| self.kernel = None)?;
        }
        self.load_root(core, 0);
        self.machine.forget_translations();
        self.cores[core].is_sealed = self.is_kernel(root);
        self.is_kernel(root).then_some(()).ok_or(Refused)
    }
}

fn base(register: usize) -> usize {
    register % (1 << ASID_SHIFT)
}
