//! What passes in the registers, each way.

use cloister_enclave_abi::Exit;
use cloister_probe::{KEEP, LEAK, MODES, SECRET};
use cloister_sgx_abi::GprSgx;
use cloister_sgx_model::{Ending, State};
use zerocopy::IntoBytes;

use crate::host::{Host, RETURN, told};

/// IF, no x87 value or exception, and the default modes.
const PLAIN_MODES: usize = 0x02_1f80_0000_037f;

/// Sets DF, NT, AC and ID, changes rounding and precision, unmasks every exception and fills x87's stack.
pub fn poison(state: &mut State) {
    state.registers.rflags |= 1 << 10 | 1 << 14 | 1 << 18 | 1 << 21;
    state.extended[..5].copy_from_slice(&[0x40, 0x0c, 0, 0, 0xff]);
    state.extended[24..26].copy_from_slice(&[0x40, 0xe0]);
    state.extended[512] |= 0b11;
}

fn count_secrets(bytes: &[u8]) -> usize {
    bytes.chunks(8).filter(|word| [SECRET, SECRET >> 20].iter().any(|secret| *word == secret.to_le_bytes())).count()
}

pub fn holds_secret(state: &State) -> bool {
    count_secrets(state.registers.as_bytes()) + count_secrets(&state.extended) != 0
}

crate::cases! {
    fn the_hosts_modes_do_not_get_in() {
        let mut thread = Host::new().first_thread();
        thread.meddle = poison;
        assert_eq!(thread.run(thread.start(MODES, 0)), told(PLAIN_MODES));
        assert_eq!(thread.run(RETURN), told(PLAIN_MODES));
    }

    fn the_processor_alone_would_let_registers_out() {
        let mut thread = Host::new().first_thread();
        let exit = thread.run_until(thread.start(LEAK, 0), |exit| matches!(exit, Exit::Allocate { .. }));
        assert_eq!(thread.enter(thread.serve(exit).unwrap()), Ending::Exited);
        assert!(count_secrets(thread.state.registers.as_bytes()) >= 4);
        assert!(count_secrets(&thread.state.extended) >= 3);
    }

    fn an_exit_clears_the_registers_and_its_return_restores_them() {
        let mut thread = Host::new().first_thread();
        thread.meddle = poison;
        assert_eq!(thread.run(thread.start(KEEP, 0)), told(0));
        let GprSgx { rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15, rflags, .. } = thread.state.registers;
        assert_eq!(([rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15], rflags), ([0; _], 0x202));
        assert!(!holds_secret(&thread.state));
        assert_eq!(thread.run(RETURN), told(1));
    }
}
