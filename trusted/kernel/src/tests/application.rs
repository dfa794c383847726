//! Booting a kernel on the mock.

use std::sync::OnceLock;

use cloister_boot::network::{Grants, Network};
use cloister_boot::{Boot, Content, Entry, Machine, Program, Safeguards};
use cloister_hostcall::Handle;
use cloister_platform::{Platform, ThreadId};

use super::executable;
use super::guest::Guest;
use super::mock::{Mock, MockHost};
use crate::prelude::*;

/// How long any application may run.
pub const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The ordinary user.
pub const USER: u32 = 1000;

/// An application with a host folder at /host, where it starts, and with /tmp, /dev, /proc and /sys.
#[derive(Clone, Copy)]
pub struct Application {
    pub mock: &'static Mock,
    pub host: &'static MockHost,
    /// The host's handle for /host.
    pub folder: Handle,
    /// The host's handles for descriptors 0 to 2.
    pub stdio: [Handle; 3],
    pub user: u32,
    /// Whether it may use all of the host's network.
    pub is_online: bool,
    pub domains_only: bool,
    /// The kernel's own thread.
    pub service: ThreadId,
    pub(super) kernel: &'static OnceLock<&'static Kernel>,
}

/// Runs `script` as an ordinary user's first process.
pub fn run(script: impl Fn(&Guest, Application) + Send + Sync + 'static) {
    Application::new(false).run(script);
}

impl Application {
    pub fn new(has_gate: bool) -> Self {
        let mock = Mock::new(has_gate);
        let host = &mock.host;
        let (folder, stdio) = (host.new_folder(), [(); 3].map(|()| host.new_stream()));
        Self {
            mock,
            host,
            folder,
            stdio,
            user: USER,
            is_online: false,
            domains_only: false,
            service: mock.reserve_thread().unwrap(),
            kernel: Box::leak(Box::default()),
        }
    }

    /// Its kernel, once it has started.
    pub fn kernel(self) -> &'static Kernel {
        self.kernel.wait()
    }

    /// Puts a program in /host that runs `script`, then exits with status 0.
    pub fn install(self, name: &str, script: impl Fn(&Guest) + Send + Sync + 'static) {
        let entry = Guest::routine(self.mock, linux::__NR_exit_group, script);
        self.host.put(self.folder, name, &executable::at_fixed_address(entry));
    }

    /// Starts `script` as the first process, which is /host/first.
    pub fn start(self, script: impl Fn(&Guest, Self) + Send + Sync + 'static) {
        self.start_with(|_| {}, script);
    }

    /// The same, once `amend` has changed what the kernel is told.
    pub fn start_with(self, amend: impl FnOnce(&mut Boot), script: impl Fn(&Guest, Self) + Send + Sync + 'static) {
        self.install("first", move |guest| script(guest, self));
        let mut boot = self.boot();
        amend(&mut boot);
        let kernel = Kernel::boot(self.mock, boot, self.service).unwrap();
        self.mock.background(move || kernel.serve(self.service));
        self.kernel.get_or_init(|| kernel);
    }

    /// Runs `script` as the first process, which must succeed.
    pub fn run(self, script: impl Fn(&Guest, Self) + Send + Sync + 'static) {
        self.start(script);
        assert_eq!(self.finish(), Ok(0));
    }

    /// Hands `body` a task that has the files but no program.
    pub fn with_task(self, body: impl FnOnce(&Task) + Send + 'static) -> Result<u8, &'static str> {
        let boot = self.boot();
        let kernel = Kernel::new(self.mock, &boot, self.service).unwrap();
        let program = boot.program.clone();
        let first = move |task: Task| {
            task.kernel.vfs.volumes.open(task.kernel, &boot, &BTreeMap::new()).unwrap();
            crate::fs::build_tree(&task, &boot).unwrap();
            body(&task);
            kernel.host.exit(0);
        };
        kernel.start_first(program, first).unwrap();
        self.finish()
    }

    /// Waits for the exit status.
    pub fn finish(self) -> Result<u8, &'static str> {
        let outcome = self.host.outcome(TIME_LIMIT).unwrap_or(Err("it ran out of time"));
        self.host.end(outcome);
        outcome
    }

    fn boot(self) -> Boot {
        let mut limits = [(u64::MAX, u64::MAX); 16];
        limits[linux::RLIMIT_STACK.widen()].0 = 8 << 20;
        limits[linux::RLIMIT_NOFILE.widen()] = (256, 1024);
        let program = Program {
            path: b"/host/first".into(),
            arguments: vec![b"first".into()],
            folder: b"/host".into(),
            uid: self.user,
            gid: self.user,
            umask: 0o022,
            limits,
            ..Program::default()
        };
        let tree = [
            ("/host", Content::Host { folder: self.folder, file: None, writable: true }),
            ("/tmp", Content::Memory),
            ("/dev", Content::Devices),
            ("/proc", Content::Processes),
            ("/sys", Content::System),
        ];
        Boot {
            network: Network {
                grants: Grants { everything: self.is_online, ..Grants::default() },
                ..Network::default()
            },
            program,
            tree: tree.map(|(path, content)| Entry { path: path.into(), content }).into(),
            signed: Vec::new(),
            volumes: Vec::new(),
            layer: None,
            stdio: self.stdio.map(Some),
            terminal: None,
            control: self.host.new_stream(),
            log: self.host.new_stream(),
            journal: self.host.new_stream(),
            record: false,
            machine: Machine { processors: 2, memory: 256 << 20, handles: 1024, ..Machine::default() },
            limits: Default::default(),
            aliases: Default::default(),
            code: None,
            trace: false,
            attestation: Default::default(),
            debug: None,
            broker: Default::default(),
            patching: cloister_boot::Patching::WhenHot,
            safeguards: Safeguards { is_private: false, domains_only: self.domains_only },
        }
    }
}
