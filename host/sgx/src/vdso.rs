//! Finding a function in Linux's vDSO.

use core::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym};

/// The addresses of one of the vDSO's functions.
#[derive(Clone, Debug)]
pub struct Function(pub(crate) Range<usize>);

impl Function {
    /// The vDSO's way into an enclave, if Linux was built with SGX.
    ///
    /// # Safety
    /// `vdso` is the process's `AT_SYSINFO_EHDR`, and not zero.
    pub unsafe fn enter_enclave(vdso: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::find(vdso, cloister_sgx_abi::linux::ENTER_SYMBOL) }
    }

    /// # Safety
    /// As for [`Function::enter_enclave`].
    pub(crate) unsafe fn find(vdso: usize, name: &str) -> Option<Self> {
        // SAFETY: Linux maps the whole file for good, and it ends with its section headers.
        let (header, file) = unsafe {
            let header = &*(vdso as *const FileHeader64<Le>);
            let sections = usize::from(header.e_shnum.get(Le)) * usize::from(header.e_shentsize.get(Le));
            let length = usize::try_from(header.e_shoff(Le)).ok()? + sections;
            (header, core::slice::from_raw_parts(vdso as *const u8, length))
        };
        let first = header.program_headers(Le, file).ok()?.iter().find(|it| it.p_type(Le) == elf::PT_LOAD)?;
        let symbols = header.sections(Le, file).ok()?.symbols(Le, file, elf::SHT_DYNSYM).ok()?;
        let symbol = symbols.iter().find(|symbol| symbols.symbol_name(Le, symbol) == Ok(name.as_bytes()))?;
        let start = vdso + usize::try_from(symbol.st_value(Le).checked_sub(first.p_vaddr(Le))?).ok()?;
        Some(Self(start..start + usize::try_from(symbol.st_size(Le)).ok()?))
    }
}
