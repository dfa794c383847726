//! From what the user asked for to the message that boots the kernel.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use cloister_boot::journal::{Journal, Manner};
use cloister_boot::network::Network;
use cloister_boot::volume::{KeySource, Volume};
use cloister_boot::{Alias, Aliases, Boot, Bytes, Code, Content, Machine, Patching, Program, Safeguards};
use cloister_builder::{Contents, Enclave};
use cloister_hostcall::Handle;
use cloister_manifest::User;
use cloister_signer::Signed;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;

use crate::application::{Application, Rules, Settled};
use crate::confine::Unfit;
use crate::environment::{self, Environment};
use crate::error::Step;
use crate::executable::Executable;
use crate::install::Finder;
use crate::journal::{self, Ending, Explainer, Footprint, Remedy};
use crate::operation::{DebugSocket, scribe};
use crate::platform::{self, Images, Platform};
use crate::spawn::Child;
use crate::statistics::Statistics;
use crate::supervise::Supervisor;
use crate::view::{Node, View};
use crate::volumes::{Volumes, is_same_file};
use crate::{Access, Confine, Error, Mismatch, Request, broker, courier, inherited, probe};

/// Where programs are looked for when there is no `PATH`, or the host's is for another tree.
const DEFAULT_SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The file mode mask that a signed application starts with, whatever the host's is.
pub(crate) const SIGNED_UMASK: u32 = 0o022;

/// An application that is ready to start.
#[derive(Debug)]
pub struct Plan {
    request: Request,
    view: View,
    network: Network,
    volumes: Volumes,
    environment: Environment,
    user: Option<User>,
    /// The file to execute.
    path: PathBuf,
    /// The launcher's current folder, or with a manifest the program's.
    current: PathBuf,
    /// The program's.
    folder: PathBuf,
    rules: Option<Rules>,
}

impl Plan {
    /// Finds the program, and decides what it sees.
    pub fn new(request: Request) -> Result<Self, Error> {
        request.attestation.check(request.platform)?;
        let current = std::env::current_dir().step("find the current folder")?;
        let mut view = match &request.root {
            Some(root) => View::with_root(root, &request.grants, &current)?,
            None => View::new(&request.grants, &current, std::env::home_dir().as_deref())?,
        };
        request.volumes.place(&mut view, 0)?;
        request.libraries.iter().for_each(|folder| view.show_libraries(folder));
        let start = if request.root.is_some() { "/".into() } else { view.enter(&current) };
        request.memory_folders.iter().try_for_each(|path| view.add_memory(&start.join(path)))?;
        let folder = request.folder.as_ref().map_or_else(|| start.clone(), |folder| start.join(folder));

        let text_of = |path: &str| String::from_utf8_lossy(&view.read(path.as_ref()).unwrap_or_default()).into_owned();
        let look_up = |name: &String| User::look_up(name, &text_of("/etc/passwd"), &text_of("/etc/group"));
        let user = request.user.as_ref().map(look_up).transpose()?;
        let mut inherited: Environment = std::env::vars_os().collect();
        if request.root.is_some() {
            inherited.insert("PATH".into(), DEFAULT_SEARCH_PATH.into());
        }
        if let Some(user) = &user {
            inherited.insert("HOME".into(), user.home.as_deref().unwrap_or("/").into());
        }
        let environment = match &request.image_variables {
            Some(variables) => environment::in_image(&inherited, variables, &request.variables),
            None => environment::build(&inherited, &request.variables),
        };

        let search_path = search_path(&environment);
        let path = match (Finder { view: &mut view, current: &folder, search_path }).install(&request.program) {
            Err(Error::NotFound { name, .. }) if kernel_searches(&request, &environment) => name.into(),
            found => found?,
        };
        let network = request.network.resolve(&mut view)?;
        let volumes = request.volumes.open(&mut view, request.platform != Platform::Direct)?;
        Ok(Self { request, view, network, volumes, environment, user, path, current, folder, rules: None })
    }

    /// Decides what the program of a manifest sees. `flags` names no program, and its arguments follow the manifest's.
    pub fn for_application(application: Application, flags: Request) -> Result<Self, Error> {
        let Settled { request, mut view, environment, user, rules } = application.settle(flags)?;
        request.attestation.check(request.platform)?;
        let network = request.network.resolve(&mut view)?;
        let (path, folder) = (PathBuf::from(&request.program), request.folder.clone().unwrap_or_default());
        let current = folder.clone();
        let volumes = request.volumes.open(&mut view, request.platform != Platform::Direct)?;
        Ok(Self { request, view, network, volumes, environment, user, path, current, folder, rules: Some(rules) })
    }

