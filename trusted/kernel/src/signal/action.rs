//! What a process does with each signal.

use super::{Signal, SignalSet};
use crate::prelude::*;

const DEFAULT: usize = 0;
const IGNORE: usize = 1;

/// The flags that Linux keeps. It clears the others, so that a program can find out which it has.
const KNOWN_FLAGS: u32 = linux::SA_NOCLDSTOP
    | linux::SA_NOCLDWAIT
    | linux::SA_SIGINFO
    | linux::SA_ONSTACK
    | linux::SA_RESTART
    | linux::SA_NODEFER
    | linux::SA_RESETHAND
    | linux::SA_EXPOSE_TAGBITS
    | linux::SA_RESTORER;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    /// The handler's address, `SIG_DFL` or `SIG_IGN`.
    pub handler: usize,
    flags: u64,
    /// Where the handler returns to.
    pub restorer: usize,
    /// The signals to block while the handler runs.
    pub mask: SignalSet,
}

/// What an [`Action`] comes to for one signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    Ignore,
    /// The process stops.
    Stop,
    /// The process ends.
    Terminate,
    /// The handler runs.
    Handle,
}

impl Action {
    /// Whether an `SA_*` flag is set.
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    /// Whether the program asked for `SIG_IGN`.
    pub fn is_ignore(&self) -> bool {
        self.handler == IGNORE
    }

    /// What it does with `signal`.
    pub fn effect(&self, signal: Signal) -> Effect {
        match self.handler {
            IGNORE => Effect::Ignore,
            DEFAULT if SignalSet::HARMLESS.contains(signal) => Effect::Ignore,
            DEFAULT if SignalSet::STOPPING.contains(signal) => Effect::Stop,
            DEFAULT => Effect::Terminate,
            _ => Effect::Handle,
        }
    }
}

/// The action for every signal.
#[derive(Clone)]
pub struct Actions([Action; Signal::COUNT]);

impl Actions {
    /// Default actions, but for the signals in `ignored`.
    pub fn ignoring(ignored: SignalSet) -> Self {
        let ignored = ignored & !SignalSet::UNBLOCKABLE;
        Self(core::array::from_fn(|index| Action {
            handler: if ignored.0 >> index & 1 == 1 { IGNORE } else { DEFAULT },
            ..Action::default()
        }))
    }

    /// The action for `signal`.
    pub fn get(&self, signal: Signal) -> Action {
        self.0[signal.index()]
    }

    /// Sets the action for `signal`.
    pub fn set(&mut self, signal: Signal, action: Action) {
        let (flags, mask) = (action.flags & u64::from(KNOWN_FLAGS), action.mask & !SignalSet::UNBLOCKABLE);
        self.0[signal.index()] = Action { flags, mask, ..action };
    }

    /// Puts back the default handler for `signal`.
    pub fn reset(&mut self, signal: Signal) {
        self.0[signal.index()].handler = DEFAULT;
    }

    /// The signals set to `SIG_IGN`, which is all that `execve` keeps.
    pub fn ignored(&self) -> SignalSet {
        self.matching(Action::is_ignore)
    }

    /// The signals that have a handler.
    pub fn caught(&self) -> SignalSet {
        self.matching(|action| action.handler > IGNORE)
    }

    fn matching(&self, test: impl Fn(&Action) -> bool) -> SignalSet {
        SignalSet(self.0.iter().rev().fold(0, |bits, action| bits << 1 | u64::from(test(action))))
    }
}
