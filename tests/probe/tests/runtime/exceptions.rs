//! A host that invents, replays or nests exceptions, or interrupts every instruction.

use cloister_enclave_abi::{Entry, Exit};
use cloister_probe::{CPUID, FAULT, KEEP, MODES, STACK, TRESPASS};
use cloister_sgx_abi::{Leaf, vector};
use cloister_sgx_model::{Ending, Exception, Settings, Stepping};

use crate::host::{Host, RETURN, Thread, XFRM, event, told};
use crate::registers::{holds_secret, poison};

const INVALID: Option<u8> = Some(vector::INVALID_OPCODE);

/// The first thread, and the entry that ends the runtime's start.
fn about_to_run(task: usize) -> (Thread, Entry) {
    let mut thread = Host::new().first_thread();
    let exit = thread.run_until(thread.start(task, 0), |exit| matches!(exit, Exit::Allocate { .. }));
    let entry = thread.serve(exit).unwrap();
    (thread, entry)
}

/// The first thread, just after a true exception.
fn faulted() -> Thread {
    let (mut thread, entry) = about_to_run(FAULT);
    assert_eq!(thread.enter(entry), Ending::Faulted(Exception::INVALID_OPCODE));
    thread
}

fn is_not_believed(mut thread: Thread, claim: Option<u8>) {
    let exit = thread.call(event(claim));
    thread.has_failed(exit, "and the processor did not");
}

/// Enters, and makes an event after each of the first `limit` instructions. Gives the exit and the number of events.
fn step_through(thread: &mut Thread, entry: Entry, limit: usize) -> (Exit, usize) {
    let (mut ending, mut events) = (thread.enclu(Leaf::EEnter, entry.encode(), true), 0);
    while ending == Ending::Interrupted {
        assert_eq!(thread.call(event(None)), Exit::Resume);
        assert!(!holds_secret(&thread.state));
        events += 1;
        ending = thread.enclu(Leaf::EResume, [0; _], events < limit);
    }
    (thread.exit(ending), events)
}

fn trespass(kind: usize) {
    let mut thread = Host::new().first_thread();
    let exit = thread.run(thread.start(TRESPASS, kind));
    thread.has_failed(exit, "got exception 14");
}

crate::cases! {
    fn a_true_exception_reaches_the_handler_once_however_often_the_host_enters() {
        let mut thread = faulted();
        for claim in [INVALID, None, None] {
            assert_eq!(thread.call(event(claim)), Exit::Resume);
        }
        let ending = thread.resume();
        assert_eq!(thread.exit(ending), told(1));
    }

    fn a_hidden_exception_comes_again() {
        let mut thread = faulted();
        assert_eq!(thread.resume(), Ending::Faulted(Exception::INVALID_OPCODE));
        assert_eq!(thread.call(event(None)), Exit::Resume);
        let ending = thread.resume();
        assert_eq!(thread.exit(ending), told(1));
    }

    /// The fault is one that would grow the stack.
    fn a_page_fault_that_the_host_does_not_name_is_not_acted_on() {
        let mut thread = Host::new().first_thread();
        let exit = thread.run_until(thread.start(STACK, 200), |exit| matches!(exit, Exit::Allocate { .. }));
        let fault = thread.enter(thread.serve(exit).unwrap());
        assert!(matches!(fault, Ending::Faulted(Exception { vector: vector::PAGE, .. })));
        for (claim, comes_again) in [(None, true), (Some(vector::PAGE), false)] {
            assert_eq!(thread.call(event(claim)), Exit::Resume);
            assert_eq!(thread.resume() == fault, comes_again);
        }
    }

    fn a_replayed_exception_stops_the_enclave() {
        let mut thread = faulted();
        assert_eq!(thread.call(event(INVALID)), Exit::Resume);
        is_not_believed(thread, INVALID);
    }

    fn an_altered_exception_stops_the_enclave() {
        is_not_believed(faulted(), Some(vector::PAGE));
    }

    fn an_invented_exception_stops_the_enclave() {
        let (mut thread, entry) = about_to_run(FAULT);
        assert_eq!(thread.enclu(Leaf::EEnter, entry.encode(), true), Ending::Interrupted);
        is_not_believed(thread, INVALID);
    }

    /// The processor refuses, since the thread has no third frame.
    fn an_event_cannot_be_nested_at_any_instruction_of_another() {
        let mut thread = faulted();
        let (mut ending, mut steps) = (thread.enclu(Leaf::EEnter, event(INVALID).encode(), true), 0);
        while ending == Ending::Interrupted {
            assert_eq!(thread.enter(event(INVALID)), Ending::Faulted(Exception::PROTECTION));
            (ending, steps) = (thread.enclu(Leaf::EResume, [0; _], true), steps + 1);
        }
        assert!(thread.exit(ending) == Exit::Resume && steps > 50);
        let ending = thread.resume();
        assert_eq!(thread.exit(ending), told(1));
    }

    fn an_event_is_harmless_at_each_instruction_of_an_exit_and_its_return() {
        let (mut thread, entry) = about_to_run(KEEP);
        thread.meddle = poison;
        for (entry, finding) in [(entry, 0), (RETURN, 1)] {
            let (exit, events) = step_through(&mut thread, entry, usize::MAX);
            assert!(exit == told(finding) && events > 50, "{exit:?} after {events}");
        }
    }

    /// These steps go through the relocations, and some way past them.
    fn an_event_is_harmless_at_each_instruction_of_the_start() {
        let mut thread = Host::new().first_thread();
        thread.meddle = poison;
        let start = thread.start(MODES, 0);
        let (exit, events) = step_through(&mut thread, start, 5000);
        assert!(events > 1000);
        assert!(matches!(thread.run(thread.serve(exit).unwrap()), Exit::HostCall { .. }));
    }

    fn cpuid_is_answered_without_believing_the_host() {
        let settings = Settings { stepping: Stepping::Cpuid, ..Settings::default() };
        let mut thread = Host::with(&settings, XFRM & 0b11).first_thread();
        assert_eq!(thread.run(thread.start(CPUID, 0)), told(576));
    }

    fn the_runtimes_code_cannot_be_written() {
        trespass(0);
    }

    fn the_runtimes_data_cannot_be_run() {
        trespass(1);
    }
}
