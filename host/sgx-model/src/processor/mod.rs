//! The architecture: one enclave, and the leaves that act on it.
//!
//! Each leaf makes the manual's checks in the manual's order. A leaf runs whole, so none finds a page in use by another.
//! A page is named by its address in the enclave, so none can be mapped at a wrong one.

#![forbid(unsafe_code)]

mod build;
mod illegal;
mod keys;
mod pages;
mod signature;
#[cfg(test)]
mod tests;
mod threads;
mod xsave;

use core::ops::Range;

use cloister_abi::Errno;
pub use cloister_sgx_abi::Exception;
use cloister_sgx_abi::{
    AttributeFlags, Attributes, ENCLU, ErrorCode, Leaf, MiscSelect, PageFault, PageFlags, PageType, ReportBody, SecInfo,
};
pub use keys::is_report_for;
use sha2::Sha256;
use zerocopy::{FromBytes, IntoBytes};

pub use self::illegal::{LONGEST_INSTRUCTION, is_illegal, without_prefixes};
pub use self::threads::{Core, Cpu, State};
pub use self::xsave::Xsave;
use crate::table::Table;
use crate::{PAGE, Settings};

/// The attributes that this processor lets ECREATE set.
pub const ATTRIBUTES: AttributeFlags = AttributeFlags::DEBUG
    .union(AttributeFlags::MODE64BIT)
    .union(AttributeFlags::PROVISION_KEY)
    .union(AttributeFlags::EINIT_TOKEN_KEY)
    .union(AttributeFlags::KSS);
/// The same for MISCSELECT.
pub const MISC_SELECT: MiscSelect = MiscSelect::EXINFO;

/// How many scattered pages an enclave can have. Pages that lie together count as far fewer.
pub const SCATTERED_PAGES: usize = 1 << 20;
/// The same for its threads.
const SCATTERED_THREADS: usize = 1 << 14;

const ZERO_FLAG: u64 = 1 << 6;
/// CF, PF, AF, ZF, SF and OF.
const ARITHMETIC_FLAGS: u64 = 0x8d5;
/// RF, which a fault sets and a finished instruction clears.
const RESUME_FLAG: u64 = 1 << 16;
/// TF.
pub const TRAP_FLAG: u64 = 1 << 8;

/// How a leaf fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Fault(Exception),
    Code(ErrorCode),
    /// The model has no room for another page.
    Full,
}

