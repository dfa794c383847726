//! Confines the cell, which is the kernel image's processes. It is assumed to make any host call that it likes.
//!
//! Everything is prepared in the launcher. The child that enters the cell shares the launcher's memory, so it allocates
//! nothing. `docs/confinement.md` says what each layer stops.

mod calls;
mod enclaves;
mod filter;
mod folders;
mod namespace;
mod ruleset;

use std::ffi::CStr;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use cloister_boot::Boot;
use cloister_boot::broker::Mode;
use cloister_boot::enclave::{Confinement, Launch, Processor};
use cloister_hostcall::Handle;
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub use self::enclaves::{Confine, Unfit};
use self::filter::Filter;
use self::folders::Folder;
pub(crate) use self::folders::{has_devices, host_path};
use self::namespace::Namespace;
use self::ruleset::Ruleset;
use crate::Error;
use crate::sys;

/// The variable that picks a mode. Neither is weaker.
const CHOICE: &str = "CLOISTER_CONFINEMENT";

/// What the cell may reach, apart from the descriptors that it inherits.
#[derive(Default)]
pub(crate) struct Reach {
    folders: Vec<Folder>,
    /// The sockets that lead to the broker, and to the nursery.
    lanes: Vec<Handle>,
    /// The socket that leads to the launcher.
    control: Option<Handle>,
    /// Whether every address is granted.
    has_network: bool,
    /// Whether its programs must be kept from its own memory.
    hides_memory: bool,
    /// Whether it runs enclaves itself, and not in a nursery's holders.
    holds_enclaves: bool,
    /// Whether it confines them by protection keys.
    has_keys: bool,
    /// What runs its enclaves, if it has any.
    processor: Option<Processor>,
}

impl Reach {
    /// What `boot` grants. `handles` are the descriptors that it names.
    pub fn of(boot: &Boot, handles: &[OwnedFd], launch: Option<&Launch>) -> Result<Self, Error> {
        require_proc()?;
        let confinement = launch.map_or(Confinement::None, |launch| launch.confinement);
        let nursery = confinement.nursery();
        Ok(Self {
            folders: folders::granted(&boot.tree, handles)?,
            lanes: boot.broker.lanes.iter().copied().chain(nursery.map(|nursery| nursery.orders)).collect(),
            control: Some(boot.control),
            has_network: boot.broker.direct_network,
            hides_memory: boot.safeguards.domains_only || confinement != Confinement::None,
            has_keys: confinement == Confinement::Keys,
            holds_enclaves: nursery.is_none(),
            processor: launch.map(|launch| launch.processor),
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
    match std::env::var_os(CHOICE).filter(|choice| !choice.is_empty()) {
        None => match attempt(namespace_mode()) {
            Err(Error::Lacks(_)) => attempt(Mode::Brokered),
            result => result,
        },
        Some(choice) if choice == "namespace" => attempt(namespace_mode()),
        Some(choice) if choice == "broker" => attempt(Mode::Brokered),
        Some(choice) => Err(Error::UnknownMode { variable: CHOICE, choice }),
    }
}

/// The broker looks the cell's processes up by number. Another namespace's /proc would describe other processes.
pub(crate) fn require_proc() -> Result<(), Lack> {
    let lack = Lack::of("a /proc of this pid namespace", "find this process there");
    let found = std::fs::read_link("/proc/self").map_err(&lack)?;
    let is_this = found == Path::new(&std::process::id().to_string());
    if is_this { Ok(()) } else { Err(lack(Errno::SRCH.into())) }
}

/// A cell that is ready to be entered.
pub(crate) struct Cell<'a> {
    namespace: Option<Namespace<'a>>,
    ruleset: Option<Ruleset>,
    /// The most that root keeps.
    capabilities: CapabilitySet,
    filter: Filter,
}

impl<'a> Cell<'a> {
    pub fn new(mode: Mode, reach: &'a Reach) -> Result<Self, Lack> {
        let namespace = Namespace::new(mode, &reach.folders);
        // Without the first, a write would clear a file's set-user-ID bit. The second lets `mlock` pass `ulimit -l`.
        let mut capabilities = CapabilitySet::FSETID | CapabilitySet::IPC_LOCK;
        // The kernel checks the program's own user's rights, which may be anyone's.
        capabilities.set(CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER, namespace.is_some());
        capabilities.set(CapabilitySet::NET_BIND_SERVICE, reach.has_network);
        let ruleset = Ruleset::new(mode, reach)?;
        let may_signal = namespace.is_some() || ruleset.as_ref().is_some_and(|ruleset| ruleset.keeps_signals_in);
        let filter = Filter::new(calls::allowed(mode, reach, may_signal))?;
        Ok(Self { namespace, ruleset, capabilities, filter })
    }

    /// The cell of a nursery, which lies inside the carrier's namespaces and is granted nothing.
    pub fn for_nursery(processor: Processor) -> Result<Self, Lack> {
        let (ruleset, filter) =
            (Ruleset::new(Mode::Brokered, &Reach::default())?, Filter::new(calls::nursery(processor))?);
        Ok(Self { namespace: None, ruleset, capabilities: CapabilitySet::empty(), filter })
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

    /// Replaces the file tree of the calling process, which was made with [`Cell::clone_flags`].
    pub fn furnish(&self) -> Result<(), Lack> {
        self.namespace.iter().try_for_each(Namespace::furnish)
    }

    /// Confines the calling process, which has furnished the cell.
    pub fn lock(&self) -> Result<(), Lack> {
        self.drop_privileges().map_err(Lack::of("a way to give up privileges", "drop them"))?;
        self.ruleset.iter().try_for_each(Ruleset::enforce)?;
        self.filter.install()
    }

    /// Executes `image` from inside the cell, and returns only the reason why that failed.
    pub fn execute(&self, image: RawFd, argument: Option<&CStr>) -> io::Error {
        sys::execute(image, argument, self.filter.password)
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