    /// A line for each thing in `journal` that the user could allow.
    pub fn explain(&self, journal: &Journal) -> Vec<String> {
        let remedy = match &self.rules {
            None => Remedy::Flags,
            Some(Rules { is_signed: false, .. }) => Remedy::Keys,
            Some(Rules { is_signed: true, .. }) => Remedy::SignedKeys,
        };
        let search_path = search_path(&self.environment);
        let hidden_folder = self.hidden_folder().filter(|_| remedy == Remedy::Flags);
        let libraries = self.request.libraries.as_deref();
        Explainer { view: &self.view, search_path, hidden_folder, libraries }.explain(&journal.denials, remedy)
    }

    /// What the run that wrote `journal` used. [`Request::record`] must have been set.
    pub fn footprint(&self, journal: &Journal) -> Footprint {
        let mut footprint = Footprint {
            program: self.folder.join(&self.path).components().collect(),
            workdir: self.folder.components().collect(),
            environment: self.environment.clone(),
            ..Footprint::default()
        };
        footprint.fill(&self.view, journal);
        if self.user.is_some() {
            // The launcher read these itself.
            for file in ["/etc/passwd", "/etc/group"] {
                footprint.add(&self.view, file.as_ref(), Manner::Opened);
            }
        }
        footprint
    }

    /// The current folder, if the program starts in it and does not see the files in it.
    fn hidden_folder(&self) -> Option<&Path> {
        let starts_there = self.request.root.is_none() && self.request.folder.is_none();
        (starts_there && self.view.host_path(&self.current).is_none()).then_some(&self.current)
    }

    /// Runs the application until it ends.
    ///
    /// This takes the process over: its signals, limits, children, standard input and standard output. It must have no
    /// other thread, and should exit afterwards.
    pub fn run(&self, images: &Images) -> Result<Ending, Error> {
        let platform = self.request.platform;
        let confine = Confine::choose(self.request.confine, platform)?;
        probe::require(platform)?;
        let statistics = |path: &PathBuf| {
            let refuse = |source| Error::Statistics { path: path.clone(), source };
            self.require_spare(path).map_err(refuse)?;
            if self.request.volumes.root_files.iter().any(|file| is_same_file(&file.value, path)) {
                return Err(refuse(io::Error::other("it is a --root-file")));
            }
            Statistics::new(path, platform, confine)
        };
        let statistics = self.request.statistics.as_ref().map(statistics).transpose()?;
        let ending = self.launch(images, confine, statistics.as_ref());
        let status = ending.as_ref().map_or_else(Error::status, |ending| ending.status);
        let written = statistics.map_or(Ok(()), |statistics| statistics.write(status));
        ending.and_then(|ending| written.map(|()| ending))
    }

