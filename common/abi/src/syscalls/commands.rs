//! Arguments whose kind depends on a command or a flag. A command that is not listed makes them `Opaque`.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::prctl::*;

use super::low;
use super::shorthand::*;

// From `linux/ipc.h` and `linux/sem.h`, which `linux-raw-sys` leaves out.
const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;
const IPC_INFO: u32 = 3;
const MSG_STAT: u32 = 11;
const MSG_INFO: u32 = 12;
const MSG_STAT_ANY: u32 = 13;
const SHM_STAT: u32 = 13;
const SHM_INFO: u32 = 14;
const SHM_STAT_ANY: u32 = 15;
const SEM_STAT: u32 = 18;
const SEM_INFO: u32 = 19;
const SEM_STAT_ANY: u32 = 20;
const GETPID: u32 = 11;
const GETVAL: u32 = 12;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;

// From `linux/sockios.h`, likewise.
pub const SIOCGIFCONF: u32 = 0x8912;
/// The other commands from `SIOCGIFNAME` to `SIOCSIFTXQLEN`, each of which takes an `ifreq` that has no pointer.
const INTERFACE_COMMANDS: core::ops::RangeInclusive<u32> = 0x8910..=0x8943;
const SOCKET_SETS_OWNER: core::ops::RangeInclusive<u32> = 0x8901..=0x8902;
const SOCKET_GETS_NUMBER: core::ops::RangeInclusive<u32> = 0x8903..=0x8905;

pub const IOCTL_ARGUMENT: Argument = Depends(|values| match low(values[1]) {
    FIOCLEX | FIONCLEX | TIOCNOTTY | TIOCEXCL | TIOCNXCL => Unused,
    TCSBRK | TCSBRKP | TCXONC | TCFLSH | TIOCSCTTY => I32,
    TIOCGPTPEER => Flags(&OPEN),
    FICLONE => Fd,
    TCGETS => one::<termios>(Out),
    TCSETS | TCSETSW | TCSETSF => one::<termios>(In),
    TCGETS2 => one::<termios2>(Out),
    TCSETS2 | TCSETSW2 | TCSETSF2 => one::<termios2>(In),
    TIOCGWINSZ => one::<winsize>(Out),
    TIOCSWINSZ => one::<winsize>(In),
    FIONREAD | TIOCOUTQ | TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCGPTLCK | TIOCGPKT | TIOCGETD => ints(Out, 1),
    FIONBIO | FIOASYNC | TIOCSPGRP | TIOCSPTLCK | TIOCPKT | TIOCSETD => ints(In, 1),
    TCGETA => one::<termio>(Out),
    TCSETA | TCSETAW | TCSETAF => one::<termio>(In),
    TIOCGLCKTRMIOS => one::<termios>(Out),
    TIOCSLCKTRMIOS => one::<termios>(In),
    // Their numbers say that they take a `long`.
    FS_IOC_GETFLAGS | FS_IOC_GETVERSION => ints(Out, 1),
    FS_IOC_SETFLAGS | FS_IOC_SETVERSION => ints(In, 1),
    BLKGETSIZE64 => one::<u64>(Out),
    RNDGETENTCNT => ints(Out, 1),
    SIOCGIFCONF => linked::<[usize; 2]>(In),
    command if INTERFACE_COMMANDS.contains(&command) => one::<layout::Ifreq>(InOut),
    command if SOCKET_SETS_OWNER.contains(&command) => ints(In, 1),
    command if SOCKET_GETS_NUMBER.contains(&command) => ints(Out, 1),
    _ => Opaque,
});

pub const FCNTL_ARGUMENT: Argument = Depends(|values| match low(values[1]) {
    F_GETFD | F_GETFL | F_GETOWN | F_GETSIG | F_GETLEASE | F_GETPIPE_SZ | F_GET_SEALS | F_CREATED_QUERY => Unused,
    F_DUPFD | F_DUPFD_CLOEXEC | F_SETOWN | F_SETLEASE | F_SETPIPE_SZ => I32,
    F_SETFD | F_NOTIFY | F_ADD_SEALS => X32,
    F_SETFL => Flags(&OPEN),
    F_SETSIG => Signal,
    F_DUPFD_QUERY => Fd,
    F_GETLK | F_OFD_GETLK => one::<flock>(InOut),
    F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW => one::<flock>(In),
    F_GETOWN_EX => one::<f_owner_ex>(Out),
    F_SETOWN_EX => one::<f_owner_ex>(In),
    F_GET_RW_HINT => one::<u64>(Out),
    F_SET_RW_HINT => one::<u64>(In),
    _ => Opaque,
});

/// The length of a thread's name, with its NUL.
const THREAD_NAME: usize = 16;

