//! The entries and exits.

use crate::VERSION;

/// `rdi`, `rsi`, `rdx`, `r8` and `r9`.
pub type Words = [usize; 5];

/// Why the host enters a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Starts the enclave, once, on thread 0.
    Start {
        /// The thread's [area](crate::area).
        area: usize,
        /// For the image: see [`role`](crate::role).
        arguments: [usize; 3],
    },
    /// Starts the thread that an [`Exit::StartThread`] asked for.
    Thread {
        /// The thread's [area](crate::area).
        area: usize,
    },
    /// Answers the thread's last exit.
    Return {
        /// What the exit gives, or else zero. For a failure it is the negated error number.
        result: usize,
    },
    /// Follows an asynchronous exit, and is answered by [`Exit::Resume`].
    ///
    /// It cannot nest. If it is itself interrupted, the host resumes it, and makes another before it resumes the thread.
    Event {
        /// The exception that the host was told of, or `None` if it interrupted the thread or is unsure. The enclave
        /// stops if the processor does not bear it out.
        vector: Option<u8>,
        /// The host's time-stamp counter, for an `rdtsc` that faulted.
        counter: usize,
    },
}

impl Entry {
    /// The first word of [`Self::Start`], which holds the version.
    pub const START: usize = (VERSION as usize) << 32 | 1;
    /// The first word of [`Self::Thread`].
    pub const THREAD: usize = 2;
    /// The first word of [`Self::Return`].
    pub const RETURN: usize = 3;
    /// The first word of [`Self::Event`].
    pub const EVENT: usize = 4;

    /// The registers to enter with.
    pub fn encode(self) -> Words {
        match self {
            Self::Start { area, arguments: [first, second, third] } => [Self::START, area, first, second, third],
            Self::Thread { area } => [Self::THREAD, area, 0, 0, 0],
            Self::Return { result } => [Self::RETURN, result, 0, 0, 0],
            Self::Event { vector, counter } => [Self::EVENT, vector.map_or(usize::MAX, usize::from), counter, 0, 0],
        }
    }

    /// The entry that these registers make.
    pub fn decode([reason, a, b, c, d]: Words) -> Option<Self> {
        match reason {
            Self::START => Some(Self::Start { area: a, arguments: [b, c, d] }),
            Self::THREAD => Some(Self::Thread { area: a }),
            Self::RETURN => Some(Self::Return { result: a }),
            Self::EVENT => Some(Self::Event { vector: a.try_into().ok(), counter: b }),
            _ => None,
        }
    }
}

