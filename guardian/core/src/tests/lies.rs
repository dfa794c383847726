//! What Linux may say about a system call. Each test has the honest answer taken, and a false one stopped.

use std::prelude::rust_2024::*;

use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::syscalls::aarch64;
use cloister_guardian_format::{PAGE, Rights};
use zerocopy::IntoBytes;

use super::linux::{DATA, Linux};
use crate::Handover;
use crate::calls::Call;

const FREE: usize = 0x3000_0000;
const EXIT: usize = 93;
const THREAD: u32 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;

impl Linux {
    /// A process that has these words at `DATA`.
    fn holding(words: &[usize]) -> Self {
        let mut linux = Self::running();
        linux.touch(DATA, |page| page[..size_of_val(words)].copy_from_slice(words.as_bytes())).unwrap();
        linux
    }

    /// Ends the thread's last call with a result of zero, and has it make another.
    fn asked(mut self, name: &str, arguments: &[usize]) -> Self {
        let number = aarch64::TABLE.iter().find(|call| call.name == name).unwrap().number;
        self.resume(0).and_then(|()| self.system_call(number, arguments)).unwrap();
        self
    }

    fn writes(&mut self, address: usize, bytes: &[u8]) -> bool {
        let buffer = self.buffer(bytes);
        self.call(Call::Write, &[self.root, self.name, address, buffer, bytes.len()]).is_ok()
    }

    /// Gives what the thread then has in x0, unless it was stopped.
    fn answers(&mut self, result: usize, pc: usize, x8: usize) -> Option<usize> {
        self.call(Call::Resume, &[self.root, self.name, result, pc, x8]).ok()?;
        let x0 = self.guardian.registers(0).unwrap().general[0];
        self.interrupt();
        Some(x0)
    }

    fn returns(&mut self, result: usize) -> Option<usize> {
        self.answers(result, Handover::PC, 0)
    }

    fn restarts(&mut self) -> Option<usize> {
        self.answers(0, Handover::PC - 4, 0)
    }

    fn clones(&mut self) -> usize {
        self.call(Call::Clone, &[self.root, self.name]).unwrap()
    }
}

fn failure(error: Errno) -> usize {
    (error.raw() as usize).wrapping_neg()
}

#[test]
fn a_mapping_is_free_and_where_it_was_asked_for() {
    let map =
        |at, flags| Linux::running().asked("mmap", &[at, PAGE, 3, (MAP_PRIVATE | MAP_ANONYMOUS | flags) as usize]);
    assert_eq!([FREE, DATA, 0, FREE + 1].map(|at| map(0, 0).returns(at)), [Some(FREE), None, None, None]);
    assert_eq!([DATA, FREE].map(|at| map(DATA, MAP_FIXED).returns(at)), [Some(DATA), None]);
}

#[test]
fn the_break_moves_only_as_asked_and_over_nothing() {
    let grow = |first, wanted, given| {
        let mut linux = Linux::running().asked("brk", &[0]);
        linux.returns(first).and_then(|_| linux.asked("brk", &[wanted]).returns(given))
    };
    assert_eq!(grow(FREE, FREE + PAGE, FREE + PAGE), Some(FREE + PAGE));
    assert_eq!(grow(FREE, FREE + PAGE, DATA), Some(FREE));
    assert_eq!(grow(DATA - PAGE, DATA + PAGE, DATA + PAGE), None);
}

#[test]
fn a_call_that_has_taken_effect_neither_fails_nor_repeats() {
    let shrink = || Linux::running().asked("mremap", &[DATA, 2 * PAGE, PAGE, 0]);
    assert_eq!([shrink().returns(DATA), shrink().returns(failure(Errno::ENOMEM))], [Some(DATA); 2]);
    assert_eq!(Linux::running().asked("munmap", &[DATA, PAGE]).restarts(), Some(0));
    assert_eq!(Linux::running().asked("close", &[7]).restarts(), Some(7));
}

#[test]
fn a_segment_is_as_large_as_was_asked() {
    let attach = |at| {
        let mut linux = Linux::running().asked("shmget", &[0, 2 * PAGE]);
        linux.returns(5).and_then(|_| linux.asked("shmat", &[5, 0, 0]).answers(at, Handover::PC, PAGE))
    };
    assert_eq!([DATA - 2 * PAGE, DATA - PAGE].map(attach), [Some(DATA - 2 * PAGE), None]);
}

#[test]
fn a_size_cannot_be_raised_for_a_repeat_of_the_call() {
    let accept = |size: u32| {
        let mut linux = Linux::holding(&[16]).asked("accept", &[3, DATA + 8, DATA]);
        linux.writes(DATA, size.as_bytes()).then_some(linux)
    };
    assert!(accept(16).unwrap().restarts().is_some() && accept(28).unwrap().returns(4).is_some());
    assert!(accept(28).unwrap().restarts().is_none() && accept(28).unwrap().returns(failure(Errno::EINTR)).is_none());
    assert!(accept(4096).is_none() && !accept(16).unwrap().writes(DATA + 1, &[1]));
}

