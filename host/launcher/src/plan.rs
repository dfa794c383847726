//! From what the user asked for to the message that boots the kernel.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use cloister_boot::{Boot, Bytes, Content, Entry, Program};
use rustix::fs::{Mode, OFlags, open};

use crate::environment::{self, Environment};
use crate::error::Step;
use crate::install::Finder;
use crate::spawn::Child;
use crate::supervise::Supervisor;
use crate::view::{Node, View};
use crate::{Access, Error, Grant, Variable, inherited, probe};

/// Where programs are looked for when there is no `PATH`.
const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What the user asked for.
#[derive(Debug)]
pub struct Request {
    /// A path, or a name to look for on `PATH`.
    pub program: OsString,
    /// The arguments after the program's name.
    pub arguments: Vec<OsString>,
    /// The grants, in the order given.
    pub grants: Vec<Grant>,
    /// The variables, in the order given.
    pub variables: Vec<Variable>,
    /// Whether to log every system call.
    pub trace: bool,
    /// Whether to patch system call sites.
    pub patch: bool,
}

/// An application that is ready to start.
#[derive(Debug)]
pub struct Plan {
    request: Request,
    view: View,
    environment: Environment,
    /// The file to execute.
    path: PathBuf,
    /// The launcher's current folder.
    current: PathBuf,
    /// The program's.
    folder: PathBuf,
}

impl Plan {
    /// Finds the program, and decides what it sees.
    pub fn new(request: Request) -> Result<Self, Error> {
        let current = std::env::current_dir().step("find the current folder")?;
        let environment = environment::build(&std::env::vars_os().collect(), &request.variables);
        let search_path = environment.get(OsStr::new("PATH")).map_or(DEFAULT_SEARCH_PATH.as_ref(), OsString::as_os_str);

        let mut view = View::new(&request.grants, &current, std::env::home_dir().as_deref())?;
        let folder = view.enter(&current);
        let path = Finder { view: &mut view, current: &folder, search_path }.install(&request.program)?;
        Ok(Self { request, view, environment, path, current, folder })
    }

    /// The current folder, if the program does not see the files in it.
    pub fn hidden_folder(&self) -> Option<&Path> {
        self.view.host_path(&self.current).is_none().then_some(&self.current)
    }

    /// Runs the application on the `direct` kernel `image`, and returns its exit status.
    ///
    /// This takes the process over: its signals, limits, children, standard input and standard output. It must have no
    /// other thread, and should exit afterwards.
    pub fn run(&self, image: &[u8]) -> Result<u8, Error> {
        probe::require_direct()?;
        let program = self.program().step("read this process's settings")?;
        let mut child = Child::new().step("prepare the kernel's process")?;
        let (control, kernel_control) = UnixStream::pair().step("make the control socket")?;
        kernel_control.set_nonblocking(true).step("make the control socket")?;
        let terminal = open("/dev/tty", OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let cpuinfo = open("/proc/cpuinfo", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let boot = Boot {
            program,
            tree: self.view.nodes().map(|(path, node)| entry(path, node, &mut child)).collect::<Result<_, _>>()?,
            stdio: inherited::stdio(),
            terminal: terminal.ok().map(|terminal| child.give(terminal)),
            control: child.give(kernel_control.into()),
            log: child.give(io::stderr().as_fd().try_clone_to_owned().step("duplicate standard error")?),
            machine: inherited::machine(cpuinfo.ok().map(|cpuinfo| child.give(cpuinfo)))
                .step("describe this machine")?,
            trace: self.request.trace,
            patch: self.request.patch,
        };

        let supervisor = Supervisor::new(control).step("take over signals")?;
        let kernel = child.start(image, &boot).step("start the kernel")?;
        let status = supervisor.watch(kernel).step("wait for the kernel")?;
        let code = status.exit_status().and_then(|code| u8::try_from(code).ok());
        code.ok_or_else(|| Error::Killed(status.terminating_signal().unwrap_or_default()))
    }

    fn program(&self) -> io::Result<Program> {
        let assignment = |(name, value): (&OsString, &OsString)| [name.as_bytes(), b"=", value.as_bytes()].concat();
        Ok(Program {
            path: bytes(&self.path),
            arguments: [&self.request.program].into_iter().chain(&self.request.arguments).map(bytes).collect(),
            environment: self.environment.iter().map(assignment).collect(),
            folder: bytes(&self.folder),
            ..inherited::process()?
        })
    }
}

fn entry(path: &Path, node: &Node, child: &mut Child) -> Result<Entry, Error> {
    let content = match node {
        Node::Granted(host, access) => open_host(host, *access, child)?,
        Node::Shown => open_host(path, Access::Read, child)?,
        Node::Link(target) => Content::Link(bytes(target)),
        Node::Folder => Content::Folder,
        Node::Memory => Content::Memory,
        Node::Devices => Content::Devices,
        Node::Processes => Content::Processes,
        Node::System => Content::System,
    };
    Ok(Entry { path: bytes(path), content })
}

fn open_host(host: &Path, access: Access, child: &mut Child) -> Result<Content, Error> {
    let (folder, file) = match host.parent() {
        Some(parent) if host.is_file() => (parent, host.file_name().map(bytes)),
        _ => (host, None),
    };
    let folder = open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(|errno| {
        Error::Grant { path: host.into(), flag: "the folders that lead to it", source: errno.into() }
    })?;
    Ok(Content::Host { folder: child.give(folder), file, writable: access == Access::Write })
}

fn bytes(text: impl AsRef<OsStr>) -> Bytes {
    text.as_ref().as_bytes().into()
}
