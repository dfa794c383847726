//! The thread that serves switchless calls.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use cloister_sem_abi::board::worker::ASLEEP;
use cloister_sem_abi::{Board, Seating, entry};
use rustix::thread::futex;

use crate::error::Step;
use crate::{Error, Service};

pub fn start(service: &'static Service) -> Result<(), Error> {
    let (board, state): (&Board, _) = (&service.board, &service.board.worker.0);
    state.store(ASLEEP, SeqCst);
    let work = move || {
        loop {
            while state.load(SeqCst) == ASLEEP {
                let _ = futex::wait(state, futex::Flags::empty(), ASLEEP, None);
            }
            if let Err(error) = service.enclave.enter(Seating::WORKER, [entry::WORK, &raw const *board as usize, 0]) {
                service.log.say(format_args!("the switchless worker has failed: {error}"));
            }
            state.store(ASLEEP, SeqCst);
        }
    };
    thread::Builder::new().name("worker".into()).spawn(work).map(drop).step("start a thread")
}
