//! The system calls. A handler takes typed arguments and returns a `Result`; only the dispatcher turns that into `rax`.

mod aio;
mod fs;
mod futex;
mod identity;
mod io;
mod ipc;
mod memory;
mod mqueue;
mod pidfd;
mod poll;
mod prctl;
mod process;
mod schedule;
mod signal;
mod socket;
mod system;
mod table;
mod time;

use cloister_abi::trace;
pub use table::Call;
pub(crate) use table::{Argument, Handler, syscall_table};

use crate::prelude::*;
use crate::signal::InterruptedCall;

const TABLES: &[&[Call]] = &[
    aio::CALLS,
    fs::CALLS,
    futex::CALLS,
    identity::CALLS,
    io::CALLS,
    ipc::CALLS,
    memory::CALLS,
    mqueue::CALLS,
    pidfd::CALLS,
    poll::CALLS,
    prctl::CALLS,
    process::CALLS,
    schedule::CALLS,
    signal::CALLS,
    socket::CALLS,
    system::CALLS,
    time::CALLS,
];

static BY_NUMBER: [Option<&Call>; 512] = {
    let mut calls = [None; 512];
    let mut tables = TABLES;
    while let [table, other_tables @ ..] = tables {
        let mut rows = *table;
        while let [row, other_rows @ ..] = rows {
            assert!(calls[row.number as usize].replace(row).is_none(), "a system call has two rows");
            rows = other_rows;
        }
        tables = other_tables;
    }
    calls
};

/// Every system call that is implemented, in order of number.
pub fn calls() -> impl Iterator<Item = &'static Call> {
    BY_NUMBER.iter().copied().flatten()
}

impl Task {
    /// Makes the system call that the registers describe.
    #[inline(always)]
    pub(crate) fn system_call(&self) {
        let registers = self.registers.borrow();
        // Linux ignores the high half of the number.
        let (number, arguments) = (u32::from_register(registers.rax).widen(), registers.arguments());
        drop(registers);
        let result =
            if self.kernel.trace { self.traced_call(number, &arguments) } else { self.call(number, &arguments) };
        match result {
            Err(error @ (Errno::ERESTARTSYS | Errno::ERESTARTNOINTR | Errno::ERESTARTNOHAND)) => {
                self.registers.borrow_mut().rax = Errno::EINTR.to_register();
                self.deliver_signals(Some(InterruptedCall { number, error }));
            }
            // A temporary mask stays for the signal that interrupted the call.
            Err(Errno::EINTR) => {
                self.registers.borrow_mut().rax = Errno::EINTR.to_register();
                self.forget_deadline();
                self.deliver_signals(None);
            }
            _ => {
                self.registers.borrow_mut().rax = result.unwrap_or_else(Errno::to_register);
                self.forget_deadline();
                self.restore_mask();
            }
        }
    }

    /// Runs a system call's handler.
    pub(crate) fn call(&self, number: usize, arguments: &[usize; 6]) -> SysResult {
        let call = BY_NUMBER.get(number).copied().flatten().ok_or(Errno::ENOSYS)?;
        (call.run)(self, arguments)
    }

    #[cold]
    fn traced_call(&self, number: usize, arguments: &[usize; 6]) -> SysResult {
        let read = |address, buffer: &mut [u8]| self.memory.copy_in(address, buffer);
        let before = trace::must_format_before(number).then(|| trace::format_arguments(number, arguments, None, &read));
        let result = self.call(number, arguments);
        let shown = (!self.is_exiting()).then_some(result);
        let call = before.unwrap_or_else(|| trace::format_arguments(number, arguments, shown, &read));
        self.kernel.log.write(&format!("[{}] {call}{}\n", self.thread.id, trace::format_result(number, shown)));
        result
    }
}
