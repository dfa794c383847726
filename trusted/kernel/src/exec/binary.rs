//! An ELF file that is ready to map. A domain's has been verified, and is kept for the next time.

use core::ops::Range;

use cloister_domain_abi::GUEST;
use cloister_platform::{Code, MemoryObject, Protection, SpaceKind};

use super::elf::{Elf, Segment};
use super::{ExecError, script};
use crate::domain::{self, Breach, Kept, Source, Subject};
use crate::file::OpenFile;
use crate::memory::{FileLabel, copy_from_file, page_down};
use crate::prelude::*;

/// Up to this much of a domain's data is copied too. A slot can keep mappings of a copy from one tenant to the next.
const MOST_DATA: usize = 1 << 20;

/// What was read of an ELF file.
pub struct Contents {
    pub elf: Elf,
    /// For a domain, each segment's code if it has any.
    pub code: Vec<Option<Arc<dyn Code>>>,
    /// A copy of the other segments' pages, at the offsets that they have in the file.
    pub data: Option<Arc<dyn MemoryObject>>,
}

/// An ELF file whose headers have been checked.
pub struct Binary {
    pub file: Arc<OpenFile>,
    pub contents: Arc<Kept<Contents>>,
    /// For a domain, the label of its copies.
    pub label: Option<Arc<FileLabel>>,
}

/// What a file that may be executed turns out to be.
pub enum Form {
    /// A script, with what follows its `#!`.
    Script(Vec<u8>),
    Binary(Binary),
}

impl Form {
    /// Reads a file. A dynamic linker is for the `kind` of address space that its program needs, whatever it says itself.
    pub fn read(task: &Task, file: Arc<OpenFile>, kind: Option<SpaceKind>) -> Result<Self, ExecError> {
        let (source, cache) = (Source::of(task, &file)?, &task.kernel.code);
        let fits = |kept: &Arc<Kept<Contents>>| kind.unwrap_or(kept.elf.kind()) == SpaceKind::Domain;
        let contents = match cache.find(&source, Subject::Program).filter(fits) {
            Some(contents) => contents,
            None => {
                let start = read_start(&source)?;
                if let Some(line) = start[..start.len().min(script::START_SIZE)].strip_prefix(b"#!") {
                    return Ok(Self::Script(line.to_vec()));
                }
                let elf = parse(&source, &start)?;
                if kind.unwrap_or(elf.kind()) == SpaceKind::Ordinary {
                    return Binary::ordinary(task, file, elf).map(Self::Binary);
                }
                cache.make(&source, Subject::Program, || Contents::verify(&source))?
            }
        };
        let label = FileLabel::of_copy(file.path(task), &source.metadata, contents.charge(task.kernel)?);
        Ok(Self::Binary(Binary { file, contents, label: Some(label) }))
    }
}

/// The first page, which mostly holds all the headers.
fn read_start(source: &Source<'_>) -> Result<Vec<u8>> {
    let mut start = vec![0; PAGE_SIZE];
    let count = source.read(0, &mut start)?;
    start.truncate(count);
    Ok(start)
}

fn parse(source: &Source<'_>, start: &[u8]) -> Result<Elf, ExecError> {
    let read =
        |offset: u64, buffer: &mut [u8]| match start.get(offset.widen()..).and_then(|rest| rest.get(..buffer.len())) {
            Some(known) => {
                buffer.copy_from_slice(known);
                Ok(known.len())
            }
            None => source.read(offset, buffer),
        };
    Elf::parse(start, source.metadata.size, &read).map_err(ExecError::Format)
}

impl Binary {
    /// The kind of address space that it was made ready for. Its headers may have changed since they asked for that.
    pub fn kind(&self) -> SpaceKind {
        if self.label.is_some() { SpaceKind::Domain } else { SpaceKind::Ordinary }
    }

    fn ordinary(task: &Task, file: Arc<OpenFile>, elf: Elf) -> Result<Self, ExecError> {
        if task.kernel.domains_only {
            return Err(ExecError::Ordinary);
        }
        if elf.executable_stack || elf.segments.iter().any(Segment::is_writable_code) {
            task.kernel.policy.may_generate(task).map_err(|_| ExecError::WritableCode)?;
        }
        Ok(Self { file, contents: Kept::new(Contents { elf, code: Vec::new(), data: None }, 0), label: None })
    }
}

impl Contents {
    /// Reads a domain's file afresh, and verifies all its code.
    fn verify(source: &Source<'_>) -> Result<Arc<Kept<Self>>, ExecError> {
        let elf = parse(source, &read_start(source)?)?;
        check_layout(&elf).map_err(ExecError::Refused)?;
        let (code, data): (Vec<_>, Vec<_>) = elf.segments.iter().partition(|segment| is_code(segment));
        let bytes = |segments: &[&Segment]| segments.iter().map(|segment| segment.file_pages().1).sum::<usize>();
        let data = if bytes(&data) <= MOST_DATA { data } else { Vec::new() };
        let length = bytes(&code) + bytes(&data);
        let _room = domain::room_for(source.task.kernel, length)?;

        let verify =
            |segment: &Segment| domain::verify(source, segment.file_pages(), page_down(segment.addresses.start));
        let code = elf.segments.iter().map(|segment| is_code(segment).then(|| verify(segment)).transpose());
        let code = code.collect::<Result<_, _>>()?;
        let data = (bytes(&data) > 0).then(|| copy_data(source, &data)).transpose()?;
        Ok(Kept::new(Self { elf, code, data }, length))
    }
}

fn is_code(segment: &Segment) -> bool {
    segment.protection.contains(Protection::EXECUTE)
}

/// Checks that each piece of code could be mapped whole, and stay so.
fn check_layout(elf: &Elf) -> Result<(), Breach> {
    if elf.span.len() > GUEST.len() || !elf.relocatable && (elf.span.start < GUEST.start || GUEST.end < elf.span.end) {
        return Err(Breach::OutOfBounds);
    }
    let overlap = |one: Range<usize>, other: Range<usize>| one.start < other.end && other.start < one.end;
    elf.segments.iter().filter(|segment| is_code(segment)).try_for_each(|code| {
        let (start, present) = (code.addresses.start, (code.contents.end - code.contents.start).widen());
        if code.protection.contains(Protection::WRITE) || present < code.addresses.len() {
            Err(Breach::Writable(start))
        } else if elf.segments.iter().filter(|other| overlap(code.pages(), other.pages())).count() > 1 {
            Err(Breach::SharedPage(start))
        } else {
            Ok(())
        }
    })
}

fn copy_data(source: &Source<'_>, segments: &[&Segment]) -> Result<Arc<dyn MemoryObject>> {
    let copy = source.task.kernel.platform.new_object()?;
    let parts = || segments.iter().map(|segment| segment.file_pages());
    copy.resize(parts().map(|(offset, length)| offset + length as u64).max().unwrap_or(0))?;
    for (offset, length) in parts() {
        let store = |done, piece: &mut [u8]| copy.write(offset + done as u64, piece);
        copy_from_file(source.task, &|offset, buffer| source.read(offset, buffer), (offset, length), store)?;
    }
    Ok(copy)
}
