//! The names of signals.

use crate::syscalls::names::named;

/// The name of a standard signal, such as `SIGSEGV`. Real-time signals have none.
pub fn signal_name(signal: u32) -> Option<&'static str> {
    const NAMES: &[(u32, &str)] = named! { general:
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
        SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF
        SIGWINCH SIGIO SIGPWR SIGSYS
    };
    NAMES.iter().find(|&&(number, _)| number == signal).map(|&(_, name)| name)
}
