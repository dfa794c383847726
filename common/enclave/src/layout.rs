//! The pages that an enclave has before EINIT.

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_sgx_abi::{PAGE_SIZE, PageFlags, PageType, SecInfo, Tcs};
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use zerocopy::IntoBytes;

use crate::{Map, Parameters, slot};

/// The sizes that an enclave may have, which are also powers of two.
const SIZES: core::ops::RangeInclusive<usize> = crate::SMALLEST_SIZE..=crate::DEFAULT_SIZE;

/// Why there is no layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// The size is out of range.
    #[error("an enclave's size must be a power of two from 256 MiB to 64 TiB")]
    Size,
    /// The image and the measured bytes need more than their part.
    #[error("the image and the measured bytes do not fit in 1/64 of the enclave; give it a greater size")]
    Full,
    /// The image is not what the runtime needs.
    #[error("the enclave's image is damaged: {0}")]
    Image(&'static str),
}

/// Neighbouring pages of one kind. All are measured whole.
#[derive(Clone, Debug)]
pub struct Pages<'a> {
    /// Their offsets in the enclave.
    pub range: Range<usize>,
    /// Their type and permissions.
    pub info: SecInfo,
    /// Where `bytes` starts, from the start of the range. Everything around it is zero.
    at: usize,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Pages<'a> {
    fn new(range: Range<usize>, page_type: PageType, flags: PageFlags, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        let at = range.start % PAGE_SIZE;
        let range = range.start - at..range.end.next_multiple_of(PAGE_SIZE);
        Self { range, info: SecInfo::new(page_type, flags), at, bytes: bytes.into() }
    }

    /// What they hold.
    pub fn contents(&self) -> Vec<u8> {
        let mut contents = vec![0; self.range.len()];
        contents[self.at..][..self.bytes.len()].copy_from_slice(&self.bytes);
        contents
    }
}

/// An enclave, ready to be loaded or measured.
#[derive(Clone, Debug)]
pub struct Layout<'a> {
    /// The size of its range.
    pub size: usize,
    /// The offset of thread 0's control structure.
    pub tcs: usize,
    /// What to add, in this order, which is also that of their offsets. Every other page comes by EAUG, so the host maps
    /// the rest of the range with all permissions, and leaves them to the processor.
    pub pages: Vec<Pages<'a>>,
}

impl Layout<'_> {
    /// Adds the [inspector](cloister_inspector), which can look at the [free](Map::free) range and at nothing else.
    #[must_use]
    pub fn with_inspector(mut self) -> Self {
        let at = |offset: usize| self.tcs - slot::TCS + offset;
        let (code, frames) =
            (at(slot::INSPECTOR_CODE), at(slot::INSPECTOR_FRAMES.start)..at(slot::INSPECTOR_FRAMES.end));
        let free = Map { base: 0, parameters: Parameters { size: self.size, image: 0, entry: 0, measured: 0 } }.free();
        let tcs = Tcs {
            ossa: frames.start as u64,
            nssa: cloister_inspector::FRAMES,
            oentry: code as u64,
            ofs_base: free.start as u64,
            ogs_base: free.end as u64,
            fs_limit: u32::MAX,
            gs_limit: u32::MAX,
            ..Tcs::default()
        };
        let page = |start: usize| start..start + PAGE_SIZE;
        self.pages.extend([
            Pages::new(page(code), PageType::Regular, PageFlags::RX, cloister_inspector::code()),
            Pages::new(frames, PageType::Regular, PageFlags::RW, &[]),
            Pages::new(page(at(slot::INSPECTOR_TCS)), PageType::Tcs, PageFlags::empty(), tcs.as_bytes().to_vec()),
        ]);
        self.pages.sort_by_key(|pages| pages.range.start);
        self
    }
}

/// Lays out an enclave of `size` bytes that runs `image`, a static PIE, and can read `measured`.
pub fn layout<'a>(image: &'a [u8], measured: &'a [u8], size: usize) -> Result<Layout<'a>, LayoutError> {
    layout_with_threads(image, measured, size, 1)
}

