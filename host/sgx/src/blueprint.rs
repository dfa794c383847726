//! What enclaves are built from.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::linux::general::{PROT_EXEC, PROT_READ, PROT_WRITE};
use cloister_enclave_abi::{Layout, SSA_FRAME_PAGES};
use cloister_sgx_abi::{Attributes, PAGE_SIZE, PageFlags, PageType, SecInfo, Secs, SigStruct};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Linux adds pages only from addresses that start one.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(4096))]
pub(crate) struct Page([u8; PAGE_SIZE]);

/// Neighbouring pages of one kind.
pub(crate) struct Part {
    pub range: Range<usize>,
    pub info: SecInfo,
    pub contents: Vec<Page>,
}

impl Part {
    /// The most that Linux lets these pages be mapped with. It wants a TCS readable and writable, as the processor does.
    pub fn protection(&self) -> u32 {
        let flags = if self.info.page_type == PageType::Tcs as u8 { PageFlags::RW } else { self.info.flags };
        let bits = [(PageFlags::R, PROT_READ), (PageFlags::W, PROT_WRITE), (PageFlags::X, PROT_EXEC)];
        bits.into_iter().filter(|&(flag, _)| flags.contains(flag)).map(|(_, bit)| bit).sum()
    }
}

/// An enclave, in the form that Linux takes. Any number can be built from one.
pub struct Blueprint {
    pub(crate) secs: Box<Secs>,
    pub(crate) parts: Vec<Part>,
    pub(crate) signature: Box<SigStruct>,
    /// The size of the enclave's range.
    pub size: usize,
    /// The address of the first thread's control structure.
    pub tcs: usize,
}

impl Blueprint {
    /// The enclave is at address zero. It has the attributes that `signature` asks for, and the XSAVE components in `xfrm`.
    pub fn new(layout: &Layout<'_>, signature: &SigStruct, xfrm: u64) -> Self {
        let secs = Secs {
            size: layout.size as u64,
            ssa_frame_size: SSA_FRAME_PAGES,
            misc_select: signature.misc_select,
            attributes: Attributes { flags: signature.attributes.flags, xfrm },
            ..Secs::default()
        };
        let parts = layout.pages.iter().map(|pages| {
            let mut contents: Vec<_> = pages.range.clone().step_by(PAGE_SIZE).map(|_| Page::new_zeroed()).collect();
            contents.as_mut_bytes().copy_from_slice(&pages.contents());
            Part { range: pages.range.clone(), info: pages.info, contents }
        });
        let (size, tcs) = (layout.size, layout.tcs);
        Self { secs: secs.into(), parts: parts.collect(), signature: Box::new(*signature), size, tcs }
    }

    /// The same enclave, `distance` bytes higher. That is a multiple of its size.
    #[must_use]
    pub fn moved(mut self, distance: usize) -> Self {
        self.secs.base += distance as u64;
        self.tcs += distance;
        for part in &mut self.parts {
            part.range = part.range.start + distance..part.range.end + distance;
        }
        self
    }

    #[expect(clippy::cast_possible_truncation, reason = "addresses have 64 bits")]
    pub(crate) fn range(&self) -> Range<usize> {
        self.secs.base as usize..self.secs.base as usize + self.size
    }
}
