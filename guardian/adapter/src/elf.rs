//! What the adapter needs to know of a program or a library.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cloister_guardian_format::{PAGE, Rights, USER_END};
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};

use crate::Fault;

/// The most segments of one file. The headers of two files' segments must fit in a page.
const MAX_LOADS: usize = 16;
/// The most libraries or lists of folders that a file may name, and the most bytes in each name.
const MAX_NAMES: usize = 1024;
const MAX_NAME: usize = 4096;

/// An ELF file for arm64, whose segments lie in the file and in the address space, each on pages of its own.
pub struct Object {
    pub bytes: Vec<u8>,
    pub relocatable: bool,
    pub entry: usize,
    /// The address of the program headers.
    pub headers: usize,
    pub header_count: usize,
    /// In the order of their addresses. There is at least one.
    pub loads: Vec<Load>,
    pub linker: Option<PathBuf>,
    pub needed: Vec<PathBuf>,
    /// The folders that it names for its libraries.
    pub folders: Vec<PathBuf>,
}

/// A segment, widened to whole pages.
pub struct Load {
    pub addresses: Range<usize>,
    /// The part of the file that it starts with. Zeros follow.
    pub contents: Range<usize>,
    pub rights: Rights,
}

impl Object {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Fault> {
        let header = FileHeader64::<Le>::parse(&*bytes).ok().filter(|it| it.is_little_endian());
        let header = header.filter(|it| it.e_machine(Le) == elf::EM_AARCH64).ok_or(Fault::NotArm64)?;
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(Le)) {
            return Err(Fault::NotArm64);
        }
        let headers = header.program_headers(Le, &*bytes).map_err(|_| Fault::Damaged)?;
        let loads = headers.iter().filter(|it| it.p_type(Le) == elf::PT_LOAD && it.p_memsz(Le) != 0);
        let loads: Vec<_> = loads.map(|it| Load::new(it, bytes.len())).collect::<Option<_>>().ok_or(Fault::Damaged)?;
        if loads.len() > MAX_LOADS || !loads.is_sorted_by(|a, b| a.addresses.end <= b.addresses.start) {
            return Err(Fault::Segments);
        }

        let offset = narrow(header.e_phoff(Le));
        let holder = loads.iter().find(|load| load.contents.contains(&offset)).ok_or(Fault::Damaged)?;
        let linker = headers.iter().find_map(|it| it.interpreter(Le, &*bytes).transpose()).transpose();
        let strings = |tags: &[_]| dynamic_strings(headers, &bytes, &loads, tags).ok_or(Fault::Damaged);
        let folders = strings(&[elf::DT_RPATH, elf::DT_RUNPATH])?;
        Ok(Self {
            relocatable: header.e_type(Le) == elf::ET_DYN,
            entry: narrow(header.e_entry(Le)),
            headers: holder.addresses.start + (offset - holder.contents.start),
            header_count: headers.len(),
            linker: linker.map_err(|_| Fault::Damaged)?.map(|name| OsStr::from_bytes(name).into()),
            needed: strings(&[elf::DT_NEEDED])?,
            folders: folders.iter().flat_map(std::env::split_paths).collect(),
            loads,
            bytes,
        })
    }
}

impl Load {
    fn new(header: &ProgramHeader64<Le>, file_size: usize) -> Option<Self> {
        let [address, offset, in_file, in_memory] =
            [header.p_vaddr(Le), header.p_offset(Le), header.p_filesz(Le), header.p_memsz(Le)].map(narrow);
        let end = address.checked_add(in_memory).filter(|&end| end < USER_END / 2)?;
        let file_end = offset.checked_add(in_file).filter(|&end| in_file == 0 || end <= file_size)?;
        let lead = address % PAGE;
        let has = |flag| header.p_flags(Le) & flag == flag;
        (in_file <= in_memory && (in_file == 0 || offset % PAGE == lead)).then(|| Self {
            addresses: address - lead..end.next_multiple_of(PAGE),
            contents: if in_file == 0 { 0..0 } else { offset - lead..file_end },
            rights: Rights::new(has(elf::PF_W), has(elf::PF_X)),
        })
    }
}

/// The strings of the dynamic entries that have these tags.
fn dynamic_strings(
    headers: &[ProgramHeader64<Le>],
    bytes: &[u8],
    loads: &[Load],
    tags: &[elf::DynamicTag],
) -> Option<Vec<PathBuf>> {
    let entries = headers.iter().find_map(|it| it.dynamic(Le, bytes).transpose()).transpose().ok()?.unwrap_or_default();
    let entries = entries.iter().take_while(|it| it.d_tag(Le) != elf::DT_NULL);
    let table = entries.clone().find(|it| it.d_tag(Le) == elf::DT_STRTAB);
    let string = |offset: u64| {
        let address = narrow(table?.d_val(Le).checked_add(offset)?);
        let load = loads.iter().find(|load| load.addresses.contains(&address))?;
        let rest = bytes.get(load.contents.clone())?.get(address - load.addresses.start..)?;
        Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME)]).ok()?.to_bytes()).into())
    };
    let names = entries.filter(|it| tags.contains(&it.d_tag(Le))).enumerate();
    names.map(|(index, it)| string(it.d_val(Le)).filter(|_| index < MAX_NAMES)).collect()
}

fn narrow(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}