macro_rules! exits {
    ($($(#[doc = $doc:literal])* $number:literal $name:ident $({ $($field:ident),* })?,)*) => {
        /// Why a thread leaves the enclave. Unless it says otherwise, the host answers with [`Entry::Return`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each exit describes its fields")]
        pub enum Exit {
            $($(#[doc = $doc])* $name $({ $($field: usize),* })?,)*
        }

        impl Exit {
            /// The registers to leave with.
            pub const fn encode(self) -> Words {
                match self {
                    $(Self::$name $({ $($field),* })? => padded(&[$number $($(, $field)*)?]),)*
                }
            }

            /// The exit that these registers make.
            pub fn decode(words: Words) -> Option<Self> {
                match words {
                    $([$number, $($($field,)*)? ..] => Some(Self::$name $({ $($field),* })?),)*
                    _ => None,
                }
            }
        }
    };
}

const fn padded(start: &[usize]) -> Words {
    let mut words = [0; 5];
    words.split_at_mut(start.len()).0.copy_from_slice(start);
    words
}

exits! {
    /// Ends an [`Entry::Event`]. The host goes on with ERESUME.
    1 Resume,
    /// The enclave has stopped for good, and the host ends the application with status 125. The reason is the first
    /// `length` bytes of the thread's [message](crate::area::MESSAGE).
    2 Fail { length },
    /// The same, for a [`Refusal`].
    3 Refuse { refusal },
    /// Ends this enclave and its host process, and leaves the application running. There is no answer.
    4 EndEnclave,
    /// Ends this thread. There is no answer, and the host may free its area.
    5 EndThread,
    /// Starts a host thread that makes an [`Entry::Thread`] at the address `tcs`, once any earlier thread has left it.
    /// `thread` is its number, which is also its name in the host calls of the kernel's enclave.
    6 StartThread { thread, tcs },
    /// Makes sure that `thread` gets an [`Entry::Event`] soon, unless it is outside the enclave or leaves first.
    7 Interrupt { thread },
    /// Sleeps while the 32 bits at `address` hold `expected`, for at most `nanoseconds`, which is `usize::MAX` for no
    /// limit. It may end early.
    8 Wait { address, expected, nanoseconds },
    /// Wakes up to `count` threads, of any enclave, that wait on `address`.
    9 Wake { address, count },
    /// Gives the address of `length` zeroed bytes of untrusted memory, aligned to a page. What the kernel's enclave is
    /// given, every enclave can reach.
    10 Allocate { length },
    /// Frees all that one [`Self::Allocate`] gave this enclave.
    11 Free { address, length },
    /// Runs `cpuid` for each of `count` groups of four 32-bit words in the thread's [buffer](crate::area::BUFFER). A
    /// group starts with a leaf and a subleaf, and is replaced by `eax`, `ebx`, `ecx` and `edx`.
    12 Cpuid { count },
    /// EMODPR and ETRACK for all of a range, with the bits of `PageFlags` to keep.
    13 RestrictPages { address, length, permissions },
    /// EMODT and ETRACK for all of a range, with a `PageType`.
    14 RetypePages { address, length, page_type },
    /// EREMOVE for all of a range, whose trimming the enclave has accepted.
    15 RemovePages { address, length },
    /// Carries out the host call in the thread's [buffer](crate::area::BUFFER). `missed` is 1 if a worker could
    /// have taken it from the queue, and otherwise 0.
    16 HostCall { missed },
    /// Gives the address of a queue on which the host takes calls with no exit.
    17 Queue,
    /// Starts a process enclave with `argument`, and gives a number for it once it has passed EINIT.
    18 StartEnclave { argument },
    /// Gives the address of a 64-bit word for each [`Counter`](crate::Counter), or zero if nobody is counting.
    19 Counters,
    /// Gives a live thread's processor time, in nanoseconds. If `whole` is 1, it gives that of every thread that this
    /// enclave has had, but for those that were set aside, which `thread` must not be.
    20 Time { thread, whole },
    /// Leaves the calling thread out of the enclave's processor time.
    21 SetTimeAside,
    /// Wakes one thread that waits on `address`, and then waits there with no limit.
    22 WakeAndWait { address, expected },
}

/// Why the entry code stopped the enclave, at a point where it could not write a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Some thread has stopped the enclave, and its own exit says why. The host should wait for that one.
    #[error("the enclave has already stopped")]
    Stopped,
    /// An [`Entry::Start`] of another version, or no entry at all.
    #[error("the host entered the enclave in a way that this version does not know")]
    Unknown,
    /// An [`Entry::Start`] that was not the first.
    #[error("the host started the enclave twice")]
    SecondStart,
    /// An [`Entry::Thread`] with no [`Exit::StartThread`].
    #[error("the host started a thread that the enclave did not ask for")]
    UnaskedThread,
    /// An [`Entry::Return`] with no exit to answer.
    #[error("the host answered a call that the enclave did not make")]
    UnaskedReturn,
    /// An [`Entry::Event`] with no asynchronous exit.
    #[error("the host reported an event in a thread that was not running")]
    NoEvent,
    /// Another entry where only [`Entry::Event`] may come.
    #[error("the host entered a thread that it had interrupted, without resuming it")]
    Reentry,
    /// An area that is misaligned, or not wholly outside the enclave.
    #[error("the host gave a thread memory that is not outside the enclave")]
    BadArea,
}

impl Refusal {
    /// The refusal with this number.
    pub fn from_raw(number: usize) -> Option<Self> {
        use Refusal::*;
        [Stopped, Unknown, SecondStart, UnaskedThread, UnaskedReturn, NoEvent, Reentry, BadArea].get(number).copied()
    }
}