    fn launch(
        &self,
        images: &Images,
        confine: Option<Confine>,
        statistics: Option<&Statistics>,
    ) -> Result<Ending, Error> {
        let platform = self.request.platform;
        let mut program = self.program().step("read this process's settings")?;
        let aliases = self.user.as_ref().map(|user| become_user(&mut program, user)).unwrap_or_default();
        let mut child = Child::new().step("prepare the kernel's process")?;
        let image = Executable::new(images.executed_on(platform)).step("load the kernel")?;
        self.signed().iter().try_for_each(Signed::check_if_small)?;
        let (control, kernel_control) = UnixStream::pair().step("make the control socket")?;
        kernel_control.set_nonblocking(true).step("make the control socket")?;
        let terminal = open("/dev/tty", OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let reports =
            ["/proc/cpuinfo", "/proc/meminfo"].map(|path| open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()));
        let (journal, kernel_journal) = journal::create().step("make the journal")?;
        let Request { attestation, operation, .. } = &self.request;
        let (log, scribe) = match operation.json_log {
            true => scribe(self.log()?).map(|(pipe, scribe)| (pipe, Some(scribe))).step("make the log's pipe")?,
            false => (self.log()?, None),
        };
        let (_socket, listener) = operation.debug_socket.as_deref().map(DebugSocket::bind).transpose()?.unzip();
        let mut boot = Boot {
            signed: self
                .signed()
                .iter()
                .enumerate()
                .map(|(index, file)| give_signed(file, index > 0, &mut child))
                .collect::<Result<_, _>>()?,
            volumes: self.volumes.give(&mut child).step("duplicate a volume's descriptors")?,
            layer: self.volumes.layer,
            program,
            tree: self.view.entries(|host, access| open_host(host, access, &mut child))?,
            stdio: inherited::stdio(),
            terminal: terminal.ok().map(|terminal| child.give(terminal)),
            control: child.give(kernel_control.into()),
            log: child.give(log),
            journal: child.give(kernel_journal.into()),
            record: self.request.record,
            machine: self.machine(reports.map(|report| report.ok().map(|report| child.give(report))))?,
            limits: self.request.limits,
            aliases,
            network: self.network.clone(),
            broker: Default::default(),
            code: self.code(),
            trace: self.request.trace,
            patching: if confine == Some(Confine::Keys) { Patching::WithoutWrpkru } else { self.request.patching },
            attestation: courier::terms(attestation.secrets.as_ref(), &attestation.tls_names),
            debug: listener.map(|listener| child.give(listener)),
            safeguards: Safeguards { is_private: false, domains_only: self.request.domains_only },
        };
        let mut courier = None;
        if let Some((processor, confine)) = platform.processor().zip(confine) {
            let seals = boot.volumes.iter().any(|volume| matches!(volume.key, KeySource::Sealed { .. }));
            let model = (platform == Platform::SgxModel).then(|| self.request.model.settings(seals)).transpose()?;
            courier = Some(attestation.courier(model, &mut boot.attestation, &mut child)?);
            let enclave = self.enclave(images, &mut boot, platform::unsigned_size(model.as_ref()), confine)?;
            if confine == Confine::Keys && !enclave.contents.has_inspector {
                return Err(Unfit::NoInspector.into());
            }
            child.launch = Some(platform::launch(processor, confine, enclave, model, statistics, &mut child)?);
        }

        let mut broker = broker::connect(&mut child, &mut boot, self.view.trusted()).step("prepare the broker")?;
        let supervisor = Supervisor::new(control, operation).step("take over signals")?;
        let kernel = child.start(image, &mut boot, &mut broker)?;
        let status = supervisor.watch(kernel, broker, courier, scribe);
        self.volumes.save_roots()?;
        let status = status?;
        let code = status.exit_status().and_then(|code| u8::try_from(code).ok());
        let status = code.ok_or_else(|| Error::Killed(status.terminating_signal().unwrap_or_default()))?;
        Ok(Ending { status, journal: journal::read(journal) })
    }