impl From<Exception> for Failure {
    fn from(exception: Exception) -> Self {
        Self::Fault(exception)
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

/// Fails with `error` unless a rule holds.
pub fn ensure<E>(holds: bool, error: E) -> Result<(), E> {
    if holds { Ok(()) } else { Err(error) }
}

/// Raises #GP(0) unless a rule holds.
fn require(holds: bool) -> Result<(), Exception> {
    ensure(holds, Exception::PROTECTION)
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

fn is_canonical(address: u64) -> bool {
    matches!(address.cast_signed() >> 47, 0 | -1)
}

/// Whether a SECINFO's reserved fields are zero.
pub fn is_well_formed(info: &SecInfo) -> bool {
    PageFlags::all().contains(info.flags) && is_zero(&info.reserved)
}

/// No page may be writable and not readable.
pub fn is_write_only(flags: PageFlags) -> bool {
    flags & PageFlags::RW == PageFlags::W
}

/// What an enclave's pages hold, and the translations to them that have been cached. A page holds zeros at first.
pub trait Epc {
    /// Reads within one page.
    fn read(&self, address: u64, bytes: &mut [u8]);
    /// Writes within one page.
    fn write(&mut self, address: u64, bytes: &[u8]);
    /// Drops the translations to a range of pages.
    fn flush(&mut self, range: Range<u64>);
    /// Returns a range of pages to zeros.
    fn erase(&mut self, range: Range<u64>);
}

/// The operating system's page tables.
pub trait PageTables {
    /// The permissions that they give to a page of the enclave. With none, it is not present.
    fn permissions(&self, address: u64) -> PageFlags;

    /// What the running thread's PKRU forbids at an address.
    fn closed(&self, _address: u64) -> PageFlags {
        PageFlags::empty()
    }

    /// Faults unless they allow an access.
    fn translate(&self, address: u64, access: PageFlags) -> Result<(), Exception> {
        let permissions = self.permissions(address);
        let cause = if permissions.is_empty() { PageFault::empty() } else { PageFault::PRESENT };
        ensure(permissions.contains(access), Exception::page(address, access, cause))?;
        ensure(!self.closed(address).intersects(access), Exception::page(address, access, cause | PageFault::KEY))
    }
}

/// A valid entry of the EPCM.
#[derive(Clone, Copy)]
struct Page {
    kind: PageType,
    flags: PageFlags,
}

impl Page {
    fn is_unsettled(self) -> bool {
        self.flags.intersects(PageFlags::PENDING | PageFlags::MODIFIED)
    }

    /// Whether it is an ordinary page that the enclave has accepted.
    fn is_usable(self) -> bool {
        self.kind == PageType::Regular && !self.is_unsettled()
    }

    fn permissions(self) -> PageFlags {
        if self.is_usable() { self.flags & PageFlags::RWX } else { PageFlags::empty() }
    }
}

/// A processor, with room for one enclave. Until ECREATE, its ELRANGE is empty.
pub struct Processor<E> {
    pub epc: E,
    pub xsave: Xsave,
    secret: [u8; 32],
    /// MaxEnclaveSize_64.
    size_bits: u32,
    elrange: Range<u64>,
    /// The bytes in a frame of the state save area.
    frame_size: u64,
    /// The part of SECS that a report shows.
    identity: ReportBody,
    measurement: Sha256,
    epcm: Table<Page>,
    threads: Table<threads::Thread>,
    /// How many threads are inside.
    pub active: usize,
    /// Covers the pages that have lost a permission since the last ETRACK.
    untracked: Option<Range<u64>>,
}

impl<E: Epc> Processor<E> {
    pub fn new(epc: E, xsave: Xsave, settings: &Settings) -> Result<Self, Errno> {
        keys::detect_features();
        Ok(Self {
            epc,
            xsave,
            secret: settings.secret,
            size_bits: settings.size_bits(),
            elrange: 0..0,
            frame_size: 0,
            identity: ReportBody { cpu_svn: keys::CPU_SVN, ..ReportBody::default() },
            measurement: Sha256::default(),
            epcm: Table::new(SCATTERED_PAGES)?,
            threads: Table::new(SCATTERED_THREADS)?,
            active: 0,
            untracked: None,
        })
    }

    pub fn elrange(&self) -> Range<u64> {
        self.elrange.clone()
    }

    pub fn attributes(&self) -> Attributes {
        self.identity.attributes
    }

    fn has(&self, attribute: AttributeFlags) -> bool {
        self.identity.attributes.flags.contains(attribute)
    }

    /// What enclave code may do with a page: what both the page tables and the EPCM allow.
    pub fn permissions(&self, tables: &impl PageTables, address: u64) -> PageFlags {
        self.epcm.get(address).map_or(PageFlags::empty(), |page| page.permissions() & tables.permissions(address))
    }

    /// Checks an access by enclave code to an address in ELRANGE.
    pub fn check(&self, tables: &impl PageTables, address: u64, access: PageFlags) -> Result<(), Exception> {
        tables.translate(address, access)?;
        self.check_epcm(address, access)
    }

    fn check_epcm(&self, address: u64, access: PageFlags) -> Result<(), Exception> {
        let is_allowed = self.epcm.get(address).is_some_and(|page| page.permissions().contains(access));
        ensure(is_allowed, Exception::epcm(address, access))
    }

    /// Checks that a leaf's operand is aligned, and in ELRANGE.
    fn check_place(&self, address: u64, alignment: u64) -> Result<(), Exception> {
        require(address.is_multiple_of(alignment) && self.elrange.contains(&address))
    }

    /// Reads a value that lies within one page.
    fn load<T: FromBytes + IntoBytes>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        self.epc.read(address, value.as_mut_bytes());
        value
    }

    /// The bytes at `rip`, as far as the enclave may execute them.
    pub fn fetch<'a>(&self, tables: &impl PageTables, rip: u64, buffer: &'a mut [u8; LONGEST_INSTRUCTION]) -> &'a [u8] {
        let mut length = 0;
        for (address, part) in parts(rip, buffer.len()) {
            if !self.permissions(tables, address).contains(PageFlags::X) {
                break;
            }
            length = part.end;
            self.epc.read(address, &mut buffer[part]);
        }
        &buffer[..length]
    }

    /// ENCLU, inside the enclave. A fault changes nothing.
    pub fn enclu(&mut self, tables: &impl PageTables, core: &mut Core, cpu: &mut Cpu<'_>) -> Result<(), Exception> {
        let (rbx, rcx, rdx) = (cpu.registers.rbx, cpu.registers.rcx, cpu.registers.rdx);
        // EREPORT and EMODPE leave `rax` and the flags alone.
        let silent = |result: Result<(), Exception>| result.map(|()| None);
        let coded = |result| match result {
            Ok(()) => Ok(Some(0)),
            Err(Failure::Code(code)) => Ok(Some(code as u64)),
            Err(Failure::Fault(exception)) => Err(exception),
            Err(Failure::Full) => Err(Exception::PROTECTION),
        };
        let code = match cpu.leaf() {
            Some(Leaf::EExit) => return self.eexit(core, cpu),
            Some(Leaf::EEnter | Leaf::EResume) | None => Err(Exception::PROTECTION),
            Some(Leaf::EReport) => silent(self.ereport(tables, rbx, rcx, rdx)),
            Some(Leaf::EModPe) => silent(self.emodpe(tables, rbx, rcx)),
            Some(Leaf::EGetKey) => coded(self.egetkey(tables, rbx, rcx)),
            Some(Leaf::EAccept) => coded(self.eaccept(tables, rbx, rcx)),
            Some(Leaf::EAcceptCopy) => coded(self.eacceptcopy(tables, rbx, rcx, rdx)),
        }?;
        let registers = &mut cpu.registers;
        if let Some(code) = code {
            registers.rax = code;
            registers.rflags = registers.rflags & !ARITHMETIC_FLAGS | if code == 0 { 0 } else { ZERO_FLAG };
        }
        registers.rflags &= !RESUME_FLAG;
        registers.rip += ENCLU.len() as u64;
        core.tally.leaves += 1;
        Ok(())
    }
}

/// Splits `length` bytes at `start` where pages end. Gives each part's address, and its place among the bytes.
fn parts(start: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let end = start.saturating_add(length as u64);
    crate::pages(start..end).map(move |page| {
        let (from, to) = (page.max(start), page.saturating_add(PAGE).min(end));
        (from, crate::word(from - start)..crate::word(to - start))
    })
}
