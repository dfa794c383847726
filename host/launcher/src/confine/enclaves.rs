//! How the host is kept from an application's enclaves.

use std::ffi::OsString;

use crate::{Error, Platform};

/// The variable that picks a way for every run. A platform with no enclaves ignores it, unless it was meant for another.
const CHOICE: &str = "CLOISTER_CONFINE";

/// What `--confine` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confine {
    /// Each enclave has a bare process of its own.
    Process,
    /// Each enclave has a protection key.
    Keys,
    /// The enclaves run in the carrier. It is the baseline of the benchmark and the control of the tests, on the model alone.
    None,
}

impl Confine {
    /// The way that has this name.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Process, Self::Keys, Self::None].into_iter().find(|way| way.name() == name)
    }

    /// What `--confine` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Keys => "keys",
            Self::None => "none",
        }
    }

    /// The way that a run takes, if its platform has enclaves.
    pub(crate) fn choose(flag: Option<Self>, platform: Platform) -> Result<Option<Self>, Error> {
        Ok(Self::decide(flag, std::env::var_os(CHOICE), platform)?)
    }

    fn decide(flag: Option<Self>, variable: Option<OsString>, platform: Platform) -> Result<Option<Self>, Unfit> {
        if let Some(mode) = variable.as_ref().filter(|&name| name == "namespace" || name == "broker") {
            return Err(Unfit::Mode(mode.clone()));
        }
        if platform == Platform::Direct {
            return flag.map_or(Ok(None), |_| Err(Unfit::NoEnclaves));
        }
        let chosen = match (flag, variable.filter(|name| !name.is_empty())) {
            (Some(flag), _) => flag,
            // A variable is inherited unseen, so it cannot turn confinement off.
            (None, Some(name)) => {
                name.to_str().and_then(Self::named).filter(|&way| way != Self::None).ok_or(Unfit::Variable(name))?
            }
            (None, None) => Self::Process,
        };
        match chosen {
            Self::None if platform != Platform::SgxModel => Err(Unfit::Unconfined),
            _ => Ok(Some(chosen)),
        }
    }
}

/// Why the enclaves cannot be confined as was asked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// The flag was given to a platform with no enclaves.
    #[error("--confine is about enclaves; leave it out, or choose --platform sgx or sgx-model")]
    NoEnclaves,
    /// The variable names no way.
    #[error("{CHOICE} is {0:?}; set it to `process` or `keys`, or unset it")]
    Variable(OsString),
    /// The variable has a value of its near namesake's.
    #[error("{CHOICE} is {0:?}, which is a value of CLOISTER_CONFINEMENT; set that instead")]
    Mode(OsString),
    /// Real enclaves are always confined.
    #[error("--confine none is only for measurements on sgx-model; leave it out")]
    Unconfined,
    /// Keys need what only the signer can add.
    #[error(
        "the application was signed without `enclave.inspector`, which --confine keys needs; use --confine process"
    )]
    NoInspector,
}
