//! The heap, the stacks and the pool of threads.

use std::sync::atomic::Ordering::SeqCst;

use cloister_enclave_abi::{Exit, slot};
use cloister_probe::{HEAP, STACK, THREADS};

use crate::host::{Host, RETURN, told};

const LARGE_BLOCK: usize = 3 << 20;

crate::cases! {
    fn the_heap_grows_once_and_gives_back_a_large_block() {
        let mut thread = Host::new().first_thread();
        let added = || thread.host.counters.added_pages.load(SeqCst);
        let Exit::HostCall { missed: address } = thread.run(thread.start(HEAP, 0)) else { panic!() };
        let before = added();
        let removal = thread.run_until(RETURN, |exit| matches!(exit, Exit::RemovePages { .. }));
        assert_eq!(removal, Exit::RemovePages { address, length: LARGE_BLOCK });
        assert_eq!(thread.run(thread.serve(removal).unwrap()), told(address));
        assert_eq!(added() - before, LARGE_BLOCK as u64 / 4096);
    }

    fn a_host_that_only_pretends_to_trim_stops_the_enclave() {
        let mut thread = Host::new().first_thread();
        thread.run(thread.start(HEAP, 0));
        thread.run_until(RETURN, |exit| matches!(exit, Exit::RetypePages { .. }));
        let exit = thread.run(RETURN);
        thread.has_failed(exit, "the host");
    }

    fn a_stack_grows_to_its_limit() {
        let (mut thread, depth) = (Host::new().first_thread(), slot::STACK.len() / 1024 * 9 / 10);
        assert_eq!(thread.run(thread.start(STACK, depth)), told(depth));
    }

    fn a_stack_that_overflows_stops_the_enclave() {
        let mut thread = Host::new().first_thread();
        let exit = thread.run(thread.start(STACK, slot::SIZE / 1024));
        thread.has_failed(exit, "got exception 14");
    }

    fn two_thousand_threads_sleep_on_one_lock_and_their_slots_are_used_again() {
        const COUNT: usize = 2000;
        let mut thread = Host::new().first_thread();
        assert_eq!(thread.run(thread.start(THREADS, COUNT)), told(COUNT));
        assert_eq!(thread.host.structures(), COUNT);
        assert_eq!(thread.run(RETURN), told(COUNT));
        // A few of the first round may still have been on their way out.
        assert!(thread.host.structures() < 2 * COUNT);
    }
}
