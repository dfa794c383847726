//! Why a load or a call failed.

use cloister_capsule_abi::Refusal;

/// Why a load or a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options, the image or the machine will not do.
    #[error("cannot load the enclave: {0}")]
    Load(String),
    /// This call was not made, or its results were not delivered. The enclave goes on.
    #[error("cannot complete the call: {0}")]
    Refused(#[from] Refusal),
    /// The enclave broke a rule, and has been stopped. Every later call fails in the same way.
    #[error("the enclave was stopped for breaking the rule `{name}`: {0}", name = .0.name())]
    Broke(Rule),
    /// The enclave crashed or gave up, or its process was killed. Every later call fails in the same way.
    #[error("the enclave has stopped: {0}")]
    Failed(String),
}

/// What an enclave must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rule {
    /// No access outside the enclave.
    #[error("it may touch only its own memory and its parameter buffers")]
    Memory,
    /// No wrong exit target, and no forged stack.
    #[error("it must exit to the address, and with the stack, that it was entered from")]
    Exit,
    /// No system call from code that it has taken over.
    #[error("it may reach the system only through OCALLs")]
    SystemCall,
    /// No message or exit that the interface does not have.
    #[error("its calls and results must fit the EDL")]
    Interface,
    /// No stay beyond [`Options::time_limit`](crate::Options::time_limit).
    #[error("it must return or make an OCALL within the time limit")]
    Time,
    /// No way to open the keys that are closed to it.
    #[error("its code may not hold WRPKRU, and it may not touch the inspector that looks for that")]
    Pkru,
}

impl Rule {
    pub(crate) const ALL: [Self; 6] =
        [Self::Memory, Self::Exit, Self::SystemCall, Self::Interface, Self::Time, Self::Pkru];

    /// The name that messages and the manual give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Exit => "exit",
            Self::SystemCall => "system-call",
            Self::Interface => "interface",
            Self::Time => "time",
            Self::Pkru => "pkru",
        }
    }
}

/// For `map_err`, at a step of loading. `step` completes the sentence "cannot ...".
pub(crate) fn cannot<E: std::fmt::Display>(step: &str) -> impl Fn(E) -> Error {
    move |error| Error::Load(format!("cannot {step}: {error}"))
}

/// Text that an enclave chose, made fit for a terminal or a log.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let is_plain = |letter: char| letter.is_ascii_graphic() || letter.is_alphanumeric();
    String::from_utf8_lossy(bytes).chars().map(|letter| if is_plain(letter) { letter } else { ' ' }).collect()
}
