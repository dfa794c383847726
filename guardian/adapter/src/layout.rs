//! Lays out an adapted file, and the address space that Linux makes from it.
//!
//! The program keeps its addresses. After it come the linker, the libraries' files, the return from a signal, the file's
//! first page and the envelope.

use std::os::unix::ffi::OsStrExt;

use cloister_guardian_format::envelope::{self, Draft};
use cloister_guardian_format::{Library, Linker, Manifest, PAGE, Rights, Segment, SigningKey, USER_END};
use sha2::{Digest, Sha256};

use crate::Fault;
use crate::elf::Object;
use crate::header::{self, Mapping};
use crate::libraries::Linked;

/// The most that a program and its libraries may take.
pub const MAX_INPUT: usize = 512 << 20;
/// What is left unmapped between the parts, so that an overrun faults.
const GAP: usize = 16 * PAGE;

#[derive(Default)]
struct Layout {
    /// Still in the clear.
    body: Vec<u8>,
    segments: Vec<Segment>,
    mappings: Vec<Mapping>,
}

impl Layout {
    /// The lowest address for the next part.
    fn free(&self) -> usize {
        self.mappings.last().map_or(0, |last| last.addresses.end + GAP)
    }

    /// Adds whole pages to the body, and gives the index of the first.
    fn append(&mut self, bytes: &[u8]) -> usize {
        let page = self.body.len() / PAGE;
        self.body.extend(bytes);
        self.body.resize(self.body.len().next_multiple_of(PAGE), 0);
        page
    }

    /// Maps the body from `page` to its present end at `start`, and then zeros as far as `end`.
    fn map(&mut self, page: usize, start: usize, end: Option<usize>, rights: Rights) {
        let contents = Manifest::BODY + page * PAGE..Manifest::BODY + self.body.len();
        let middle = start + contents.len();
        let end = end.unwrap_or(middle);
        let parts = [(start..middle, Some(page)), (middle..end, None)];
        let parts = parts.into_iter().filter(|(range, _)| !range.is_empty());
        self.segments.extend(parts.map(|(range, page)| Segment { range, rights, page }));
        self.mappings.extend((start < end).then_some(Mapping { addresses: start..end, contents, rights }));
    }

    fn load(&mut self, object: &Object, base: usize) -> Result<(), Fault> {
        for load in &object.loads {
            if self.body.len() + load.contents.len() > MAX_INPUT {
                return Err(Fault::TooLarge);
            }
            let page = self.append(&object.bytes[load.contents.clone()]);
            self.map(page, base + load.addresses.start, Some(base + load.addresses.end), load.rights);
        }
        Ok(())
    }

    fn link(&mut self, Linked { linker, libraries }: &Linked) -> Result<Linker, Fault> {
        let base = self.free();
        self.load(linker, base)?;
        let (start, first) = (self.free(), self.body.len() / PAGE);
        let libraries = libraries.iter().map(|(name, library)| {
            let page = self.append(&library.bytes);
            let address = start + (page - first) * PAGE;
            Library { name: name.as_bytes().into(), page, size: library.bytes.len(), address }
        });
        let libraries = libraries.collect();
        self.map(first, start, None, Rights::READ);
        Ok(Linker { range: base..start, entry: base.wrapping_add(linker.entry), libraries })
    }
}

/// The bytes of the adapted file.
pub fn build(program: &Object, linked: Option<&Linked>, draft: Draft, signer: &SigningKey) -> Result<Vec<u8>, Fault> {
    let mut layout = Layout::default();
    layout.load(program, 0)?;
    let linker = linked.map(|linked| layout.link(linked)).transpose()?;
    let (signal_return, page) = (layout.free(), layout.append(&header::signal_return()));
    layout.map(page, signal_return, None, Rights::EXECUTE);
    let start = layout.free();
    let Layout { mut body, segments, mut mappings } = layout;
    if body.len() > MAX_INPUT || start + envelope::MAX_SIZE >= USER_END {
        return Err(Fault::TooLarge);
    }

    let mut manifest = Manifest {
        relocatable: program.relocatable,
        anchor: start + header::LAUNCH,
        entry: program.entry,
        headers: program.headers,
        header_count: program.header_count,
        signal_return,
        segments,
        linker,
        tags: body.chunks_mut(PAGE).enumerate().map(|(index, page)| draft.cipher().seal(index, page)).collect(),
        digest: [0; 32],
    };
    mappings.push(Mapping {
        addresses: start..start + header::SIZE,
        contents: 0..header::SIZE,
        rights: Rights::EXECUTE,
    });
    let (address, offset) = (start + header::SIZE, Manifest::BODY + body.len());
    let size = envelope::size(&manifest).ok_or(Fault::TooLarge)?;
    let envelope =
        Mapping { addresses: address..address + size, contents: offset..offset + size, rights: Rights::READ };

    let mut file = header::page(program.relocatable, start, &mappings, &envelope);
    file.append(&mut body);
    manifest.digest = Sha256::digest(&file).into();
    file.extend(draft.seal(&manifest, signer).ok_or(Fault::TooLarge)?);
    Ok(file)
}
