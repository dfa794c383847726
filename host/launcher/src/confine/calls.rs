//! Every host call that the cell may make, and who needs it.
//!
//! A filter sees numbers, and not the memory that they point to. So a call is here only if no argument can make it
//! reach past the cell's own processes, its descriptors and, where it has one, its namespace.

use cloister_abi::linux::general::*;
use cloister_abi::linux::{ioctl, net, prctl};
use cloister_boot::broker::Mode;
use cloister_boot::enclave::Processor;
use cloister_hostcall::sockets::SocketOption;
use cloister_linux::filter::Test::{Is, IsNot, Masked};
use cloister_linux::filter::{List, SET_FILTER, exactly};
use cloister_linux::wire::SIGNALS;
use cloister_sgx_abi::linux::{AddPages, Create, Init, ModifyTypes, RemovePages, Request, RestrictPermissions};

use super::Reach;

/// `may_signal` says that a namespace or Landlock keeps signals inside the cell.
pub(super) fn allowed(mode: Mode, reach: &Reach, may_signal: bool) -> List {
    let mut list = List::default();
    memory(&mut list);
    processes(&mut list, may_signal);
    descriptors(&mut list);
    sockets(&mut list, reach);
    match reach.processor {
        None => direct(&mut list, reach),
        Some(processor) if reach.holds_enclaves => enclaves(&mut list, processor),
        Some(_) => {}
    }
    if reach.has_keys {
        keys(&mut list);
    }
    if mode == Mode::Brokered {
        without_namespaces(&mut list)
    } else {
        within_namespaces(&mut list)
    }
    list
}

/// What a nursery may do. Each of its holders gives up much of it before any enclave code runs.
pub(super) fn nursery(processor: Processor) -> List {
    let mut list = List::default();
    memory(&mut list);
    // A holder's own filter keeps its signals in.
    processes(&mut list, true);
    without_namespaces(&mut list);
    enclaves(&mut list, processor);
    // The launcher's files, the carrier's orders, and last words.
    list.allow([__NR_fstat, __NR_pread64, __NR_close, __NR_poll, __NR_ppoll, __NR_recvmsg, __NR_write]);
    // Starting a holder that shares nothing, stripping it, and hearing of its end.
    list.allow_with(__NR_clone, 0, [SIGCHLD]);
    list.allow([__NR_close_range, __NR_signalfd4, __NR_read]);
    list.allow_if(__NR_seccomp, [Is(0, SET_FILTER), Is(1, 0)]);
    if processor == Processor::Model {
        // The file that holds an enclave's pages.
        list.allow([__NR_ftruncate, __NR_pwrite64, __NR_fallocate]);
    }
    list
}

fn memory(list: &mut List) {
    // The guest's address space, and the kernel's heap.
    list.allow([__NR_mmap, __NR_munmap, __NR_mprotect, __NR_mremap, __NR_mincore, __NR_mlock2, __NR_munlock]);
    list.allow_with(__NR_madvise, 2, [MADV_DONTNEED, MADV_REMOVE, MADV_HUGEPAGE, MADV_NOHUGEPAGE]);
    list.allow_with(__NR_madvise, 2, [MADV_POPULATE_READ, MADV_POPULATE_WRITE]);
    // The size of the heap, and whether anything is in swap.
    list.allow([__NR_sysinfo]);
    // Shared memory, and files in memory.
    list.allow_with(__NR_memfd_create, 1, [MFD_CLOEXEC]);
}

fn processes(list: &mut List, may_signal: bool) {
    // A thread, a child of the keeper, and a guest's fork. None makes a namespace.
    let thread = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    list.allow_with(__NR_clone, 0, [thread, SIGCHLD, SIGCHLD | CLONE_PARENT].map(|kind| kind | CLONE_FILES | CLONE_FS));
    // Starting and ending them.
    list.allow([__NR_getpid, __NR_gettid, __NR_getppid, __NR_umask, __NR_wait4, __NR_exit, __NR_exit_group]);
    list.allow_if(__NR_prctl, [Is(0, prctl::PR_SET_PDEATHSIG), Is(1, SIGKILL)]);
    // Keeping volumes' keys out of core dumps.
    list.allow_if(__NR_prctl, [Is(0, prctl::PR_SET_DUMPABLE), Is(1, 0)]);
    // Faults and interrupts.
    list.allow([__NR_rt_sigaction, __NR_rt_sigprocmask, __NR_rt_sigreturn, __NR_sigaltstack]);
    // Locks and parking. The other futex operations name threads.
    list.allow_with(__NR_futex, 1, [FUTEX_WAIT, FUTEX_WAKE]);
    list.allow([__NR_sched_yield, __NR_rt_sigtimedwait]);
    // Interrupting a thread, and calling the keeper. Otherwise the broker does it.
    if may_signal {
        list.allow_with(__NR_tgkill, 2, SIGNALS);
    }
    // Linux, to go on with a wait after the process was stopped.
    list.allow([__NR_restart_syscall]);
    // Linux, for an old program that jumps to the vsyscall page.
    list.allow([__NR_gettimeofday, __NR_time, __NR_getcpu]);
    // The guest's accounts and random bytes.
    list.allow([__NR_getrusage, __NR_getrandom]);
}