/// The same, for an enclave that has this many threads from the start.
pub fn layout_with_threads<'a>(
    image: &'a [u8],
    measured: &'a [u8],
    size: usize,
    threads: usize,
) -> Result<Layout<'a>, LayoutError> {
    if !size.is_power_of_two() || !SIZES.contains(&size) {
        return Err(LayoutError::Size);
    }
    let (mut segments, entry) = read_image(image).map_err(LayoutError::Image)?;
    let span = segments.last().map_or(0, |last| last.range.end);
    if span + PAGE_SIZE + measured.len() > size / 64 {
        return Err(LayoutError::Full);
    }
    let start = size - span;
    for segment in &mut segments {
        segment.range = start + segment.range.start..start + segment.range.end;
    }
    let parameters = Parameters { size, image: start, entry: start + entry, measured: measured.len() };
    let map = Map { base: 0, parameters };
    if threads > map.threads() {
        return Err(LayoutError::Full);
    }
    let thread_pages = |thread| {
        let in_slot = |part: Range<usize>| map.slot(thread) + part.start..map.slot(thread) + part.end;
        let tcs = map.tcs(thread).as_bytes().to_vec();
        [
            Pages::new(in_slot(slot::FIRST_STACK), PageType::Regular, PageFlags::RW, &[]),
            Pages::new(in_slot(slot::STATE), PageType::Regular, PageFlags::RW, &[]),
            Pages::new(in_slot(slot::TCS..slot::TCS + 1), PageType::Tcs, PageFlags::empty(), tcs),
        ]
    };

    let mut pages: Vec<_> = (0..threads).flat_map(thread_pages).collect();
    pages.extend([
        Pages::new(map.measured(), PageType::Regular, PageFlags::R, measured),
        Pages::new(start - PAGE_SIZE..start, PageType::Regular, PageFlags::R, parameters.as_bytes().to_vec()),
    ]);
    pages.retain(|pages| !pages.range.is_empty());
    pages.extend(segments);
    Ok(Layout { size, tcs: map.slot(0) + slot::TCS, pages })
}

/// The image's segments and entry point, as offsets from its start.
fn read_image(image: &[u8]) -> Result<(Vec<Pages<'_>>, usize), &'static str> {
    let header = FileHeader64::<Le>::parse(image).map_err(|_| "it is not a 64-bit ELF file")?;
    let headers = header.program_headers(Le, image).map_err(|_| "its program headers are cut short")?;
    let loaded = headers.iter().filter(|header| header.p_type(Le) == elf::PT_LOAD);
    let segments = loaded.map(|header| read_segment(image, header)).collect::<Result<Vec<_>, _>>()?;
    if header.e_type(Le) != elf::ET_DYN || segments.first().is_none_or(|first| first.range.start != 0) {
        return Err("it is not a static PIE");
    }
    if !segments.is_sorted_by(|earlier, later| earlier.range.end <= later.range.start) {
        return Err("two of its segments share a page");
    }
    if segments.last().is_some_and(|last| last.range.end > crate::MAX_IMAGE) {
        return Err("it takes more than 64 MiB");
    }
    let is_code = |entry: &usize| segments.iter().any(|it| it.range.contains(entry) && it.info.flags == PageFlags::RX);
    let entry = header.e_entry(Le).try_into().ok().filter(is_code).ok_or("its entry point is not in its code")?;
    Ok((segments, entry))
}

fn read_segment<'a>(image: &'a [u8], header: &ProgramHeader64<Le>) -> Result<Pages<'a>, &'static str> {
    let number = |value: u64| u32::try_from(value).map(|value| value as usize).map_err(|_| "a segment is too large");
    let (start, length) = (number(header.p_vaddr(Le))?, number(header.p_memsz(Le))?);
    let bytes = header.data(Le, image).ok().filter(|bytes| bytes.len() <= length).ok_or("a segment is cut short")?;
    let flags = match [elf::PF_W, elf::PF_X].map(|flag| header.p_flags(Le).contains(flag)) {
        [false, false] => PageFlags::R,
        [true, false] => PageFlags::RW,
        [false, true] => PageFlags::RX,
        [true, true] => return Err("a segment is both writable and executable"),
    };
    Ok(Pages::new(start..start + length, PageType::Regular, flags, bytes))
}
