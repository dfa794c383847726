//! Why an enclave did not start or cannot go on.

use cloister_abi::Errno;

use crate::keys::{Breach, Lack};

/// A failure of the driver's, worded for the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Linux refused a step of building the enclave.
    #[error("cannot {step}: {error}; {}", advice(*.step, *.error))]
    Build {
        /// Which.
        step: Step,
        /// Linux's answer.
        error: Errno,
    },
    /// The device could not try to enter.
    #[error("cannot enter the enclave: {0}; if no one killed one of Cloister's processes, look in the system log")]
    Enter(Errno),
    /// EENTER itself raised the exception with this vector.
    #[error("the processor will not enter the enclave (exception {0}); an enclave is lost if the machine sleeps")]
    Lost(u16),
    /// The enclave's own handler of exceptions raised one.
    #[error(
        "the enclave raised exception {vector}, for address {address:#x}, while it handled another; this is a bug in \
         Cloister, or the machine has run out of memory"
    )]
    Nested {
        /// The second exception.
        vector: u16,
        /// The page that it was about.
        address: u64,
    },
    /// An enclave that protection keys confine tried to get out.
    #[error("the enclave {0}")]
    Broke(#[from] Breach),
    /// They cannot confine it, or can no longer.
    #[error("cannot confine the enclave: {0}")]
    Unguarded(#[from] Lack),
    /// The enclave left with this in `rdi`.
    #[error("the enclave made exit {0}, which does not exist; the program may have overwritten the kernel")]
    UnknownExit(usize),
    /// [`Enclave::close`](crate::Enclave::close) has been called.
    #[error("the enclave has ended")]
    Closed,
}

/// A step of building an enclave. Its text completes the sentence "cannot ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Step {
    /// Getting a [`Device`](crate::Device).
    #[error("open the SGX device")]
    Open,
    /// ECREATE.
    #[error("create the enclave")]
    Create,
    /// EADD and EEXTEND.
    #[error("add the enclave's pages")]
    Add,
    /// EINIT.
    #[error("initialise the enclave")]
    Init,
    /// Mapping the device.
    #[error("map the enclave")]
    Map,
    /// [`Device::prepare`](crate::Device::prepare), for the first thread.
    #[error("start the enclave's first thread")]
    Prepare,
    /// Filtering the system calls of its process, which is up to the driver's caller.
    #[error("confine the enclave's process")]
    Confine,
}

impl Step {
    /// For `map_err`.
    pub fn failed(self) -> impl Fn(Errno) -> Error {
        move |error| Error::Build { step: self, error }
    }
}

fn advice(step: Step, error: Errno) -> &'static str {
    match (step, error) {
        (Step::Create, Errno::EIO) => "the processor refuses its size or attributes; see `cloister doctor`",
        (Step::Init, Errno::EPERM) => "its signature does not fit it; sign it again with this version of Cloister",
        (Step::Map, Errno::EPERM | Errno::EACCES) => "check that /dev is not mounted noexec, and vm.mmap_min_addr",
        (Step::Map, Errno::ENOMEM) => "check `ulimit -v`",
        (_, Errno::ENOMEM) => "the machine has too little memory",
        _ => "check `ulimit -a` and `cloister doctor`",
    }
}
