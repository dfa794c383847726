//! Finding a function in Linux's vDSO.

use core::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym};

/// The process's vDSO.
#[derive(Clone, Copy)]
pub struct Vdso(&'static [u8]);

impl Vdso {
    /// # Safety
    /// `address` is the process's `AT_SYSINFO_EHDR`, which may be zero.
    pub unsafe fn at(address: usize) -> Option<Self> {
        // SAFETY: Linux maps the whole file for good, and it ends with its section headers.
        unsafe {
            let header = (address as *const FileHeader64<Le>).as_ref()?;
            let sections = usize::from(header.e_shnum.get(Le)) * usize::from(header.e_shentsize.get(Le));
            let length = usize::try_from(header.e_shoff(Le)).ok()? + sections;
            Some(Self(core::slice::from_raw_parts(address as *const u8, length)))
        }
    }

    /// Whether `address` lies in it.
    pub fn holds(self, address: usize) -> bool {
        address.wrapping_sub(self.0.as_ptr().addr()) < self.0.len()
    }

    /// The addresses of the function called `name`.
    pub fn find(self, name: &str) -> Option<Range<usize>> {
        let (file, header) = (self.0, FileHeader64::<Le>::parse(self.0).ok()?);
        let first = header.program_headers(Le, file).ok()?.iter().find(|it| it.p_type(Le) == elf::PT_LOAD)?;
        let symbols = header.sections(Le, file).ok()?.symbols(Le, file, elf::SHT_DYNSYM).ok()?;
        let symbol = symbols.iter().find(|symbol| symbols.symbol_name(Le, symbol) == Ok(name.as_bytes()))?;
        let start = file.as_ptr().addr() + usize::try_from(symbol.st_value(Le).checked_sub(first.p_vaddr(Le))?).ok()?;
        Some(start..start + usize::try_from(symbol.st_size(Le)).ok()?)
    }
}