fn descriptors(list: &mut List) {
    // Open files and streams.
    list.allow([__NR_read, __NR_write, __NR_pread64, __NR_pwrite64, __NR_preadv2, __NR_pwritev2, __NR_lseek]);
    list.allow([__NR_getdents64, __NR_fstat, __NR_fstatfs, __NR_ftruncate, __NR_fallocate]);
    list.allow([__NR_fsync, __NR_fdatasync, __NR_syncfs]);
    // How a standard stream was opened. Other commands could aim signals, take locks, or change a shared stream.
    list.allow_with(__NR_fcntl, 1, [F_GETFL]);
    // Waiting for them.
    list.allow([__NR_poll, __NR_ppoll, __NR_epoll_create1, __NR_epoll_ctl, __NR_epoll_pwait]);
    // The queues of streams and sockets.
    list.allow_with(__NR_ioctl, 1, [ioctl::FIONREAD, ioctl::TIOCOUTQ, ioctl::SIOCATMARK]);
    // A terminal's settings. None of these fakes input, or changes its owner, its foreground or its line discipline.
    list.allow_with(__NR_ioctl, 1, [ioctl::TCGETS2, ioctl::TCSETS2, ioctl::TCSETSW2, ioctl::TCSETSF2]);
    list.allow_with(__NR_ioctl, 1, [ioctl::TIOCGDEV, ioctl::TIOCGWINSZ, ioctl::TIOCSWINSZ]);
    list.allow_with(__NR_ioctl, 1, [ioctl::TCSBRK, ioctl::TCFLSH, ioctl::TCXONC]);
}

/// Allows a call on any descriptor but the launcher's Unix sockets. Other rules name those by number, so they must keep their
/// numbers and get no others.
fn unless_pinned(list: &mut List, reach: &Reach, call: u32) {
    let pinned = || reach.lanes.iter().chain(&reach.control).map(|socket| IsNot(0, socket.0));
    match pinned().next() {
        Some(_) => list.allow_if(call, pinned()),
        None => list.allow([call]),
    }
}

fn sockets(list: &mut List, reach: &Reach) {
    unless_pinned(list, reach, __NR_close);

    // Sockets that have their addresses, and the broker's replies.
    list.allow([__NR_recvfrom, __NR_recvmsg, __NR_accept4, __NR_shutdown]);
    list.allow([__NR_getsockname, __NR_getpeername, __NR_getsockopt]);
    list.allow_if(__NR_sendto, exactly(4, 0));
    // The guest's options, resetting on close, and the envelopes of datagrams. None steers a packet elsewhere.
    let options = SocketOption::ALL.iter().map(|option| option.number()).chain([(net::SOL_SOCKET, net::SO_LINGER)]);
    let v4 = [net::IP_PKTINFO, net::IP_RECVTTL, net::IP_RECVTOS].map(|name| (net::SOL_IP, name));
    let v6 = [net::IPV6_RECVPKTINFO, net::IPV6_RECVHOPLIMIT, net::IPV6_RECVTCLASS].map(|name| (net::SOL_IPV6, name));
    for (level, name) in options.chain(v4).chain(v6) {
        list.allow_if(__NR_setsockopt, [Is(1, level), Is(2, name)]);
    }

    // A new TCP socket reaches nothing. A UDP one would take a port at its first send.
    let kinds = [net::SOCK_STREAM].into_iter().chain(reach.has_network.then_some(net::SOCK_DGRAM));
    for kind in kinds {
        for family in [net::AF_INET, net::AF_INET6] {
            list.allow_if(__NR_socket, [Is(0, family), Is(1, kind | O_NONBLOCK | O_CLOEXEC), Is(2, 0)]);
        }
    }
    if reach.has_network {
        // Every address is granted, but an address for a Unix socket is a path.
        list.allow([__NR_sendmsg]);
        [__NR_bind, __NR_listen, __NR_connect].into_iter().for_each(|call| unless_pinned(list, reach, call));
    } else {
        // Requests to the broker. These sockets ignore an address.
        list.allow_with(__NR_sendmsg, 0, reach.lanes.iter().map(|lane| lane.0));
    }
}

fn direct(list: &mut List, reach: &Reach) {
    // Trapping the guest's calls.
    list.allow_with(__NR_prctl, 0, [prctl::PR_SET_SYSCALL_USER_DISPATCH]);
    // Keeping a file that a domain has mapped, to map it again in a fork.
    unless_pinned(list, reach, __NR_dup);
}

fn enclaves(list: &mut List, processor: Processor) {
    match processor {
        Processor::Hardware => hardware(list),
        Processor::Model => model(list),
    }
}

