//! A host that enters at the wrong moment, or passes a pointer into the enclave.

use cloister_enclave_abi::{Entry, Exit, Refusal, area};
use cloister_probe::{ALLOCATE, MODES, SECRET, THREADS};
use cloister_sgx_abi::Leaf;
use cloister_sgx_model::Ending;

use crate::host::{Host, RETURN, Thread, event, told};

/// The first thread, in the middle of a call.
fn calling() -> Thread {
    let mut thread = Host::new().first_thread();
    assert!(matches!(thread.run(thread.start(MODES, 0)), Exit::HostCall { .. }));
    thread
}

fn refuses(mut thread: Thread, entry: impl Fn(&Thread) -> Entry, reason: Refusal) {
    let exit = thread.call(entry(&thread));
    thread.is_refused(exit, reason);
}

/// The first thread, and a second that it has asked for and that has not started.
fn asking() -> (Thread, Thread) {
    let mut first = Host::new().first_thread();
    let exit = first.run_until(first.start(THREADS, 1), |exit| matches!(exit, Exit::StartThread { .. }));
    let Exit::StartThread { tcs, .. } = exit else { panic!("{exit:?}") };
    let second = first.host.thread(tcs);
    (first, second)
}

/// A second thread that has been started once, and has ended.
fn ended() -> Thread {
    let (mut first, mut second) = asking();
    assert!(matches!(first.call(RETURN), Exit::Wait { .. }));
    assert_eq!(second.run(Entry::Thread { area: second.area }), Exit::EndThread);
    second
}

fn refuses_area(area: impl Fn(&Thread) -> usize) {
    let start = |thread: &Thread| Entry::Start { area: area(thread), arguments: [0; 3] };
    refuses(Host::new().first_thread(), start, Refusal::BadArea);
}

/// The first thread, as it waits for the probe's own allocation.
fn allocating() -> Thread {
    let mut thread = Host::new().first_thread();
    thread.run_until(thread.start(ALLOCATE, 0), |exit| exit == Exit::Allocate { length: 8 });
    thread
}

crate::cases! {
    fn entries_in_order_are_taken_until_the_end() {
        let mut thread = calling();
        assert!(matches!(thread.run(RETURN), Exit::HostCall { .. }));
        assert_eq!(thread.run(RETURN), Exit::EndEnclave);
        refuses(thread, |_| RETURN, Refusal::Stopped);
    }

    fn a_second_start_is_refused() {
        refuses(calling(), |thread| thread.start(MODES, 0), Refusal::SecondStart);
    }

    fn a_start_on_another_thread_is_refused() {
        refuses(asking().1, |thread| thread.start(MODES, 0), Refusal::SecondStart);
    }

    fn a_start_of_another_version_is_refused() {
        let mut thread = Host::new().first_thread();
        let ending = thread.enclu(Leaf::EEnter, [Entry::START + (1 << 32), thread.area, 0, 0, 0], false);
        thread.is_refused(thread.exit(ending), Refusal::Unknown);
    }

    fn a_return_before_the_start_is_refused() {
        refuses(Host::new().first_thread(), |_| RETURN, Refusal::UnaskedReturn);
    }

    fn a_return_on_a_thread_that_has_not_started_is_refused() {
        refuses(asking().1, |_| RETURN, Refusal::UnaskedReturn);
    }

    fn a_return_on_a_thread_that_has_ended_is_refused() {
        refuses(ended(), |_| RETURN, Refusal::UnaskedReturn);
    }

    fn a_thread_before_the_start_is_refused() {
        refuses(Host::new().first_thread(), |thread| Entry::Thread { area: thread.area }, Refusal::UnaskedThread);
    }

    fn a_thread_on_top_of_a_call_is_refused() {
        refuses(calling(), |thread| Entry::Thread { area: thread.area }, Refusal::UnaskedThread);
    }

    fn a_thread_cannot_be_started_twice() {
        refuses(ended(), |thread| Entry::Thread { area: thread.area }, Refusal::UnaskedThread);
    }

    fn a_host_cannot_start_a_thread_and_deny_it() {
        let (mut first, mut second) = asking();
        assert!(matches!(second.call(Entry::Thread { area: second.area }), Exit::Wait { .. }));
        let exit = first.call(Entry::Return { result: 11_usize.wrapping_neg() });
        first.has_failed(exit, "said that it had not");
        refuses(second, |_| RETURN, Refusal::Stopped);
    }

    fn an_event_during_a_call_is_refused() {
        refuses(calling(), |_| event(None), Refusal::NoEvent);
    }

    /// After one instruction the thread still has the host's stack, and its call is still outstanding.
    fn a_return_on_top_of_an_interrupted_return_is_refused() {
        let mut thread = calling();
        assert_eq!(thread.enclu(Leaf::EEnter, RETURN.encode(), true), Ending::Interrupted);
        refuses(thread, |_| RETURN, Refusal::Reentry);
    }

    fn a_start_on_top_of_an_interrupted_start_is_refused() {
        let mut thread = Host::new().first_thread();
        assert_eq!(thread.enclu(Leaf::EEnter, thread.start(MODES, 0).encode(), true), Ending::Interrupted);
        refuses(thread, |thread| thread.start(MODES, 0), Refusal::Reentry);
    }

    fn an_area_inside_the_enclave_is_refused() {
        refuses_area(|thread| thread.host.first_tcs - area::SIZE);
    }

    fn an_area_that_starts_inside_the_enclave_is_refused() {
        refuses_area(|thread| thread.host.size - 8);
    }

    fn an_area_that_wraps_around_is_refused() {
        refuses_area(|_| 4096_usize.wrapping_neg());
    }

    fn a_misaligned_area_is_refused() {
        refuses_area(|thread| thread.area + 4);
    }

    fn a_later_threads_area_is_checked_too() {
        refuses(asking().1, |thread| Entry::Thread { area: thread.host.first_tcs }, Refusal::BadArea);
    }

    fn an_allocation_outside_the_enclave_is_written() {
        let mut thread = allocating();
        let result = thread.area + area::BUFFER.start;
        assert_eq!(thread.run(Entry::Return { result }), told(result));
        // SAFETY: the area is this thread's, which is outside the enclave.
        assert_eq!(unsafe { *(result as *const u64) }, SECRET);
    }

    fn an_allocation_inside_the_enclave_stops_it() {
        let mut thread = allocating();
        let exit = thread.run(Entry::Return { result: thread.host.first_tcs - 4096 });
        thread.has_failed(exit, "not outside the enclave");
    }
}
