//! Sorts the traps from EL1.

use cloister_guardian_core::{Control, Reply};

use crate::registers::{self, read, write};
use crate::{MONITOR, Monitor, power, view};

const HYPERVISOR_CALL: usize = 0x16;
const SECURE_MONITOR_CALL: usize = 0x17;
const REGISTER_ACCESS: usize = 0x18;

/// x0 to x30, as they were at the trap and will be after it.
pub type General = [usize; 31];

pub extern "C" fn trap(general: &mut General) {
    let Some(monitor) = MONITOR.get() else { power::halt(format_args!("a trap before the start")) };
    let Monitor { guardian, views } = &mut *monitor.lock();
    let (core, syndrome) = (registers::core(), read!(esr_el2));
    let [x0, x1, x2, x3, x4, x5, x6, ..] = *general;
    match syndrome >> 26 {
        // While a protected thread runs, only the secure vectors can make a call.
        HYPERVISOR_CALL if let Some(registers) = guardian.registers(core) => {
            let (vector, exception) = view::save_thread(registers, general);
            if let Some(handover) = guardian.exception(core, exception) {
                views.leave(core, vector, &handover, general);
            }
        }
        HYPERVISOR_CALL => match guardian.call(core, [x0, x1, x2, x3, x4, x5, x6]) {
            Reply::Return(answer) => general[..2].copy_from_slice(&answer),
            Reply::Enter { view, kernel_stack } => views.enter(core, view, kernel_stack),
        },
        SECURE_MONITOR_CALL => {
            general[0] = power::serve([x0, x1, x2], guardian.is_sealed());
            skip_instruction();
        }
        REGISTER_ACCESS if let Some(register) = written_register(syndrome) => {
            // The last number is the zero register's.
            guardian.write_control(core, register, general.get(syndrome >> 5 & 31).copied().unwrap_or(0));
            skip_instruction();
        }
        _ => power::halt(format_args!("an unknown trap: {syndrome:#x}")),
    }
    if let Some(registers) = guardian.registers(core) {
        view::load_thread(registers, general);
    }
}

fn written_register(syndrome: usize) -> Option<Control> {
    let field = |shift: u32, bits: u32| syndrome >> shift & ((1 << bits) - 1);
    let (is_read, op0, op1) = (field(0, 1), field(20, 2), field(14, 3));
    let register = match (field(10, 4), field(1, 4), field(17, 3)) {
        (1, 0, 0) => Control::Sctlr,
        (2, 0, 0) => Control::Ttbr0,
        (2, 0, 1) => Control::Ttbr1,
        (2, 0, 2) => Control::Tcr,
        (5, 1, 0) => Control::Afsr0,
        (5, 1, 1) => Control::Afsr1,
        (5, 2, 0) => Control::Esr,
        (6, 0, 0) => Control::Far,
        (10, 2, 0) => Control::Mair,
        (10, 3, 0) => Control::Amair,
        (13, 0, 1) => Control::Contextidr,
        _ => return None,
    };
    ((is_read, op0, op1) == (0, 3, 0)).then_some(register)
}

fn skip_instruction() {
    // SAFETY: EL1 goes on one instruction later, with the privilege that it had.
    unsafe { write!(elr_el2, read!(elr_el2).wrapping_add(4)) }
}