fn keys(list: &mut List) {
    // Whether Linux is recent enough, and a key for each enclave.
    list.allow([__NR_uname, __NR_pkey_alloc, __NR_pkey_mprotect, __NR_pkey_free]);
    // Making sure that a thread has no restartable sequences, and bringing it out for its signals.
    list.allow([__NR_rseq, __NR_timer_settime, __NR_timer_delete]);
    list.allow_with(__NR_timer_create, 0, [CLOCK_THREAD_CPUTIME_ID]);
}

fn hardware(list: &mut List) {
    // Building an enclave on a device that the broker has opened. The request for provisioning keys is missing.
    list.allow_with(__NR_ioctl, 1, [Create::NUMBER, AddPages::NUMBER, Init::NUMBER]);
    // Changing its pages.
    list.allow_with(__NR_ioctl, 1, [RestrictPermissions::NUMBER, ModifyTypes::NUMBER, RemovePages::NUMBER]);
}

fn model(list: &mut List) {
    const ARCH_SET_CPUID: u32 = 0x1012;
    // Trapping the instructions that an enclave may not run: `syscall`, `rdtsc` and `cpuid`.
    list.allow_with(__NR_prctl, 0, [prctl::PR_SET_SYSCALL_USER_DISPATCH, prctl::PR_SET_TSC]);
    list.allow_with(__NR_arch_prctl, 0, [ARCH_SET_CPUID]);
}

/// Calls that take a path or a process id, which here can only be one of the cell's.
///
/// Those that change a file's attributes are missing: they would also work on an inherited descriptor.
fn within_namespaces(list: &mut List) {
    // Names in granted folders.
    list.allow([__NR_openat, __NR_statx, __NR_readlinkat, __NR_mkdirat, __NR_symlinkat, __NR_unlinkat, __NR_renameat2]);
    list.allow_with(__NR_linkat, 4, [0]);
    for kind in [S_IFREG, S_IFIFO, S_IFSOCK] {
        list.allow_if(__NR_mknodat, [Masked(2, S_IFMT, kind)]);
    }
    // A whiteout, which is no device.
    list.allow_if(__NR_mknodat, [Masked(2, S_IFMT, S_IFCHR), Is(3, 0)]);
    // The time, and what a process or a thread has used of it.
    list.allow([__NR_clock_gettime]);
}

/// The forms of those calls that name nothing.
fn without_namespaces(list: &mut List) {
    // The attributes of an open file.
    list.allow_if(__NR_statx, exactly(1, 0));
    // The time, where the vDSO cannot tell it.
    list.allow_with(__NR_clock_gettime, 0, [CLOCK_REALTIME, CLOCK_MONOTONIC]);
    list.allow_with(__NR_clock_gettime, 0, [CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE]);
    // A thread's clock, whose id is negative and ends in 6. Linux gives only those of the caller's process.
    list.allow_if(__NR_clock_gettime, [Masked(0, 1 << 31 | 7, 1 << 31 | 6)]);
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::confine::Filter;
    use crate::sys::checked;

    /// Whether a child under this platform's filter gets the call through to Linux.
    fn is_allowed(processor: Option<Processor>, call: u32, arguments: [i64; 2]) -> bool {
        let filter =
            Filter::new(allowed(Mode::Brokered, &Reach { processor, holds_enclaves: true, ..Reach::default() }, false))
                .unwrap();
        let outcome = crate::probe::in_child(|| {
            rustix::thread::set_no_new_privs(true)?;
            filter.install().map_err(|_| io::Error::from(rustix::io::Errno::NOSYS))?;
            // SAFETY: The child ends at once, and none of these calls writes to its memory.
            checked(unsafe { libc::syscall(call.into(), arguments[0], arguments[1], 0_u64, 0_u64, 0_u64) })
        });
        outcome.err().and_then(|error| error.raw_os_error()) != Some(libc::EPERM)
    }

    #[test]
    fn each_platform_has_only_its_own_extra_calls() {
        const PROVISION: u32 = 0x4008_a403;
        let pipe = io::pipe().unwrap().0;
        let on_pipe = |request: u32| (__NR_ioctl, [pipe.as_raw_fd().into(), request.into()]);
        for ((call, arguments), expected) in [
            (on_pipe(Create::NUMBER), [false, true, false]),
            (on_pipe(RemovePages::NUMBER), [false, true, false]),
            (on_pipe(PROVISION), [false; 3]),
            ((__NR_prctl, [prctl::PR_SET_SYSCALL_USER_DISPATCH.into(), 0]), [true, false, true]),
            ((__NR_prctl, [prctl::PR_SET_TSC.into(), prctl::PR_TSC_ENABLE.into()]), [false, false, true]),
        ] {
            let found = crate::Platform::ALL.map(|platform| is_allowed(platform.processor(), call, arguments));
            assert_eq!(found, expected, "{call} {arguments:x?}");
        }
    }
}
