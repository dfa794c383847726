//! Signals, with the frames that the kernel builds in guest memory.

use std::mem::offset_of;

use cloister_platform::Registers;

use super::prelude::*;

/// Places in `struct ucontext` and `siginfo_t`.
const SAVED_REGISTERS: usize = 40;
const EXTENDED_STATE: usize = 224;
const FAULT_ADDRESS: usize = 16;

#[test]
fn a_handler_gets_a_frame_on_its_stack_and_the_state_in_it_comes_back() {
    run(|guest, _| {
        let stack = guest.map(4, ANONYMOUS, -1);
        sys!(guest, sigaltstack([stack, 0, 4 * PAGE_SIZE], 0)).unwrap();
        guest.on_signal(SIGUSR1, SA_SIGINFO | SA_ONSTACK, move |guest| {
            let entry = guest.registers.get();
            assert!((stack..stack + 4 * PAGE_SIZE).contains(&entry.rsp) && entry.rsp % 16 == 8);
            assert_eq!((entry.rdi, guest.load(entry.rsi), guest.xmm0.get()), (SIGUSR1.widen(), SIGUSR1, 0));
            assert_eq!(guest.load::<Registers>(entry.rdx + SAVED_REGISTERS).r12, 12);
            guest.store(entry.rdx + SAVED_REGISTERS + offset_of!(Registers, r13), &13_usize);
            guest.registers.set(Registers { r12: 0, ..entry });
            guest.xmm0.set(1);
        });
        guest.registers.update(|old| Registers { r12: 12, ..old });
        guest.xmm0.set(u128::MAX);
        assert_eq!(sys!(guest, kill(0, SIGUSR1)), Ok(0));
        assert_eq!((guest.registers.get().r12, guest.registers.get().r13, guest.xmm0.get()), (12, 13, u128::MAX));
    });
}

#[test]
fn a_handler_can_mend_a_fault() {
    run(|guest, _| {
        let page = sys!(guest, mmap(0, PAGE_SIZE, PROT_READ, ANONYMOUS, -1, 0)).unwrap();
        guest.on_signal(SIGSEGV, SA_SIGINFO, move |guest| {
            assert_eq!(guest.load::<usize>(guest.registers.get().rsi + FAULT_ADDRESS), page + 5);
            sys!(guest, mprotect(page, PAGE_SIZE, READ_WRITE)).unwrap();
        });
        guest.store(page + 5, &9_u8);
        assert_eq!(guest.load::<u8>(page + 5), 9);
    });
}

#[test]
fn a_frame_that_cannot_be_written_or_restored_kills_the_process() {
    run(|guest, _| {
        let no_stack = guest.fork(|guest| {
            guest.on_signal(SIGUSR1, SA_ONSTACK, |_| panic!("the handler ran"));
            sys!(guest, sigaltstack([1 << 20, 0, 4 * PAGE_SIZE], 0)).unwrap();
            sys!(guest, kill(sys!(guest, getpid()).unwrap(), SIGUSR1)).unwrap();
        });
        let bad_state = guest.fork(|guest| {
            guest.on_signal(SIGUSR1, 0, |guest| {
                guest.store(guest.load::<usize>(guest.registers.get().rdx + EXTENDED_STATE) + 520, &1_u8);
            });
            sys!(guest, kill(sys!(guest, getpid()).unwrap(), SIGUSR1)).unwrap();
        });
        assert_eq!([no_stack, bad_state].map(|child| guest.wait(child)), [SIGSEGV; 2]);
    });
}

#[test]
fn a_blocked_call_fails_or_starts_again_as_the_handler_asks() {
    run(|guest, _| {
        for (flags, expected) in [(0, Err(Errno::EINTR)), (SA_RESTART, Ok(String::from("late")))] {
            let [reader, writer] = guest.pipe();
            guest.on_signal(SIGUSR1, flags, move |guest| _ = sys!(guest, write(writer, "late", 4)));
            let child = guest.fork(move |guest| assert_eq!(guest.read(reader), expected));
            guest.await_sleep(child);
            sys!(guest, kill(child, SIGUSR1)).unwrap();
            assert_eq!(guest.wait(child), 0);
        }
    });
}

#[test]
fn a_thread_that_makes_no_calls_is_interrupted_stopped_and_killed() {
    run(|guest, _| {
        let rang = guest.push(&0_u8);
        guest.on_signal(SIGALRM, 0, move |guest| guest.store(rang, &1_u8));
        sys!(guest, setitimer(ITIMER_REAL, [0, 0, 0, 2000], 0)).unwrap();
        guest.spin_until(|| guest.load::<u8>(rang) == 1);

        let [reader, writer] = guest.pipe();
        let child = guest.fork(move |guest| {
            sys!(guest, write(writer, "spinning", 8)).unwrap();
            guest.spin_until(|| false);
        });
        guest.read(reader).unwrap();
        sys!(guest, kill(child, SIGSTOP)).unwrap();
        assert_eq!(sys!(guest, wait4(child, 0, WUNTRACED)), Ok(child));
        sys!(guest, kill(child, SIGKILL)).unwrap();
        assert_eq!(guest.wait(child), SIGKILL);
    });
}