fn prctl(values: &[usize; 6]) -> [Argument; 4] {
    let first = match low(values[0]) {
        PR_SET_PDEATHSIG => Signal,
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER => ints(Out, 1),
        PR_SET_NAME => Text,
        PR_GET_NAME => Memory(Out, Fixed(THREAD_NAME), Bytes),
        PR_GET_TID_ADDRESS => one::<usize>(Out),
        PR_GET_DUMPABLE | PR_GET_KEEPCAPS | PR_GET_SECCOMP | PR_GET_SECUREBITS | PR_GET_TIMERSLACK => Unused,
        PR_SET_DUMPABLE | PR_SET_KEEPCAPS | PR_SET_SECUREBITS | PR_SET_TIMERSLACK | PR_SET_CHILD_SUBREAPER => U64,
        PR_CAPBSET_READ | PR_CAPBSET_DROP | PR_SET_PTRACER => U64,
        // Linux checks that the spare arguments of these are zero.
        PR_SET_NO_NEW_PRIVS | PR_GET_NO_NEW_PRIVS | PR_SET_THP_DISABLE | PR_GET_THP_DISABLE | PR_CAP_AMBIENT => {
            return [U64; 4];
        }
        PR_SET_VMA => return [U64, Address, U64, Text],
        _ => return [Opaque; 4],
    };
    [first, Unused, Unused, Unused]
}

pub const fn prctl_arg<const INDEX: usize>() -> Argument {
    Depends(|values| prctl(values)[INDEX - 1])
}

fn futex(values: &[usize; 6]) -> [Argument; 3] {
    match low(values[1]) & FUTEX_CMD_MASK.cast_unsigned() {
        FUTEX_WAKE | FUTEX_UNLOCK_PI | FUTEX_TRYLOCK_PI => [Unused; 3],
        FUTEX_WAIT | FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => [time(In), Unused, Unused],
        FUTEX_WAIT_BITSET => [time(In), Unused, X32],
        FUTEX_WAKE_BITSET => [Unused, Unused, X32],
        FUTEX_WAIT_REQUEUE_PI => [time(In), Futex, Unused],
        FUTEX_REQUEUE => [U32, Futex, Unused],
        FUTEX_CMP_REQUEUE | FUTEX_CMP_REQUEUE_PI => [U32, Futex, U32],
        FUTEX_WAKE_OP => [U32, Futex, X32],
        _ => [Opaque; 3],
    }
}

pub const fn futex_arg<const INDEX: usize>() -> Argument {
    Depends(|values| futex(values)[INDEX - 3])
}

/// `argument` if any of `flags` is set in `value`.
fn given(value: usize, flags: u32, argument: Argument) -> Argument {
    if low(value) & flags == 0 { Unused } else { argument }
}

pub const CLONE_PARENT_WORD: Argument =
    Depends(|values| given(values[0], CLONE_PARENT_SETTID | CLONE_PIDFD, ints(Out, 1)));
pub const CLONE_CHILD_WORD: Argument =
    Depends(|values| given(values[0], CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID, Kept));
pub const CLONE_TLS: Argument = Depends(|values| given(values[0], CLONE_SETTLS, Address));
pub const MREMAP_TARGET: Argument = Depends(|values| given(values[3], MREMAP_FIXED | MREMAP_DONTUNMAP, Address));

/// `T` is `epoll_event`, which differs among architectures.
pub const fn epoll_event_argument<T>() -> Argument {
    Depends(|values| if low(values[1]) == EPOLL_CTL_DEL { Unused } else { one::<T>(In) })
}

/// Versions 2 and 3 take two sets and version 1 takes one, but the version is behind another pointer.
pub const CAPABILITY_SETS: Argument = Opaque;

/// An option's value. The two that attach a classic filter pass a pointer to it.
pub const SOCKET_OPTION: Argument = Depends(|values| {
    use linux_raw_sys::net::{SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF, SOL_SOCKET};
    match (low(values[1]), low(values[2])) {
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF) => linked_array::<u8>(4),
        _ => sized(In, 4),
    }
});

/// The commands that every System V object takes, where `T` is its status.
fn ipc<T>(command: usize) -> Argument {
    match low(command) {
        IPC_RMID => Unused,
        IPC_SET => one::<T>(In),
        IPC_STAT => one::<T>(Out),
        _ => Opaque,
    }
}

pub const SHMCTL_ARGUMENT: Argument = Depends(|values| match low(values[1]) {
    IPC_INFO => one::<layout::Shminfo>(Out),
    SHM_INFO => one::<layout::ShmUsage>(Out),
    SHM_STAT | SHM_STAT_ANY => one::<layout::ShmidDs>(Out),
    _ => ipc::<layout::ShmidDs>(values[1]),
});

pub const MSGCTL_ARGUMENT: Argument = Depends(|values| match low(values[1]) {
    IPC_INFO | MSG_INFO => one::<layout::Msginfo>(Out),
    MSG_STAT | MSG_STAT_ANY => one::<layout::MsqidDs>(Out),
    _ => ipc::<layout::MsqidDs>(values[1]),
});

/// `T` is `semid_ds`, which differs among architectures.
pub const fn semctl_argument<T>() -> Argument {
    Depends(|values| match low(values[2]) {
        GETPID | GETVAL | GETNCNT | GETZCNT => Unused,
        SETVAL => I32,
        IPC_INFO | SEM_INFO => one::<layout::Seminfo>(Out),
        SEM_STAT | SEM_STAT_ANY => one::<T>(Out),
        _ => ipc::<T>(values[2]),
    })
}
