//! Giving up the old program for the new one. From here on, a failure ends the process.

use cloister_platform::{Cpu, ThreadBody};

use super::Program;
use crate::memory::{Image, Memory, Tenancy};
use crate::prelude::*;
use crate::process::{FIRST_PID, Process, Status, Thread};
use crate::signal::Signal;
use crate::task::{Start, VforkParent};

/// The bit of `personality` that turns off random addresses.
const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;

impl Task {
    /// Turns this task, the only one left in its process, into the new program's first.
    ///
    /// If another process shares the address space, as after `vfork`, the program starts in a new one on a new thread,
    /// and nothing is returned.
    pub fn replace_program(self, program: Program) -> Option<Self> {
        let (kernel, process) = (self.kernel, self.process.clone());
        let in_place = self.memory.is_sole();
        let Ok(runner) = (if in_place { Ok(self.thread.runner) } else { kernel.platform.reserve_thread() }) else {
            process.end(kernel, &mut process.crew.lock(), Status::Killed(Signal::SEGV));
            return Some(self);
        };
        process.timers.exec(kernel);
        self.unshare_files();
        let thread = self.succeed(runner, program.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let randomise = thread.settings.lock().personality & ADDR_NO_RANDOMIZE == 0;
        let start = Start::blank(kernel, (process.clone(), thread.clone()), self.files().clone(), self.fs().clone());
        let start = Start { undo: self.undo.borrow().clone(), ..start };
        let (cpu, old_memory, vfork_parent) = self.leave_program();
        let limits = process.limits.clone();

        let result = if in_place {
            old_memory
                .renew(kernel, limits, randomise)
                .map(|memory| Some(begin(start, cpu, memory, program, vfork_parent)))
        } else {
            drop(old_memory);
            let founder = |space| -> ThreadBody {
                let memory = Memory::new(kernel, space, limits, randomise).enter();
                Box::new(move |cpu| begin(start, cpu, memory, program, vfork_parent).run())
            };
            let spawned = kernel.platform.spawn(runner, Box::new(founder));
            spawned.map(|()| None).inspect_err(|_| kernel.platform.release_thread(runner))
        };
        result.inspect_err(|_| abandon(kernel, &process, &thread)).ok().flatten()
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
        let mut crew = task.process.crew.lock();
        let mut status = Status::Killed(Signal::SEGV);
        if task.process.id == FIRST_PID && crew.programs == 1 {
            let cause = match error {
                Errno::EIO | Errno::EFAULT => "part of it or of its dynamic linker cannot be read".into(),
                _ => format!("its segments do not fit in memory ({error}); check the file and `ulimit -v`"),
            };
            task.kernel.log(format_args!("cannot run the program: {cause}"));
            status = Status::Exited(cloister_boot::STATUS_CANNOT_START);
        }
        task.process.end(task.kernel, &mut crew, status);
    }
    // A parent learns of the `execve` from one of these two, and must then find the new program in /proc.
    task.files().close_for_exec();
    drop(vfork_parent);
    task
}

/// Ends a process whose only thread will never run.
fn abandon(kernel: &Kernel, process: &Process, thread: &Thread) {
    process.end(kernel, &mut process.crew.lock(), Status::Killed(Signal::SEGV));
    thread.publish(None);
    kernel.remove_thread(process, thread, 0);
}
