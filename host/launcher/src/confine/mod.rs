//! Confines the cell, which is the kernel image's processes. It is assumed to make any host call that it likes.
//!
//! Everything is prepared in the launcher. The child that enters the cell shares the launcher's memory, so it allocates
//! nothing. `docs/confinement.md` says what each layer stops.

mod calls;
mod filter;
mod folders;
mod namespace;
mod ruleset;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use cloister_boot::Boot;
use cloister_boot::broker::Mode;
use cloister_hostcall::Handle;
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use self::filter::Filter;
use self::folders::Folder;
use self::namespace::Namespace;
use crate::Error;
use crate::sys::{self, checked};

/// The variable that picks a mode. Neither is weaker.
const CHOICE: &str = "CLOISTER_CONFINEMENT";

/// What the cell may reach, apart from the descriptors that it inherits.
#[derive(Default)]
pub(crate) struct Reach {
    folders: Vec<Folder>,
    /// The sockets that lead to the broker.
    lanes: Vec<Handle>,
    /// The socket that leads to the launcher.
    control: Option<Handle>,
    /// Whether every address is granted.
    has_network: bool,
}

impl Reach {
    /// What `boot` grants. `handles` are the descriptors that it names.
    pub fn of(boot: &Boot, handles: &[OwnedFd]) -> Result<Self, Error> {
        Ok(Self {
            folders: folders::granted(&boot.tree, handles)?,
            lanes: boot.broker.lanes.clone(),
            control: Some(boot.control),
            has_network: boot.broker.direct_network,
        })
    }
}

/// Why a mode does not work on this machine.
#[derive(Debug, thiserror::Error)]
#[error("{feature} (cannot {step}: {source})")]
pub struct Lack {
    feature: &'static str,
    /// What showed it. This completes the sentence "cannot ...".
    step: &'static str,
    source: io::Error,
}

impl Lack {
    /// For `map_err`.
    fn of<E: Into<io::Error>>(feature: &'static str, step: &'static str) -> impl Fn(E) -> Self {
        move |source| Self { feature, step, source: source.into() }
    }
}

/// The namespace mode that suits this user.
pub(crate) fn namespace_mode() -> Mode {
    match (process::geteuid().as_raw(), process::getegid().as_raw()) {
        (0, _) => Mode::Namespace,
        (user, group) => Mode::UserNamespace { user, group },
    }
}

/// Calls `attempt` with the faster mode, and then with the other if the machine lacks something for that.
pub(crate) fn in_some_mode<T>(mut attempt: impl FnMut(Mode) -> Result<T, Error>) -> Result<T, Error> {
    let (first, second) = match std::env::var_os(CHOICE).filter(|choice| !choice.is_empty()) {
        None => (namespace_mode(), Some(Mode::Brokered)),
        Some(choice) if choice == "namespace" => (namespace_mode(), None),
        Some(choice) if choice == "broker" => (Mode::Brokered, None),
        Some(choice) => return Err(Error::UnknownMode { variable: CHOICE, choice }),
    };
    match (attempt(first), second) {
        (Err(Error::Lacks(one)), Some(second)) => attempt(second).map_err(|error| match error {
            Error::Lacks(other) if other.feature != one.feature => Error::LacksBoth(one, other),
            error => error,
        }),
        (result, _) => result,
    }
}

/// A cell that is ready to be entered.
pub(crate) struct Cell<'a> {
    namespace: Option<Namespace<'a>>,
    ruleset: Option<OwnedFd>,
    /// The most that root keeps.
    capabilities: CapabilitySet,
    filter: Filter,
}

impl<'a> Cell<'a> {
    pub fn new(mode: Mode, reach: &'a Reach) -> Result<Self, Lack> {
        let namespace = Namespace::new(mode, &reach.folders);
        // Without the first, a write would clear a file's set-user-ID bit.
        let mut capabilities = CapabilitySet::FSETID;
        // The kernel checks the program's own user's rights, which may be anyone's.
        capabilities.set(CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER, namespace.is_some());
        capabilities.set(CapabilitySet::NET_BIND_SERVICE, reach.has_network);
        let ruleset = ruleset::new(mode, reach)?;
        Ok(Self { namespace, ruleset, capabilities, filter: Filter::new(mode, reach)? })
    }

    /// The flags of `clone` that make its namespaces.
    pub fn clone_flags(&self) -> i32 {
        self.namespace.as_ref().map_or(0, Namespace::clone_flags)
    }

    /// What it means that `clone` failed with those flags.
    pub fn explain(&self, source: io::Error) -> Error {
        match &self.namespace {
            Some(namespace) => namespace.lack("make one")(source).into(),
            None => Error::Host { step: "start the kernel", source },
        }
    }

    /// Confines the calling process, which was made with [`Cell::clone_flags`].
    pub fn enter(&self) -> Result<(), Lack> {
        self.namespace.iter().try_for_each(Namespace::furnish)?;
        self.drop_privileges().map_err(Lack::of("a way to give up privileges", "drop them"))?;
        if let Some(ruleset) = &self.ruleset {
            // SAFETY: The call touches no memory.
            checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
                .map_err(Lack::of(ruleset::FEATURE, "enforce the rules"))?;
        }
        self.filter.install()
    }

    /// Executes `image` from inside the cell, and returns only the reason why that failed.
    pub fn execute(&self, image: RawFd) -> io::Error {
        sys::execute(image, self.filter.password)
    }

    fn drop_privileges(&self) -> rustix::io::Result<()> {
        // With this, executing the image gives root no capability back.
        thread::set_no_new_privs(true)?;
        let kept = thread::capabilities(None)?.effective & self.capabilities;
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
        thread::set_capabilities(None, sets)?;
        // The current folder may not be granted, and its attributes can be read without a path.
        process::chdir(c"/")?;
        // A core dump is a file outside the grants.
        process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
    }
}