    /// A signed application has its own enclave. Any other gets a debug one of `size`, which measures all of `boot`.
    fn enclave(
        &self,
        images: &Images,
        boot: &mut Boot,
        size: usize,
        confine: Confine,
    ) -> Result<Enclave<'static>, Error> {
        let Some(signed) = self.signed().first().filter(|signed| signed.manifest.program.is_some()) else {
            let contents = Contents::new(images.enclave, cloister_measured::measure(boot, Default::default())?, size);
            return Ok(Enclave::debug(Contents { has_inspector: confine == Confine::Keys, ..contents })?);
        };
        boot.safeguards.is_private = !signed.manifest.enclave.debug;
        let imports = |volume: &&Volume| matches!(volume.key, KeySource::Sealed { import: Some(_), .. });
        match boot.volumes.iter().find(imports).filter(|_| boot.safeguards.is_private) {
            Some(volume) => Err(Mismatch::Import(OsStr::from_bytes(&volume.name).into()).into()),
            None => Ok(signed.load_enclave()?),
        }
    }

    fn signed(&self) -> &[Signed] {
        self.rules.as_ref().map_or(&[], |rules| &rules.signed)
    }

    /// Fails if `path`, which is about to be written to, is a key, a volume or one of the files that the run is made of.
    fn require_spare(&self, path: &Path) -> io::Result<()> {
        let manifests = self.rules.iter().map(|rules| &rules.path).chain(self.signed().iter().map(|file| &file.path));
        if is_precious(path) || manifests.chain(&self.volumes.files).any(|file| is_same_file(file, path)) {
            return Err(io::Error::other("it is a key, a volume or this run's manifest"));
        }
        Ok(())
    }

    fn log(&self) -> Result<OwnedFd, Error> {
        let Some(path) = &self.request.log_file else {
            return io::stderr().as_fd().try_clone_to_owned().step("duplicate standard error");
        };
        let file = self.require_spare(path).and_then(|()| File::options().create(true).append(true).open(path));
        file.map(OwnedFd::from).map_err(|source| Error::Log { path: path.clone(), source })
    }

    fn machine(&self, reports: [Option<Handle>; 2]) -> Result<Machine, Error> {
        let host = inherited::machine(reports).step("describe this machine")?;
        let memory = host.memory.min(self.request.limits.memory.unwrap_or(u64::MAX));
        Ok(Machine { hostname: self.request.hostname.as_ref().map_or(host.hostname.clone(), bytes), memory, ..host })
    }

    fn code(&self) -> Option<Code> {
        let Rules { code, .. } = self.rules.as_ref()?;
        let unsigned = self.view.nodes().filter(|(_, node)| matches!(node, Node::Unsigned(_)));
        let unsigned = unsigned.map(|(path, _)| bytes(path)).collect();
        Some(Code { generate: code.generate, programs: code.programs.iter().map(bytes).collect(), unsigned })
    }

    fn program(&self) -> io::Result<Program> {
        let mut inherited = inherited::process()?;
        if self.rules.as_ref().is_some_and(|rules| rules.is_signed) {
            (inherited.umask, inherited.ignored_signals) = (SIGNED_UMASK, 0);
        }
        let is_left_to_kernel = self.rules.is_none() && kernel_searches(&self.request, &self.environment);
        let name = self.request.name.as_ref().unwrap_or(&self.request.program);
        Ok(Program {
            path: if is_left_to_kernel { bytes(&self.request.program) } else { bytes(&self.path) },
            arguments: [name].into_iter().chain(&self.request.arguments).map(bytes).collect(),
            environment: environment::assignments(&self.environment),
            folder: bytes(&self.folder),
            ..inherited
        })
    }
}

/// Whether the kernel looks for the program on `PATH`, since only it can see what a layer has added or deleted.
fn kernel_searches(request: &Request, environment: &Environment) -> bool {
    request.volumes.layer.is_some() && environment.contains_key(OsStr::new("PATH"))
}

fn search_path(environment: &Environment) -> &OsStr {
    environment.get(OsStr::new("PATH")).map_or(DEFAULT_SEARCH_PATH.as_ref(), OsString::as_os_str)
}

/// Makes `program` run as `user`. Root can own the host's files as anyone; an ordinary user's must pass for `user`'s.
fn become_user(program: &mut Program, user: &User) -> Aliases {
    let aliases = Aliases { user: Alias(program.uid, user.uid), group: Alias(program.gid, user.gid) };
    let is_root = program.uid == 0;
    (program.uid, program.gid, program.groups) = (user.uid, user.gid, user.groups.clone());
    if is_root { Aliases::default() } else { aliases }
}

fn give_signed(signed: &Signed, is_library: bool, child: &mut Child) -> Result<cloister_boot::Signed, Error> {
    let file = child.give(signed.file().try_clone().step("duplicate a signed file's descriptor")?.into());
    let front = if is_library { signed.front.clone() } else { Vec::new() };
    Ok(cloister_boot::Signed { file, name: bytes(&signed.path), heap_start: signed.heap_start(), front })
}

fn open_host(host: &Path, access: Access, child: &mut Child) -> Result<Content, Error> {
    let (folder, file) = match host.parent() {
        Some(parent) if host.is_file() => (parent, host.file_name().map(bytes)),
        _ => (host, None),
    };
    let folder = open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(|errno| {
        let flag = match errno {
            Errno::MFILE => "`ulimit -n`, or grant folders in place of their files",
            _ => "the folders that lead to it",
        };
        Error::Grant { path: host.into(), flag, source: errno.into() }
    })?;
    Ok(Content::Host { folder: child.give(folder), file, writable: access == Access::Write })
}

pub(crate) fn bytes(text: impl AsRef<OsStr>) -> Bytes {
    text.as_ref().as_bytes().into()
}

/// Whether `path` is a volume, or a key of any kind.
fn is_precious(path: &Path) -> bool {
    const STARTS: [&[u8]; 3] = [b"Cloister volume\n", b"Cloister sealed\n", b"-----BEGIN "];
    let mut start = [0; 16];
    let is_read = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    cloister_volumes::is_key(path) || (is_read && STARTS.iter().any(|known| start.starts_with(known)))
}
