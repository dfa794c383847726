//! The thread that stays inside, and serves the board's slots.

use core::hint::spin_loop;
use core::mem::offset_of;

use cloister_enclave::Outside;
use cloister_sem_abi::board::Slot;
use cloister_sem_abi::{Board, Error, Reply, Seating};
use cloister_semaphores::Semaphores;
use zerocopy::IntoBytes;

use crate::memory::Cells;

/// How often it finds every slot empty before it leaves. That takes about 100 microseconds.
const ROUNDS: u32 = 4096;

pub fn work(enclave: &Semaphores<'_, Cells>, address: usize) -> Result<(), Error> {
    let board = Outside::new(address, size_of::<Board>()).ok_or(Error::Malformed)?;
    let slots: [_; Board::SLOTS] = core::array::from_fn(|index| {
        let start = offset_of!(Board, slots) + index * size_of::<Slot>();
        let message = start + offset_of!(Slot, message);
        (board.word(start + offset_of!(Slot, state)), board.part(message..message + Slot::MESSAGE))
    });
    let mut idle = 0;
    while idle < ROUNDS {
        idle += 1;
        for (state, message) in slots {
            let posted = state.load().check(|state| Some(state ^ Slot::POSTED).filter(|&owner| owner <= Slot::SESSION));
            if let Ok(owner) = posted
                && state.compare_exchange(owner | Slot::POSTED, owner | Slot::TAKEN)
            {
                let mut copy = [0_u64; Slot::MESSAGE / 8];
                let copy = copy.as_mut_bytes();
                message.read(0, copy);
                if enclave.serve(Seating::WORKER, copy).is_err() {
                    copy.fill(0);
                }
                message.write(0, &copy[..Reply::SEALED]);
                state.store(owner | Slot::ANSWERED);
                idle = 0;
            }
        }
        spin_loop();
    }
    Ok(())
}
