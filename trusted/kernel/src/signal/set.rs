//! Signal numbers, and sets of them.

use core::ops::{BitAnd, BitOr, Not};

use crate::memory::Memory;
use crate::prelude::*;

/// A signal's number, from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal(u32);

macro_rules! signals {
    ($($name:ident = $number:ident)*) => {
        impl Signal {
            $(#[doc = concat!("`", stringify!($number), "`.")] pub const $name: Self = Self(linux::$number);)*
        }
    };
}

signals! {
    HUP = SIGHUP INT = SIGINT QUIT = SIGQUIT ILL = SIGILL TRAP = SIGTRAP BUS = SIGBUS FPE = SIGFPE KILL = SIGKILL
    SEGV = SIGSEGV PIPE = SIGPIPE ALRM = SIGALRM CHLD = SIGCHLD CONT = SIGCONT STOP = SIGSTOP TSTP = SIGTSTP
    TTIN = SIGTTIN TTOU = SIGTTOU URG = SIGURG XCPU = SIGXCPU XFSZ = SIGXFSZ VTALRM = SIGVTALRM PROF = SIGPROF
    WINCH = SIGWINCH IO = SIGIO SYS = SIGSYS
}

impl Signal {
    /// How many signals there are.
    pub const COUNT: usize = 64;

    /// The signal with this number, or `EINVAL`.
    pub fn new(number: u32) -> Result<Self> {
        (1..=64).contains(&number).then_some(Self(number)).ok_or(Errno::EINVAL)
    }

    /// The signal with this number, where 0 means none.
    pub fn optional(number: u32) -> Result<Option<Self>> {
        (number != 0).then(|| Self::new(number)).transpose()
    }

    /// The number.
    pub const fn number(self) -> u32 {
        self.0
    }

    /// The position in a table of all signals.
    pub const fn index(self) -> usize {
        self.0 as usize - 1
    }

    /// Whether each one that is sent is queued, instead of merging with one that is pending.
    pub fn is_real_time(self) -> bool {
        self.0 >= linux::SIGRTMIN
    }
}

/// The kernel's `sigset_t`: bit 0 is signal 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SignalSet(pub u64);

impl SignalSet {
    /// The signals that cannot be blocked, caught or ignored.
    pub const UNBLOCKABLE: Self = Self::of(&[Signal::KILL, Signal::STOP]);
    /// The signals that stop a process by default.
    pub const STOPPING: Self = Self::of(&[Signal::STOP, Signal::TSTP, Signal::TTIN, Signal::TTOU]);
    /// The signals that are ignored by default.
    pub const HARMLESS: Self = Self::of(&[Signal::CHLD, Signal::CONT, Signal::URG, Signal::WINCH]);
    /// The signals that an instruction can raise, which are delivered before others.
    const SYNCHRONOUS: Self =
        Self::of(&[Signal::ILL, Signal::TRAP, Signal::BUS, Signal::FPE, Signal::SEGV, Signal::SYS]);

    /// The set that holds `signals`.
    pub const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << first.index() | Self::of(rest).0),
        }
    }

    /// Whether it holds `signal`.
    pub fn contains(self, signal: Signal) -> bool {
        !(self & signal.into()).is_empty()
    }

    /// Whether it holds none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The member that Linux would deliver first.
    pub fn first(self) -> Option<Signal> {
        let set = [self & Self::SYNCHRONOUS, self].into_iter().find(|set| !set.is_empty())?;
        Some(Signal(set.0.trailing_zeros() + 1))
    }
}

impl From<Signal> for SignalSet {
    fn from(signal: Signal) -> Self {
        Self(1 << signal.index())
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl Memory {
    /// Reads a set whose size the program gave too.
    pub fn read_signal_set(&self, from: UserPtr<SignalSet>, size: usize) -> Result<SignalSet> {
        require(size == size_of::<SignalSet>(), Errno::EINVAL)?;
        self.read(from)
    }
}
