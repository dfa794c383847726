//! The names of the commonest flags and commands.

use core::fmt;

use linux_raw_sys::general as linux;

/// Pairs each of a module's constants with its name.
macro_rules! named {
    ($module:ident: $($name:ident)*) => { &[$((linux_raw_sys::$module::$name, stringify!($name))),*] };
}
pub(crate) use named;

type List = &'static [(u32, &'static str)];

/// The names for the parts of one argument.
#[derive(Debug)]
pub struct Names {
    /// The bits that together hold one of `choices`.
    field: u32,
    choices: List,
    /// A flag that includes another comes before it.
    flags: List,
}

impl Names {
    const fn flags(flags: List) -> Self {
        Self { field: 0, choices: &[], flags }
    }

    const fn choices(choices: List) -> Self {
        Self { field: u32::MAX, choices, flags: &[] }
    }

    /// Shows `value` as names joined by `|`, with whatever has no name in hexadecimal.
    pub fn show(&self, value: u64) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            let (mut rest, mut separator) = (value, "");
            let mut choices = self.choices.iter().map(|&(choice, name)| (self.field, choice, name));
            let choice = choices.find(|&(mask, bits, _)| value & u64::from(mask) == bits.into());
            for (mask, bits, name) in
                choice.into_iter().chain(self.flags.iter().map(|&(bits, name)| (bits, bits, name)))
            {
                if rest & u64::from(mask) == bits.into() {
                    write!(out, "{separator}{name}")?;
                    (rest, separator) = (rest & !u64::from(mask), "|");
                }
            }
            match (rest, separator) {
                (0, "") => out.write_str("0"),
                (0, _) => Ok(()),
                _ => write!(out, "{separator}{rest:#x}"),
            }
        })
    }
}

pub const UNNAMED: Names = Names::flags(&[]);
pub const OPEN: Names = Names {
    field: linux::O_ACCMODE,
    choices: named!(general: O_RDONLY O_WRONLY O_RDWR),
    flags: named! { general:
        O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_DIRECT O_LARGEFILE O_NOFOLLOW O_NOATIME
        O_CLOEXEC O_PATH O_TMPFILE O_DIRECTORY
    },
};
/// For the calls that make a descriptor. Their own names for these flags have the same values.
#[cfg(target_arch = "x86_64")]
pub const NEW_FD: Names = Names::flags(named!(general: O_NONBLOCK O_DIRECT O_CLOEXEC));
pub const AT: Names =
    Names::flags(named!(general: AT_SYMLINK_NOFOLLOW AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE));
pub const AT_UNLINK: Names = Names::flags(named!(general: AT_REMOVEDIR));
pub const AT_ACCESS: Names = Names::flags(named!(general: AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH));
pub const ACCESS: Names = Names { flags: named!(general: R_OK W_OK X_OK), ..Names::choices(named!(general: F_OK)) };
pub const RENAME: Names = Names::flags(named!(general: RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT));
pub const SEEK: Names = Names::choices(named!(general: SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE));
pub const PROT: Names = Names {
    flags: named!(general: PROT_READ PROT_WRITE PROT_EXEC PROT_GROWSDOWN),
    ..Names::choices(named!(general: PROT_NONE))
};
pub const MAP: Names = Names {
    field: linux::MAP_TYPE,
    choices: named!(general: MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE MAP_DROPPABLE),
    flags: named! { general:
        MAP_FIXED MAP_ANONYMOUS MAP_GROWSDOWN MAP_DENYWRITE MAP_LOCKED MAP_NORESERVE MAP_POPULATE MAP_STACK MAP_HUGETLB
        MAP_FIXED_NOREPLACE
    },
};
pub const MREMAP: Names = Names::flags(named!(general: MREMAP_MAYMOVE MREMAP_FIXED MREMAP_DONTUNMAP));
pub const MADVISE: Names = Names::choices(named! { general:
    MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE MADV_DONTFORK MADV_DOFORK
    MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP MADV_WIPEONFORK MADV_KEEPONFORK
});
pub const CLONE: Names = Names {
    field: linux::CSIGNAL,
    choices: named!(general: SIGCHLD),
    flags: named! { general:
        CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE CLONE_VFORK CLONE_PARENT CLONE_THREAD
        CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID CLONE_DETACHED CLONE_UNTRACED
        CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO
    },
};
pub const WAIT: Names = Names::flags(named!(general: WNOHANG WSTOPPED WEXITED WCONTINUED WNOWAIT __WALL __WCLONE));
pub const SIGMASK: Names = Names::choices(named!(general: SIG_BLOCK SIG_UNBLOCK SIG_SETMASK));
pub const CLOCK: Names = Names::choices(named! { general:
    CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC_RAW
    CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
});
pub const RLIMIT: Names = Names::choices(named! { general:
    RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC RLIMIT_NOFILE RLIMIT_MEMLOCK
    RLIMIT_AS RLIMIT_LOCKS RLIMIT_SIGPENDING RLIMIT_MSGQUEUE RLIMIT_NICE RLIMIT_RTPRIO RLIMIT_RTTIME
});
pub const EPOLL_CTL: Names = Names::choices(named!(general: EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD));
pub const FUTEX: Names = Names {
    field: linux::FUTEX_CMD_MASK.cast_unsigned(),
    choices: named! { general:
        FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI FUTEX_UNLOCK_PI
        FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI FUTEX_LOCK_PI2
    },
    flags: named!(general: FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME),
};
pub const FCNTL: Names = Names::choices(named! { general:
    F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_SETSIG F_GETSIG F_SETOWN_EX
    F_GETOWN_EX F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS
});
pub const IOCTL: Names = Names::choices(named! { ioctl:
    TCGETS TCSETS TCSETSW TCSETSF TCGETS2 TCSETS2 TCSETSW2 TCSETSF2 TCSBRK TCXONC TCFLSH TIOCSCTTY TIOCNOTTY TIOCGPGRP
    TIOCSPGRP TIOCGSID TIOCGWINSZ TIOCSWINSZ TIOCGPTN TIOCSPTLCK TIOCGPTPEER TIOCOUTQ FIONREAD FIONBIO FIOASYNC FIOCLEX
    FIONCLEX FICLONE
});
pub const PRCTL: Names = Names::choices(named! { prctl:
    PR_SET_PDEATHSIG PR_GET_PDEATHSIG PR_GET_DUMPABLE PR_SET_DUMPABLE PR_SET_NAME PR_GET_NAME PR_GET_SECCOMP
    PR_SET_SECCOMP PR_CAPBSET_READ PR_SET_CHILD_SUBREAPER PR_GET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS PR_GET_NO_NEW_PRIVS
    PR_SET_VMA
});
