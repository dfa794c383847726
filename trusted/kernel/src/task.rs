//! A running thread, and the loop that runs it.

use core::cell::{Cell, Ref, RefCell};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use cloister_hostcall::MAX_TRANSFER;
use cloister_platform::{Cpu, Exit, Registers, Segments};

use crate::exec::Program;
use crate::file::FdTable;
use crate::fs::{FsContext, Shortcuts};
use crate::ipc::UndoList;
use crate::memory::{Memory, Tenancy};
use crate::prelude::*;
use crate::process::{Credentials, Pid, Process, Resources, Thread};
use crate::signal::LocalSignals;
use crate::time::Deadline;
use crate::wait::Waker;

/// Why a task stops running its program.
pub enum Departure {
    /// The thread exits. If it is the last, the process has this status unless it was given another.
    Exit(u8),
    /// The process goes on with another program. The other threads have left.
    Exec(Box<Program>),
}

/// A thread that sleeps in `vfork`.
pub struct VforkParent {
    /// Set when it may go on.
    pub released: Arc<AtomicBool>,
    /// Wakes it.
    pub waker: Waker,
}

/// What a task starts with. Unlike a task, it can be handed to another thread.
pub struct Start {
    pub kernel: &'static Kernel,
    pub process: Arc<Process>,
    pub thread: Arc<Thread>,
    pub files: Arc<FdTable>,
    pub fs: Arc<FsContext>,
    pub undo: Arc<UndoList>,
    pub registers: Registers,
    pub segments: Segments,
    /// The floating-point and vector state, unless it is a new program's.
    pub extended: Option<Vec<u8>>,
    pub signals: LocalSignals,
    pub clear_tid: UserPtr<Pid>,
    pub vfork_parent: Option<VforkParent>,
}

impl Start {
    /// The start of a task that has no program yet.
    pub fn blank(
        kernel: &'static Kernel,
        (process, thread): (Arc<Process>, Arc<Thread>),
        files: Arc<FdTable>,
        fs: Arc<FsContext>,
    ) -> Self {
        let (registers, segments, signals) = Default::default();
        let (extended, clear_tid, vfork_parent) = (None, UserPtr::new(0), None);
        let undo = UndoList::new(kernel);
        Self {
            kernel,
            process,
            thread,
            files,
            fs,
            undo,
            registers,
            segments,
            extended,
            signals,
            clear_tid,
            vfork_parent,
        }
    }

    /// Lets other threads see the resources that the task will have.
    pub fn publish(&self, memory: &Arc<Memory>) {
        self.thread.publish(Some(Resources { memory: memory.clone(), files: self.files.clone(), fs: self.fs.clone() }));
    }
}

/// One thread, as it sees itself. The kernel has no thread-local storage, and passes this instead.
pub struct Task {
    /// The application's kernel.
    pub kernel: &'static Kernel,
    /// The thread, as others see it.
    pub thread: Arc<Thread>,
    /// Its process.
    pub process: Arc<Process>,
    /// Its address space.
    pub memory: Tenancy,
    /// The guest's general registers.
    pub registers: RefCell<Registers>,
    /// The processor, which holds the rest of the guest's state.
    pub cpu: RefCell<Box<dyn Cpu>>,
    /// Its own part of the signal state.
    pub signals: LocalSignals,
    /// The word that is cleared and woken when it leaves this memory.
    pub clear_tid: Cell<UserPtr<Pid>>,
    /// What is to be undone to semaphores.
    pub undo: RefCell<Arc<UndoList>>,
    /// Where its paths have led.
    pub shortcuts: Shortcuts,
    files: RefCell<Arc<FdTable>>,
    fs: RefCell<Arc<FsContext>>,
    credentials: RefCell<Arc<Credentials>>,
    vfork_parent: Option<VforkParent>,
    departure: RefCell<Option<Departure>>,
    /// The deadline of the system call in progress, which a restart keeps.
    deadline: Cell<Option<Deadline>>,
    scratch: Cell<Vec<u8>>,
}

impl Task {
    /// Makes the calling thread of the platform into a task.
    pub fn new(start: Start, mut cpu: Box<dyn Cpu>, memory: Tenancy) -> Self {
        cpu.set_segments(start.segments);
        if start.extended.is_none_or(|state| cpu.load_extended(&state).is_err()) {
            cpu.reset_extended();
        }
        Self {
            kernel: start.kernel,
            credentials: RefCell::new(start.thread.credentials()),
            thread: start.thread,
            process: start.process,
            memory,
            registers: RefCell::new(start.registers),
            cpu: RefCell::new(cpu),
            signals: start.signals,
            clear_tid: Cell::new(start.clear_tid),
            undo: RefCell::new(start.undo),
            shortcuts: Shortcuts::default(),
            files: RefCell::new(start.files),
            fs: RefCell::new(start.fs),
            vfork_parent: start.vfork_parent,
            departure: RefCell::new(None),
            deadline: Cell::new(None),
            scratch: Cell::default(),
        }
    }

    /// Runs the thread until it exits, or goes on in another address space.
    pub fn run(mut self) {
        loop {
            match self.run_program() {
                Departure::Exit(code) => return self.exit(code),
                Departure::Exec(program) => match self.replace_program(*program) {
                    Some(next) => self = next,
                    None => return,
                },
            }
        }
    }

    fn run_program(&mut self) -> Departure {
        let drive = self.cpu.get_mut().driver();
        loop {
            if self.may_resume() {
                drive(&self.cpu, &self.registers, &mut |exit| {
                    self.thread.crossings.count();
                    self.attend_to(exit);
                    self.may_resume()
                });
            }
            if let Some(departure) = self.departure.take() {
                return departure;
            }
        }
    }

