//! Making sure that clients learn of the service's end, however it comes.
//!
//! Linux marks the board's `life` when the service ends, since that is a robust futex. Sleepers must also be woken. That
//! is the job of the *keeper*, a process that only waits for the service.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::{io, thread};

use cloister_abi::linux::general::FUTEX_OWNER_DIED;
use cloister_sem_abi::bell::{ALL_TONES, Bell};
use cloister_sem_abi::{Board, limit};
use cloister_sem_client::SharedBoard;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::Error;
use crate::error::Step;

/// Makes the board, and starts the keeper. It comes first, so that the keeper holds nothing else of the service's.
pub fn start() -> Result<(SharedBoard, OwnedFd), Error> {
    let file = board_file().step("make its shared memory")?;
    let board = SharedBoard::map(file.as_fd()).map_err(|_| io::ErrorKind::OutOfMemory).step("map its shared memory")?;
    let (ending, lasting) = pipe_with(PipeFlags::CLOEXEC).step("make a pipe")?;
    // SAFETY: the child makes only system calls, and never returns.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).step("start its keeper"),
        0 => {
            drop(lasting);
            keep(&board, &ending)
        }
        _ => {
            std::mem::forget(lasting);
            Ok((board, file))
        }
    }
}

/// A client could otherwise cut it short, and so kill whoever touches it.
fn board_file() -> io::Result<OwnedFd> {
    let file = memfd_create(c"semaphore board", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&file, size_of::<Board>() as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

fn keep(board: &SharedBoard, ending: &OwnedFd) -> ! {
    // A signal for the service's group must not reach it.
    let _ = rustix::process::setsid();
    let _ = rustix::io::retry_on_intr(|| rustix::io::read(ending, &mut [0]));
    board.life.0.fetch_or(FUTEX_OWNER_DIED, SeqCst);
    (0..limit::SHARED + limit::PRIVATE).for_each(|index| board.bell(index).ring(ALL_TONES, u32::MAX));
    // SAFETY: nothing of the service's must be flushed or dropped here.
    unsafe { libc::_exit(0) }
}

/// Starts a thread that holds `life` for good. It takes a thread, since each has only one list of robust futexes.
pub fn mark_life(board: &'static SharedBoard) -> Result<(), Error> {
    let (done, outcome) = mpsc::channel();
    let hold = move || {
        // The list's head, and its one entry. The head has the first entry, how far the futex is from an entry, and none pending.
        let list = Box::leak(Box::new([0_usize; 4]));
        let (head, entry) = (&raw const list[0] as usize, &raw const list[3] as usize);
        *list = [entry, (board.life.0.as_ptr() as usize).wrapping_sub(entry), 0, head];
        board.life.0.store(rustix::thread::gettid().as_raw_pid().cast_unsigned(), SeqCst);
        // SAFETY: the list is never freed, and this thread takes none of the C library's robust locks.
        let result = unsafe { libc::syscall(libc::SYS_set_robust_list, list.as_ptr(), size_of::<[usize; 3]>()) };
        let _ = done.send(if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) });
        loop {
            thread::park();
        }
    };
    thread::Builder::new().name("life".into()).spawn(hold).step("start a thread")?;
    outcome.recv().map_err(io::Error::other).flatten().step("register a robust futex")
}
