//! The cell's seccomp filter. A call that is not on the list fails with `EPERM`.

use std::io;

use cloister_abi::linux::general::__NR_execveat;
use cloister_linux::filter::{List, Otherwise, Program, exactly};
use rustix::rand::{GetRandomFlags, getrandom};

use super::Lack;

const FEATURE: &str = "seccomp filters";

/// A filter that is ready to be installed.
pub(super) struct Filter {
    program: Program,
    /// What `execveat` needs as its unused sixth argument. The one call that starts the image erases the cell's copy.
    pub password: u64,
}

impl Filter {
    pub fn new(mut list: List) -> Result<Self, Lack> {
        let mut password = [0; size_of::<u64>()];
        getrandom(&mut password, GetRandomFlags::empty()).map_err(Lack::of("random bytes", "get any"))?;
        let password = u64::from_ne_bytes(password);
        // For the launcher's child, once. Later the call would tell which paths exist.
        list.allow_if(__NR_execveat, exactly(5, password));
        let program = list.compile(Otherwise::Refuse).map_err(io::Error::other);
        Ok(Self { program: program.map_err(Lack::of(FEATURE, "compile one"))?, password })
    }

    pub fn install(&self) -> Result<(), Lack> {
        let installed = self.program.install().map_err(|error| io::Error::from_raw_os_error(error.raw().cast_signed()));
        installed.map_err(Lack::of(FEATURE, "install one"))
    }
}
