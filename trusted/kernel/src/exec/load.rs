//! Mapping a program into an empty address space.

use cloister_abi::linux::auxvec;
use cloister_platform::{Protection, Registers};

use super::binary::Contents;
use super::elf::{HEADER_SIZE, Segment};
use super::{Binary, Program, stack};
use crate::memory::{Image, Mapping, Pages, Placement, Region, Role, page_down, page_up};
use crate::prelude::*;
use crate::process::TICKS_PER_SECOND;

/// `rflags` with only its fixed bit and the interrupt flag set.
const INITIAL_FLAGS: usize = 0x202;

impl Program {
    /// Maps the program, its dynamic linker, the vDSO and the stack, and points `task` at the first instruction.
    pub fn load(self, task: &Task) -> Result<()> {
        let (memory, elf) = (&task.memory, &self.main.contents.elf);
        let bias = self.main.map(task, Some(memory.layout.program))?;
        let stub_room = if self.linker.is_none() { memory.layout.stub_room } else { 0 };
        let heap = bias.wrapping_add(elf.span.end) + stub_room + memory.layout.heap_gap;
        let code = |region: &Region| region.protection.contains(Protection::EXECUTE).then(|| region.range.clone());
        let code = memory.find_in_regions(0..usize::MAX, code).unwrap_or_default();
        let linker = self
            .linker
            .as_ref()
            .map(|linker| linker.map(task, None).map(|bias| (bias, linker.contents.elf.entry)))
            .transpose()?;
        let vdso = || memory.map(&Mapping::code(task, &task.kernel.vdso, Role::Vdso)?, Placement::Near(0));
        let vdso = (!memory.is_domain()).then(vdso).transpose()?.map(|address| (auxvec::AT_SYSINFO_EHDR, address));

        let (user, group) = (task.credentials().user, task.credentials().group);
        let is_secure = user.real != user.effective || group.real != group.effective;
        memory.swap_dumpable(Some(!is_secure));
        let facts = [
            (auxvec::AT_MINSIGSTKSZ, task.signal_frame_size()),
            (auxvec::AT_HWCAP, task.kernel.platform.hardware_capabilities()),
            (auxvec::AT_PAGESZ, PAGE_SIZE),
            (auxvec::AT_CLKTCK, TICKS_PER_SECOND.widen()),
            (auxvec::AT_PHDR, bias.wrapping_add(elf.headers.0)),
            (auxvec::AT_PHENT, HEADER_SIZE),
            (auxvec::AT_PHNUM, elf.headers.1),
            (auxvec::AT_BASE, linker.map_or(0, |(bias, _)| bias)),
            (auxvec::AT_FLAGS, 0),
            (auxvec::AT_ENTRY, bias.wrapping_add(elf.entry)),
            (auxvec::AT_UID, user.real.widen()),
            (auxvec::AT_EUID, user.effective.widen()),
            (auxvec::AT_GID, group.real.widen()),
            (auxvec::AT_EGID, group.effective.widen()),
            (auxvec::AT_SECURE, usize::from(is_secure)),
            // Without the bit for FSGSBASE, a program sets GS by a system call, so the kernel knows to unpatch it.
            (auxvec::AT_HWCAP2, 0),
        ];
        let (base, entry) = linker.unwrap_or((bias, elf.entry));
        let (file, facts) = (Some(self.main.file.clone()), Vec::from_iter(vdso.into_iter().chain(facts)));
        let image = Image { file, code, ..stack::build(task, self, &facts)? };
        let (rip, rsp) = (base.wrapping_add(entry), image.stack);
        *task.registers.borrow_mut() = Registers { rip, rsp, rflags: INITIAL_FLAGS, ..Registers::default() };
        memory.set_image(image, heap);
        Ok(())
    }
}

impl Binary {
    /// Maps every segment, and returns what was added to their addresses. A relocatable file goes at `preferred`, or
    /// else among the libraries.
    fn map(&self, task: &Task, preferred: Option<usize>) -> Result<usize> {
        let elf = &self.contents.elf;
        let mut bias = 0;
        if elf.relocatable {
            let room = || task.memory.find_room_for_code(elf.span.len() + elf.alignment - PAGE_SIZE);
            bias = preferred.map_or_else(room, Ok)?.next_multiple_of(elf.alignment).wrapping_sub(elf.span.start);
        }
        (0..elf.segments.len()).try_for_each(|index| self.map_segment(task, index, bias))?;
        Ok(bias)
    }

    /// The pages of the file that a segment shows, or the copy of them.
    fn mapping(&self, task: &Task, index: usize) -> Result<Mapping> {
        let Contents { elf, code, data } = &**self.contents;
        let (part, protection) = (elf.segments[index].file_pages(), elf.segments[index].protection);
        let copy = code.get(index).cloned().flatten().map(Pages::Code).or_else(|| data.clone().map(Pages::Object));
        match copy.zip(self.label.clone()) {
            Some((pages, label)) => Ok(Mapping::of_copy(pages, label, part, protection)),
            None => Mapping::of_file(task, &self.file, part, protection, false),
        }
    }

    fn map_segment(&self, task: &Task, index: usize, bias: usize) -> Result<()> {
        let Segment { addresses, contents, protection } = self.contents.elf.segments[index].clone();
        let start = addresses.start.wrapping_add(bias);
        let (contents_end, end) = (start + (contents.end - contents.start).widen(), start + addresses.len());
        let page_end = |address| page_up(address).ok_or(Errno::ENOMEM);
        let mut mapped = page_down(start)..page_down(start);

        if !contents.is_empty() {
            mapped.end = page_end(contents_end)?;
            task.memory.map(&self.mapping(task, index)?, Placement::Over(mapped.start))?;
            // What follows in the file's last page belongs to something else.
            if end > contents_end && protection.contains(Protection::WRITE) {
                task.memory.write_slice(UserPtr::new(contents_end), &[0_u8; PAGE_SIZE][..mapped.end - contents_end])?;
            }
        }
        if end > mapped.end {
            let protection = protection | Protection::READ | Protection::WRITE;
            task.memory.map(&Mapping::zeros(page_end(end)? - mapped.end, protection), Placement::Over(mapped.end))?;
        }
        Ok(())
    }
}