    /// Does what is due before the program goes on, and says whether it does.
    #[inline]
    fn may_resume(&self) -> bool {
        if self.interrupted() && self.departure.borrow().is_none() {
            self.deliver_signals(None);
        }
        let resumes = self.departure.borrow().is_none();
        if resumes {
            self.thread.crossings.count();
        }
        resumes
    }

    #[inline]
    fn attend_to(&self, exit: Exit) {
        match exit {
            Exit::Syscall | Exit::TrappedSyscall => {
                if exit == Exit::TrappedSyscall {
                    let address = self.registers.borrow().rip;
                    self.memory.note_trap(self, address);
                }
                self.system_call();
            }
            Exit::ForeignSyscall => self.registers.borrow_mut().rax = Errno::ENOSYS.to_register(),
            Exit::Fault(fault) => self.handle_fault(fault),
            Exit::Interrupted => {}
        }
    }

    /// Stops running the program once the current system call is over.
    pub fn depart(&self, departure: Departure) {
        *self.departure.borrow_mut() = Some(departure);
    }

    /// Whether the current system call is the thread's last.
    pub fn is_exiting(&self) -> bool {
        matches!(*self.departure.borrow(), Some(Departure::Exit(_)))
    }

    fn exit(self, code: u8) {
        let (kernel, process, thread) = (self.kernel, self.process.clone(), self.thread.clone());
        // Its files close first: a parent that has waited for it must find its pipes closed and its locks free.
        let (cpu, memory, vfork_parent) = self.leave_program();
        drop(cpu);
        memory.leave();
        kernel.remove_thread(&process, &thread, code);
        drop(vfork_parent);
    }

    /// Does what a thread owes to those who share its memory, and lets go of all but what is returned.
    pub fn leave_program(self) -> (Box<dyn Cpu>, Tenancy, Option<VforkParent>) {
        self.release_futexes();
        self.thread.publish(None);
        (self.cpu.into_inner(), self.memory, self.vfork_parent)
    }

    /// Whether a signal or an order is waiting, so that a sleep should end.
    pub fn interrupted(&self) -> bool {
        self.thread.needs_attention()
    }

    /// Its descriptors.
    pub fn files(&self) -> Ref<'_, Arc<FdTable>> {
        self.files.borrow()
    }

    /// Its root, working folder and umask.
    pub fn fs(&self) -> Ref<'_, Arc<FsContext>> {
        self.fs.borrow()
    }

    /// Who it acts as.
    pub fn credentials(&self) -> Ref<'_, Arc<Credentials>> {
        self.credentials.borrow()
    }

    /// Whether it may look into a process, given whether Linux would let it trace that. Where all are domains, not even
    /// root may: the descriptors of a process lead to memory that it has mapped.
    pub fn may_look_into(&self, process: Pid, is_traceable: bool) -> bool {
        process == self.process.id || is_traceable && !self.kernel.domains_only
    }

    /// Changes who it acts as, unless `change` fails.
    pub fn change_credentials(&self, change: impl FnOnce(&mut Credentials) -> Result<()>) -> SysResult {
        let mut credentials = Credentials::clone(&self.credentials());
        change(&mut credentials)?;
        let credentials = Arc::new(credentials);
        self.thread.store_credentials(credentials.clone());
        self.credentials.replace(credentials);
        self.shortcuts.clear();
        Ok(0)
    }

    /// What it may share with other threads.
    pub fn resources(&self) -> Resources {
        Resources { memory: Arc::clone(&self.memory), files: self.files().clone(), fs: self.fs().clone() }
    }

    /// Whether anything else has hold of its descriptor table.
    pub fn shares_files(&self) -> bool {
        // The task holds one reference, and its thread another.
        Arc::strong_count(&self.files()) > 2
    }

    /// Gives it a descriptor table of its own, if it shares one.
    pub fn unshare_files(&self) {
        // A copy would not own the table's record locks, so none is made without need.
        let may_be_shared = self.files().spans_processes.load(SeqCst) || self.process.crew.lock().members.len() > 1;
        if may_be_shared && self.shares_files() {
            self.files.replace_with(|files| Arc::new(files.duplicate()));
            self.thread.publish(Some(self.resources()));
        }
    }

    /// Gives it a root, working folder and umask of its own.
    pub fn unshare_fs(&self) {
        self.fs.replace_with(|fs| Arc::new(fs.duplicate()));
        self.thread.publish(Some(self.resources()));
    }

    /// The one deadline of this system call: `timeout` after it first started, even if it has been restarted since.
    pub fn deadline_after(&self, timeout: Duration) -> Deadline {
        let deadline = self.deadline.get().unwrap_or_else(|| Deadline::after(self.kernel, timeout));
        self.deadline.set(Some(deadline));
        deadline
    }

    /// Says that the system call that had a deadline is over.
    pub fn forget_deadline(&self) {
        self.deadline.set(None);
    }

    /// Lends `work` a buffer of `length` stale bytes, or of [`MAX_TRANSFER`] if that is less.
    pub fn with_scratch<T>(&self, length: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
        let (mut buffer, length) = (self.scratch.take(), length.min(MAX_TRANSFER));
        if buffer.len() < length {
            buffer = vec![0; length.next_power_of_two()];
        }
        let result = work(&mut buffer[..length]);
        self.scratch.set(buffer);
        result
    }
}

impl Drop for VforkParent {
    fn drop(&mut self) {
        self.released.store(true, SeqCst);
        self.waker.wake();
    }
}
