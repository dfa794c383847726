//! Carrying out one instruction that writes a page and also has it at another address.
//!
//! An enclave cannot show one page twice, and cannot single-step. So each address gets a copy, the instruction runs from
//! the end of a spare page, which makes the next fetch fault, and the bytes that changed go back to the object.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_abi::PAGE_SIZE;
use cloister_platform::sync::Mutex;
use cloister_platform::{Cpu, CpuFault, Exit, Protection, Registers};
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::commit::Miss;
use crate::frame::ZEROS;
use crate::table::Table;

/// How much is kept free above the guest's addresses: the spare page, and one that is never present.
pub const RESERVED: usize = 2 * PAGE_SIZE;

/// Held while a spare page is present. The parts of one enclave have the same.
static SPARE: Mutex<()> = Mutex::new(());

/// What is left of `range` for the guest. The spare page is the next.
pub fn below_spare(range: Range<usize>) -> Range<usize> {
    range.start..range.start.max(range.end - RESERVED)
}

/// The length of the instruction that starts `code`, if it would do the same at any address and then go on.
///
/// The decoder must be the verifier's. One that read a domain's instruction as longer would move the next one too,
/// unexamined, and one that missed an operand relative to `rip` would aim it outside the slot.
pub fn movable_length(code: &[u8]) -> Option<usize> {
    let instruction = Decoder::new(64, code, DecoderOptions::NONE).decode();
    let goes_on = instruction.flow_control() == FlowControl::Next;
    (goes_on && !instruction.is_ip_rel_memory_operand()).then(|| instruction.len())
}

impl Table {
    /// Runs `code`, which is the instruction at `rip`, with the object's page at `page` also at those of `others` that
    /// show it. No other thread may be running. It gives no exit if the instruction finished or should be tried again.
    pub fn step(
        &self,
        (cpu, registers): (&mut dyn Cpu, &mut Registers),
        (code, spare): (&[u8], usize),
        page: usize,
        others: impl Iterator<Item = usize>,
    ) -> Result<Option<Exit>, Miss> {
        // Moving the bytes makes them executable, which in a domain only verified ones may be.
        for address in [registers.rip, registers.rip + code.len() - 1] {
            self.allowing(address, Protection::EXECUTE)?;
        }
        let shown_at = |page| {
            let region = self.regions.at(page).filter(|_| !self.private.contains_key(&page))?;
            let source = region.source.as_ref()?;
            let protection = if source.shared { region.protection } else { region.protection - Protection::WRITE };
            Some((&source.book, source.offset_of(page), protection))
        };
        let Some((book, offset, _)) = shown_at(page) else { return Ok(None) };
        let twin = |page| {
            let (other, at, protection) = shown_at(page)?;
            (core::ptr::eq(&**other, &**book) && at == offset).then_some((page, protection))
        };
        let mut twins: Vec<_> = others.filter_map(twin).collect();
        twins.sort_unstable_by_key(|&(page, _)| page);
        twins.dedup();

        // The lock keeps every other process from the page, so a locked instruction stays atomic.
        let (_spare, mut ledger, mut before) = (SPARE.lock(), book.lock(), vec![0; PAGE_SIZE]);
        if offset >= ledger.end() {
            return Err(Miss::PastTheEnd);
        }
        ledger.recall(offset..offset + PAGE_SIZE, |_| true);
        ledger.read(offset, &mut before);
        for &(page, protection) in &twins {
            self.enclave.add(page..page + PAGE_SIZE, protection, Some(&before));
        }
        let exit = self.run_moved(cpu, registers, code, spare);

        let (mut merged, mut after) = (before.clone(), vec![0; PAGE_SIZE]);
        for &(page, protection) in &twins {
            if protection.contains(Protection::WRITE) {
                self.enclave.read_present(page, &mut after);
                (0..PAGE_SIZE).filter(|&at| after[at] != before[at]).for_each(|at| merged[at] = after[at]);
            }
            self.enclave.remove(core::slice::from_ref(&(page..page + PAGE_SIZE)));
        }
        ledger.write(offset, &merged).map_err(|_| Miss::PastTheEnd)?;
        Ok(exit)
    }

    fn run_moved(&self, cpu: &mut dyn Cpu, registers: &mut Registers, code: &[u8], spare: usize) -> Option<Exit> {
        let (home, page) = (registers.rip, spare..spare + PAGE_SIZE);
        let (start, bytes) = (page.end - code.len(), [&ZEROS[code.len()..], code].concat());
        self.enclave.add(page.clone(), Protection::READ | Protection::EXECUTE, Some(&bytes));
        registers.rip = start;
        let exit = cpu.run(registers);
        registers.rip = registers.rip.wrapping_sub(start).wrapping_add(home);
        self.enclave.remove(core::slice::from_ref(&page));
        match exit {
            Exit::Fault(fault) if (spare..spare + RESERVED).contains(&fault.address) => {
                let address = fault.address.wrapping_sub(start).wrapping_add(home);
                (fault.vector != crate::cpu::PAGE_FAULT).then_some(Exit::Fault(CpuFault { address, ..fault }))
            }
            exit => Some(exit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::movable_length;

    #[test]
    fn an_instruction_moves_alone_and_only_if_it_ignores_its_address() {
        let cases: [(&str, &[u8], bool); 10] = [
            ("rep movsb", &[0xf3, 0xa4], true),
            ("lock xadd %eax,%gs:(%edi)", &[0x65, 0x67, 0xf0, 0x0f, 0xc1, 0x07], true),
            ("kmovq %k1,(%rdi)", &[0xc4, 0xe1, 0xf8, 0x91, 0x0f], true),
            ("kmovq %k1,0(%rip)", &[0xc4, 0xe1, 0xf8, 0x91, 0x0d, 0, 0, 0, 0], false),
            ("vmovups %zmm0,0(%rip){%k1}", &[0x62, 0xf1, 0x7c, 0x49, 0x11, 0x05, 0, 0, 0, 0], false),
            ("push 0(%eip)", &[0x67, 0xff, 0x35, 0, 0, 0, 0], false),
            ("call *(%rdi)", &[0xff, 0x17], false),
            ("ret", &[0xc3], false),
            ("syscall", &[0x0f, 0x05], false),
            ("no instruction", &[0x06], false),
        ];
        for (name, bytes, moves) in cases {
            assert_eq!(movable_length(&[bytes, &[0x90; 15]].concat()), moves.then_some(bytes.len()), "{name}");
            assert_eq!(movable_length(&bytes[..bytes.len() - 1]), None, "{name}, cut short");
        }
    }
}
