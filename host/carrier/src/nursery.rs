//! The nursery, which starts a holder for each enclave that the carrier orders, and says why one has ended.
//!
//! The launcher executes the carrier's image a second time for it, so it never had the carrier's memory or descriptors. It
//! runs no enclave code, and reads nothing that an enclave can write.

use alloc::boxed::Box;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_boot::STATUS_FAILED;
use cloister_cell::{keeper, or_fail};
use cloister_hostcall::Handle;
use cloister_linux::{LinuxHost, descriptor, errno, raw, wire};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use rustix::net::SendFlags;
use rustix::process::{WaitOptions, WaitStatus};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Application;
use crate::buffers::{self, Desk};
use crate::process::{self, Role};
use crate::rule::Rule;

/// An order for an enclave. The kernel's comes first and with the desk, and on hardware each comes with a device.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Order {
    /// What to start it with.
    pub argument: usize,
    /// The address of the word in which to say how that went.
    pub answer: usize,
}

impl Order {
    pub const KERNEL: Self = Self { argument: 0, answer: 0 };

    pub fn send(self, orders: Handle, files: [Option<OwnedFd>; 2]) -> Result<(), Errno> {
        let files: alloc::vec::Vec<_> = files.iter().flatten().map(AsFd::as_fd).collect();
        wire::send(descriptor(orders), [self.as_bytes(), &[]], &files, SendFlags::empty()).map_err(errno)
    }

    /// Ends the nursery if the carrier has gone.
    fn receive(inbox: Handle) -> (Self, [Option<OwnedFd>; 2]) {
        let mut order = Self::KERNEL;
        match wire::receive(descriptor(inbox), [order.as_mut_bytes(), &mut []]) {
            Ok(packet) if packet.length != 0 => (order, packet.files),
            _ => LinuxHost::end(STATUS_FAILED),
        }
    }
}

/// The nursery's whole life.
pub fn run(application: &'static Application, inbox: Handle) -> ! {
    let endings = or_fail("watch the enclaves' processes", watch_children());
    let (_, [desk, device]) = Order::receive(inbox);
    let kernel = start(application, device, move || Ok(Role::Kernel(Desk::map(desk.ok_or(Errno::EMFILE)?)?)));
    let kernel = or_fail("start the kernel's enclave", kernel);
    loop {
        let mut sources = [descriptor(inbox), endings.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        let _ = poll(&mut sources, None);
        let [has_order, has_ending] = sources.map(|source| !source.revents().is_empty());
        if has_ending {
            let _ = rustix::io::read(&endings, &mut [0; SIGNAL_RECORD]);
            while let Ok(Some((holder, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                judge(status, holder.as_raw_pid().unsigned_abs() == kernel);
            }
        }
        if has_order {
            let (order, [device, _]) = Order::receive(inbox);
            start_process(application, order, device);
        }
    }
}

/// The size of `struct signalfd_siginfo`.
const SIGNAL_RECORD: usize = 128;

/// A descriptor that can be read when a child has ended.
fn watch_children() -> Result<OwnedFd, Errno> {
    let set = 1_u64 << (linux::SIGCHLD - 1);
    let arguments = [usize::MAX, &raw const set as usize, size_of::<u64>(), linux::O_NONBLOCK as usize];
    // SAFETY: Linux only reads the set, and the descriptor is new.
    unsafe {
        Ok(OwnedFd::from_raw_fd(raw::syscall(linux::__NR_signalfd4, arguments)?.try_into().or(Err(Errno::EBADF))?))
    }
}

fn start_process(application: &'static Application, Order { argument, answer }: Order, device: Option<OwnedFd>) {
    // SAFETY: the nursery has mapped the rings.
    let answer = unsafe { buffers::word_in(&buffers::RINGS, answer) };
    let answer = answer.unwrap_or_else(|| Rule::Interface.broken("wanted an answer outside its parameter buffers"));
    let role = move || Ok(Role::Process { argument, answer });
    if let Err(error) = start(application, device, role) {
        process::give_answer(answer, Err(error));
    }
}

/// Starts a holder, which calls `role` and then gives up every descriptor but its device and its standard error.
fn start(
    application: &'static Application,
    device: Option<OwnedFd>,
    role: impl FnOnce() -> Result<Role, Errno> + Send + 'static,
) -> Result<u32, Errno> {
    cloister_cell::thread::start_apart(Box::new(move || {
        let role = or_fail("map the parameter buffers", role());
        let kept = device.as_ref().map_or(linux::STDERR_FILENO, |device| device.as_raw_fd().cast_unsigned());
        or_fail("close the nursery's descriptors", close_all_but([linux::STDERR_FILENO, kept]));
        process::hold(application, role, || device.ok_or(Errno::EMFILE));
    }))
}

fn close_all_but(mut kept: [u32; 2]) -> Result<(), Errno> {
    kept.sort_unstable();
    let gaps = [0..kept[0], kept[0] + 1..kept[1], kept[1] + 1..u32::MAX];
    gaps.into_iter().filter(|gap| !gap.is_empty()).try_for_each(|gap| {
        // SAFETY: whatever owns one of them is on the nursery's stack, to which a holder never returns.
        unsafe { raw::syscall(linux::__NR_close_range, [gap.start as usize, gap.end as usize - 1]) }.map(drop)
    })
}

/// Ends the application, unless a process enclave has come to its proper end.
fn judge(status: WaitStatus, is_kernel: bool) {
    const FAULTS: [u32; 5] = [linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP];
    match (status.exit_status(), status.terminating_signal().map(i32::unsigned_abs)) {
        (Some(0), _) if !is_kernel => {}
        // It has said why.
        (Some(status), _) if status == STATUS_FAILED.into() => LinuxHost::end(STATUS_FAILED),
        (Some(_), _) => Rule::Exit.broken("led its process to an end of its own choice"),
        (_, Some(linux::SIGSYS)) => Rule::SystemCall.broken("made a system call through its process's code"),
        (_, Some(signal)) if FAULTS.contains(&signal) => Rule::Exit.broken("led its process into a fault"),
        _ => keeper::lost(status),
    }
}

/// In the carrier: passes on what the nursery and its holders said, and ends the application.
pub fn mourn(last_words: Handle, log: Handle, status: WaitStatus) {
    // A holder that ends leaves its processor to the carrier, which may hear of that before the nursery has spoken. So
    // this waits until all of them have ended.
    let mut pipe = [PollFd::from_borrowed_fd(descriptor(last_words), PollFlags::empty())];
    while poll(&mut pipe, Some(&Timespec { tv_sec: 10, tv_nsec: 0 })) == Err(rustix::io::Errno::INTR) {}
    let mut words = [0; 2 * cloister_enclave_abi::area::MESSAGE.end];
    match rustix::io::read(descriptor(last_words), &mut words) {
        Ok(length @ 1..) => drop(rustix::io::write(descriptor(log), &words[..length])),
        _ if status.signaled() => keeper::lost(status),
        _ => Rule::Exit.broken("led its process to an end of its own choice"),
    }
    LinuxHost::end(STATUS_FAILED)
}
