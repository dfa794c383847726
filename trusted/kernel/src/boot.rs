//! Starting an application.

use cloister_abi::FileKind;
use cloister_boot::{Boot, STATUS_CANNOT_START, STATUS_FAILED, STATUS_NOT_FOUND};
use cloister_platform::{Platform, SpaceKind, ThreadBody, ThreadId};

use crate::attestation::{Secrets, merge_variables};
use crate::exec::{ExecError, Program, Target};
use crate::fs::{self, Follow, FsContext, Path};
use crate::log::shown;
use crate::memory::Memory;
use crate::prelude::*;
use crate::process::{Credentials, FIRST_PID, Limits, Process, Settings, Thread};
use crate::signal::{Actions, SignalSet};
use crate::stream;
use crate::task::{Departure, Start};

impl Kernel {
    /// Makes a kernel and starts its first process. The platform must then call [`Kernel::serve`] on the thread
    /// `service`. The application ends with the host's `exit` call.
    pub fn boot(platform: &'static dyn Platform, boot: Boot, service: ThreadId) -> Result<&'static Self> {
        let kernel = Self::new(platform, &boot, service)?;
        kernel.start_first(boot.program.clone(), move |task| {
            task.depart(match prepare(&task, &boot) {
                Ok(program) => Departure::Exec(program),
                Err((status, reason)) => {
                    kernel.log(format_args!("{reason}"));
                    Departure::Exit(status)
                }
            });
            task.run();
        })?;
        Ok(kernel)
    }

    /// Starts the first process, with an empty address space and no files, and hands its task to `body`.
    pub(crate) fn start_first(
        &'static self,
        first: cloister_boot::Program,
        body: impl FnOnce(Task) + Send + 'static,
    ) -> Result<()> {
        self.start(&first, FsContext::new(&self.vfs, first.umask), body)
    }

    /// Starts a process that has no parent to take after, as `program` says.
    pub(crate) fn start(
        &'static self,
        program: &cloister_boot::Program,
        fs: FsContext,
        body: impl FnOnce(Task) + Send + 'static,
    ) -> Result<()> {
        // Only a task can find the program and learn its kind. If that is the other, `execve` leaves this space empty.
        let kind = if self.domains_only { SpaceKind::Domain } else { SpaceKind::Ordinary };
        let (place, runner) = (self.threads.take(1)?, self.platform.reserve_thread_for(kind)?);
        let credentials = Arc::new(Credentials::new(program.uid, program.gid, program.groups.clone()));
        let actions = Arc::new(Mutex::new(Actions::ignoring(SignalSet(program.ignored_signals))));
        let process = self.processes.insert(self, |id| {
            let thread = Thread::new((id, id), runner, SignalSet::default(), credentials, Settings::default());
            Process::new(self, thread, place, Arc::new(Limits::new(program.limits)), actions)
        })?;
        process.enforce_cpu_limit(self);
        let start = Start::blank(self, (process.clone(), process.leader()), Arc::default(), Arc::new(fs));
        let founder = |space| -> ThreadBody {
            let memory = Memory::new(self, space, start.process.limits.clone(), false).enter();
            start.publish(&memory);
            Box::new(move |cpu| body(Task::new(start, cpu, memory)))
        };
        self.found(kind, runner, Box::new(founder)).inspect_err(|_| {
            if process.id != FIRST_PID {
                self.platform.release_thread(runner);
                process.leader().publish(None);
                self.remove_thread(&process, &process.leader(), STATUS_FAILED);
            }
        })
    }
}

/// Gives the first process its files, and finds its program. A failure comes with the exit status and the reason.
fn prepare(task: &Task, boot: &Boot) -> Result<Box<Program>, (u8, String)> {
    let failed = |reason| (STATUS_FAILED, reason);
    let Secrets { keys, files, variables } = Secrets::obtain(task.kernel, boot).map_err(failed)?;
    let environment = merge_variables(&boot.program.environment, &variables);
    let first = cloister_boot::Program { environment, ..boot.program.clone() };
    task.kernel.vfs.volumes.open(task.kernel, boot, &keys).map_err(failed)?;
    fs::build_tree(task, boot).map_err(failed)?;
    files.iter().try_for_each(|(path, contents)| fs::add_secret(task, path, contents)).map_err(failed)?;
    fs::enter_folder(task, &first.folder).map_err(|error| {
        (
            STATUS_FAILED,
            format!(
                "cannot enter {}: {error}; check --workdir or the manifest's `workdir`, or run from another folder",
                shown(&first.folder)
            ),
        )
    })?;
    stream::open_stdio(task, boot)
        .map_err(|error| (STATUS_FAILED, format!("cannot use the standard streams: {error}; check `ulimit -n`")))?;
    if let Some(listener) = boot.debug {
        let listening = crate::debug::listen(task, listener, first.clone());
        listening
            .map_err(|error| failed(format!("no thread can start for --debug-socket ({error}); check `ulimit -u`")))?;
    }
    find(task, &first, boot.layer.is_some())
}

/// Opens a program. With `may_search`, a name is looked for on `PATH`. A failure comes with the exit status and the reason.
pub fn find(task: &Task, first: &cloister_boot::Program, may_search: bool) -> Result<Box<Program>, (u8, String)> {
    let is_name = may_search && !first.path.contains(&b'/');
    let not_found = || {
        (STATUS_NOT_FOUND, format!("{}: not found on PATH; give its path, or set --env PATH=...", shown(&first.path)))
    };
    let path = if is_name { search(task, first).ok_or_else(not_found)? } else { first.path.clone() };
    let target = Target::at(&path);
    Program::open(task, &target, |budget| Ok((budget.take(&first.arguments)?, budget.take(&first.environment)?)))
        .map_err(|error| {
            let missing = matches!(error, ExecError::Open(Errno::ENOENT | Errno::ENOTDIR));
            (
                if missing { STATUS_NOT_FOUND } else { STATUS_CANNOT_START },
                format!("cannot run {}: {error}", shown(&path)),
            )
        })
}

/// The first executable file on `PATH` that has the program's name, or failing that the first file.
fn search(task: &Task, program: &cloister_boot::Program) -> Option<Vec<u8>> {
    let folders = program.environment.iter().find_map(|variable| variable.strip_prefix(b"PATH="))?;
    let files = folders.split(|&byte| byte == b':').filter_map(|folder| {
        let path = [if folder.is_empty() { b"." } else { folder }, b"/", &program.path].concat();
        let (file, _) = Path::new(&path).stat(task, Follow::Yes).ok()?;
        (file.kind() == FileKind::Regular).then_some((path, file.mode & 0o111 == 0))
    });
    files.min_by_key(|&(_, is_plain)| is_plain).map(|(path, _)| path)
}
