//! Finishes the code in a linked file, and verifies it.

use std::fs;
use std::mem::offset_of;
use std::ops::Range;
use std::path::Path;

use cloister_domain_abi::BUNDLE_SIZE;
use object::elf::{PF_W, PF_X, PT_LOAD, STT_FUNC};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::{padding, stubs};
use crate::error::{About, Error, Result};

const PAGE: usize = 4096;
pub const HLT: u8 = 0xf4;

type Section = object::elf::SectionHeader64<LittleEndian>;
type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The symbols that a linked file takes from others.
pub fn imports(path: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(path).about(path)?;
    let Ok(elf) = Elf::parse(&*bytes) else { return Ok(Vec::new()) };
    let undefined = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    Ok(undefined.filter_map(|symbol| symbol.name().ok().map(String::from)).collect())
}

pub fn finish(path: &Path) -> Result<()> {
    let linked = fs::read(path).about(path)?;
    let finished = finished(&linked).map_err(|fault| Error::Unverified { path: path.into(), fault })?;
    fs::write(path, finished).about(path)
}

fn finished(linked: &[u8]) -> std::result::Result<Vec<u8>, String> {
    let elf = Elf::parse(linked).map_err(|_| "it is not an ELF file for x86-64")?;
    let is_unaligned = |symbol: &object::read::elf::ElfSymbol64<_>| !size(symbol.address()).is_multiple_of(BUNDLE_SIZE);
    if let Some(symbol) = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined).find(is_unaligned) {
        let name = symbol.name().unwrap_or_default();
        return Err(format!("it takes the address of {name}, which is in a library; use {name}@GOTPCREL"));
    }
    let mut bytes = linked.to_vec();
    for segment in elf.elf_program_headers() {
        let flags = segment.p_flags(LittleEndian);
        if segment.p_type(LittleEndian) != PT_LOAD || flags.0 & PF_X.0 == 0 {
            continue;
        }
        let (offset, length) = segment.file_range(LittleEndian);
        let pages = size(offset)..size(offset.saturating_add(length)).next_multiple_of(PAGE);
        let code = bytes.get_mut(pages.clone()).filter(|_| pages.start.is_multiple_of(PAGE) && flags.0 & PF_W.0 == 0);
        let code = code.ok_or("its code is writable, or shares a page with data")?;
        finish_piece(&elf, code, size(segment.p_vaddr(LittleEndian)))?;
        close_gaps(&elf, &mut bytes, offset..offset.saturating_add(length));
    }
    // A call through a pointer would land at the start of the bundle.
    let mut functions = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
    if let Some(symbol) = functions.find(|symbol| symbol.elf_symbol().st_type() == STT_FUNC && is_unaligned(symbol)) {
        let name = symbol.name().unwrap_or_default();
        return Err(format!("the function {name} does not start a bundle; define it with a label, as `{name}:`"));
    }
    Ok(bytes)
}

/// Has each section in this part of the file reach the next. `strip` puts zeros between sections, and they do not verify.
fn close_gaps(elf: &Elf, bytes: &mut [u8], segment: Range<u64>) {
    let code = elf.sections().filter(|section| section.kind() == SectionKind::Text && section.size() > 0);
    let mut starts: Vec<_> = code.filter_map(|section| Some((section.file_range()?.0, section.index().0))).collect();
    starts.retain(|(start, _)| segment.contains(start));
    starts.sort_unstable();
    let ends = starts.iter().skip(1).map(|&(start, _)| start).chain([segment.end]);
    let headers = size(elf.elf_header().e_shoff.get(LittleEndian));
    for (&(start, index), end) in starts.iter().zip(ends) {
        let field = headers + index * size_of::<Section>() + offset_of!(Section, sh_size);
        bytes[field..][..size_of::<u64>()].copy_from_slice(&(end - start).to_le_bytes());
    }
}

fn finish_piece(elf: &Elf, code: &mut [u8], address: usize) -> std::result::Result<(), String> {
    let mut sections: Vec<(Range<usize>, &str)> = Vec::new();
    for section in elf.sections().filter(|section| section.kind() == SectionKind::Text) {
        let start = size(section.address()).wrapping_sub(address);
        let range = start..start.saturating_add(size(section.size()));
        sections.extend((range.end <= code.len()).then(|| (range, section.name().unwrap_or_default())));
    }
    sections.sort_by_key(|(range, _)| range.start);
    let mut end = 0;
    for range in sections.iter().map(|(range, _)| range.clone()).chain(std::iter::once(code.len()..code.len())) {
        code[end..range.start.max(end)].fill(HLT);
        end = end.max(range.end);
    }
    let named = |name| sections.iter().find(|section| section.1 == name).map_or(0..0, |section| section.0.clone());
    stubs::guard(code, [named(".plt"), named(".plt.got")], named(".plt.guarded"))
        .ok_or("its stubs for calls to libraries are of an unknown kind; link without a script or options for them")?;
    padding::improve(code);

    cloister_verifier::verify(code).map_err(|refusal| {
        let at = (address + refusal.offset) as u64;
        let symbols = elf.symbols().filter(|symbol| symbol.address() <= at && symbol.kind() != SymbolKind::Tls);
        let function = symbols.filter(ObjectSymbol::is_definition).max_by_key(ObjectSymbol::address);
        let place = function.and_then(|symbol| symbol.name().ok()).map_or(String::new(), |name| format!(" in {name}"));
        let instruction = refusal.assembly(address as u64).unwrap_or(format!("{:02x?}", refusal.bytes()));
        format!(
            "`{instruction}` at {at:#x}{place}: {}. Build every object and library in it with `cloister cc`",
            refusal.rule
        )
    })
}

fn size(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}