#[test]
fn an_events_data_is_what_the_process_gave() {
    let linux = Linux::holding(&[1, FREE]).asked("epoll_ctl", &[3, EPOLL_CTL_ADD as usize, 4, DATA]);
    let wait = |linux: Linux| linux.asked("epoll_pwait", &[3, DATA + 64, 2, 0, 0, 0]);
    let mut linux = wait(linux);
    assert!(linux.writes(DATA + 64, [1, FREE, 1, 9].as_bytes()) && linux.writes(DATA + 88, FREE.as_bytes()));
    assert!(!linux.writes(DATA + 64, [1, FREE, 1, DATA].as_bytes()) && !linux.writes(DATA + 76, &[1]));
    assert_eq!(linux.returns(2), Some(2));
    assert_eq!(wait(linux).returns(1), None);
}

#[test]
fn a_clone_makes_one_child_and_says_so() {
    let cloned = || {
        let mut linux = Linux::running().asked("clone", &[THREAD as usize]);
        linux.clones();
        linux
    };
    assert_eq!([7, 0, 1 << 32].map(|id| cloned().returns(id)), [Some(7), None, None]);
    assert_eq!(cloned().restarts(), None);
    let mut linux = cloned();
    assert!(linux.call(Call::Clone, &[linux.root, linux.name]).is_err());
}

#[test]
fn a_parent_waits_for_its_vfork() {
    let resumes = |has_ended: bool| {
        let mut linux = Linux::running().asked("clone", &[(CLONE_VM | CLONE_VFORK) as usize]);
        let child = linux.clones();
        has_ended.then(|| linux.call(Call::EndThread, &[linux.root, child]).unwrap());
        linux.returns(7)
    };
    assert_eq!([true, false].map(resumes), [Some(7), None]);
}

fn id_after_the_end(has_exited: bool) -> u32 {
    let flags = THREAD | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    let mut linux = Linux::holding(&[0]).asked("clone", &[flags as usize, 0, DATA, 0, DATA]);
    let child = linux.clones();
    assert!(linux.writes(DATA, 7_u32.as_bytes()) && !linux.writes(DATA, 0_u32.as_bytes()));
    if has_exited {
        linux.call(Call::Resume, &[linux.root, child]).unwrap();
        linux.system_call(EXIT, &[0]).unwrap();
    }
    linux.call(Call::EndThread, &[linux.root, child, 1]).unwrap();
    assert!(!linux.writes(DATA, 9_u32.as_bytes()));
    linux.guardian.user_value(linux.root, DATA).unwrap()
}

#[test]
fn a_threads_id_is_cleared_only_when_it_has_exited() {
    assert_eq!([true, false].map(id_after_the_end), [0, 7]);
}

#[test]
fn a_robust_lock_is_released_once_and_only_when_its_thread_is_over() {
    let (entry, lock) = (DATA + 24, DATA + 32);
    let mut linux = Linux::holding(&[entry, lock - entry, 0, DATA, 7]).asked("set_robust_list", &[DATA, 24]);
    let thread = [linux.root, linux.name];
    let change =
        |linux: &mut Linux, old, new| linux.call(Call::Exchange, &[thread[0], thread[1], lock, old, new]).is_ok();
    let died = FUTEX_OWNER_DIED as usize;
    assert!(!change(&mut linux, 7, died));
    linux.call(Call::Retire, &thread).unwrap();
    assert!(!change(&mut linux, 7, 0) && change(&mut linux, 7, died) && !change(&mut linux, died, died));
    assert!(linux.call(Call::Retire, &thread).is_err() && linux.resume(0).is_none());
}

#[test]
fn a_call_that_ends_a_thread_does_not_return() {
    let execve = || Linux::holding(&[0]).asked("execve", &[DATA, DATA, DATA]);
    assert!(execve().returns(failure(Errno::ENOENT)).is_some() && execve().returns(0).is_none());
    assert!(Linux::running().asked("exit", &[0]).returns(failure(Errno::EPERM)).is_none());
}

#[test]
fn signals_do_not_overrun_the_alternate_stack() {
    let (stack, action) = ([DATA + 2 * PAGE, 0, 2 * PAGE], [FREE, (SA_ONSTACK | SA_NODEFER) as usize, 0, 0]);
    let mut linux = Linux::holding(&[&stack[..], &action].concat());
    (1..4).for_each(|page| linux.touch(DATA + page * PAGE, |_| ()).unwrap());
    linux.resume(0).unwrap();
    assert_eq!(linux.system_call(132, &[DATA, 0]), None);
    linux.interrupt();
    let mut linux = linux.asked("rt_sigaction", &[SIGUSR1 as usize, DATA + 24, 0, 8]);
    let info = linux.buffer(SIGUSR1.as_bytes());
    let delivered =
        [(); 2].map(|()| linux.call(Call::Signal, &[linux.root, linux.name, 0, Handover::PC, 0, info]).is_ok());
    assert_eq!(delivered, [true, false]);
    assert!(linux.guardian.user_byte(linux.root, DATA + PAGE, Rights::WRITE).is_ok());
}
