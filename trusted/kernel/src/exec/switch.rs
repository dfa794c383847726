//! Giving up the old program for the new one. From here on, a failure ends the process.

use cloister_platform::{Cpu, Founder, SpaceKind, ThreadBody, ThreadId};

use super::Program;
use crate::memory::{Image, Memory, Tenancy};
use crate::prelude::*;
use crate::process::{FIRST_PID, INIT_PID, Process, Status, Thread};
use crate::signal::Signal;
use crate::task::{Start, VforkParent};

/// The bit of `personality` that turns off random addresses.
const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;

/// How a process gets the address space for its new program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// It empties the one that it has.
    InPlace,
    /// Its thread moves to a new one.
    Relocating,
    /// Another thread takes over in a new one.
    NewThread,
}

impl Task {
    /// Fails while `execve` still can, if `program` needs a new domain and there is no room for one.
    pub fn require_room_for(&self, program: &Program) -> Result<()> {
        let needs_room = program.main.kind() == SpaceKind::Domain
            && (!self.memory.is_domain() || self.process.crew.lock().ledger.borrows_space);
        require(!needs_room || self.kernel.platform.has_room_for_domain(), Errno::ENOMEM)
    }

    /// Turns this task, the only one left in its process, into the new program's first.
    ///
    /// It needs a new address space if it is of another kind, or if another process shares the old one, as after `vfork`.
    /// Unless `vfork`'s child goes from one domain to another, it then starts on a new thread, and nothing is returned.
    pub fn replace_program(self, program: Program) -> Option<Self> {
        let (kernel, process, kind) = (self.kernel, self.process.clone(), program.main.kind());
        let may_stay = self.memory.kind() == kind && self.memory.is_sole();
        // Most of a fork's pages have yet to be touched, so its first program starts sooner in a spare.
        let is_fork = process.parent() != INIT_PID && process.crew.lock().programs == 0;
        let wants_spare = kind == SpaceKind::Ordinary && (is_fork || !may_stay);
        let spare = wants_spare.then(|| kernel.platform.reserve_spare()).flatten();
        let way = match self.memory.kind() {
            _ if may_stay && spare.is_none() => Way::InPlace,
            SpaceKind::Domain if kind == SpaceKind::Domain && process.crew.lock().ledger.borrows_space => {
                Way::Relocating
            }
            _ => Way::NewThread,
        };
        let runner = match way {
            Way::NewThread => spare.map_or_else(|| kernel.platform.reserve_thread_for(kind), Ok),
            Way::InPlace | Way::Relocating => Ok(self.thread.runner),
        };
        let Ok(runner) = runner else {
            process.end(kernel, &mut process.crew.lock(), Status::Killed(Signal::SEGV));
            return Some(self);
        };
        process.timers.exec(kernel);
        self.unshare_files();
        let thread = self.succeed(runner, program.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let randomise = thread.settings.lock().personality & ADDR_NO_RANDOMIZE == 0;
        let start = Start::blank(kernel, (process.clone(), thread.clone()), self.files().clone(), self.fs().clone());
        let start = Start { undo: self.undo.borrow().clone(), ..start };
        let (mut cpu, old_memory, vfork_parent) = self.leave_program();
        let limits = process.limits.clone();

        let enter = |space| Memory::new(kernel, space, limits.clone(), randomise).enter();
        let result = match way {
            Way::InPlace => {
                let memory = old_memory.renew(kernel, limits, randomise);
                memory.map(|memory| Some(begin(start, cpu, memory, program, vfork_parent)))
            }
            Way::Relocating => {
                old_memory.leave();
                let space = cpu.relocate().ok_or(Errno::EAGAIN);
                process.crew.lock().ledger.borrows_space = space.is_err();
                space.map(|space| Some(begin(start, cpu, enter(space), program, vfork_parent)))
            }
            Way::NewThread => {
                old_memory.leave();
                let founder = |space| -> ThreadBody {
                    let memory = enter(space);
                    Box::new(move |cpu| begin(start, cpu, memory, program, vfork_parent).run())
                };
                let spawned = kernel.found(kind, runner, Box::new(founder));
                spawned.map(|()| None).inspect_err(|_| kernel.platform.release_thread(runner))
            }
        };
        result.inspect_err(|&error| abandon(kernel, &process, &thread, error)).ok().flatten()
    }
}

impl Kernel {
    /// Starts a thread in a new, empty address space.
    pub(crate) fn found(&self, kind: SpaceKind, runner: ThreadId, founder: Founder<'_>) -> Result<()> {
        match kind {
            SpaceKind::Ordinary => self.platform.spawn(runner, founder),
            SpaceKind::Domain => self.platform.spawn_domain(runner, founder),
        }
    }
}

fn begin(
    start: Start,
    cpu: Box<dyn Cpu>,
    memory: Tenancy,
    program: Program,
    vfork_parent: Option<VforkParent>,
) -> Task {
    memory.set_image(Image { file: Some(program.main.file.clone()), ..Image::default() }, 0);
    start.publish(&memory);
    let task = Task::new(start, cpu, memory);
    if let Err(error) = program.load(&task) {
        let cause = match error {
            Errno::EIO | Errno::EFAULT => "part of it or of its dynamic linker cannot be read".into(),
            _ => format!("its segments do not fit in memory ({error}); check the file and `ulimit -v`"),
        };
        give_up(task.kernel, &task.process, &cause);
    }
    // A parent learns of the `execve` from one of these two, and must then find the new program in /proc.
    task.files().close_for_exec();
    drop(vfork_parent);
    task
}

/// Ends a process whose new program cannot start. If that is the application's first, the user is told the `cause`.
fn give_up(kernel: &Kernel, process: &Process, cause: &str) {
    let mut crew = process.crew.lock();
    let mut status = Status::Killed(Signal::SEGV);
    if process.id == FIRST_PID && crew.programs == 1 {
        kernel.log(format_args!("cannot run the program: {cause}"));
        status = Status::Exited(cloister_boot::STATUS_CANNOT_START);
    }
    process.end(kernel, &mut crew, status);
}

/// Ends a process whose only thread will never run.
fn abandon(kernel: &Kernel, process: &Process, thread: &Thread, error: Errno) {
    give_up(kernel, process, &format!("it cannot have an address space ({error}); check `ulimit -v` and `ulimit -u`"));
    thread.publish(None);
    kernel.remove_thread(process, thread, 0);
}
