//! Making threads and processes.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use cloister_platform::{Registers, Segments, ThreadBody, ThreadId};

use super::crew::Member;
use super::{Pid, Process, Resources, Settings, Thread};
use crate::ipc::UndoList;
use crate::prelude::*;
use crate::signal::{Actions, LocalSignals, Signal};
use crate::task::{Start, VforkParent};

/// The arguments of `clone`, in any of its forms.
#[derive(Clone, Copy, Default)]
pub struct CloneRequest {
    /// The `CLONE_*` flags.
    pub flags: u64,
    /// What the parent is sent when the new process ends.
    pub exit_signal: Option<Signal>,
    /// The new stack pointer, or 0 to keep the caller's.
    pub stack: usize,
    /// Where `CLONE_PARENT_SETTID` stores the new id.
    pub parent_tid: usize,
    /// Where `CLONE_CHILD_SETTID` stores it, and what `CLONE_CHILD_CLEARTID` clears.
    pub child_tid: usize,
    /// The base of FS for `CLONE_SETTLS`.
    pub tls: usize,
}

impl CloneRequest {
    /// The flags that ask for a namespace or a control group, which need privileges that no application has.
    pub const NAMESPACES: u64 = (linux::CLONE_NEWNS
        | linux::CLONE_NEWCGROUP
        | linux::CLONE_NEWUTS
        | linux::CLONE_NEWIPC
        | linux::CLONE_NEWUSER
        | linux::CLONE_NEWPID
        | linux::CLONE_NEWNET
        | linux::CLONE_NEWTIME) as u64
        | linux::CLONE_INTO_CGROUP;

    /// Whether any of `flags` is set.
    pub fn has(&self, flags: impl Into<u64>) -> bool {
        self.flags & flags.into() != 0
    }

    fn check(&self) -> Result<()> {
        require(!self.has(linux::CLONE_THREAD) || self.has(linux::CLONE_SIGHAND), Errno::EINVAL)?;
        require(!self.has(linux::CLONE_SIGHAND) || self.has(linux::CLONE_VM), Errno::EINVAL)?;
        require(!(self.has(linux::CLONE_SIGHAND) && self.has(linux::CLONE_CLEAR_SIGHAND)), Errno::EINVAL)?;
        require(!(self.has(linux::CLONE_FS) && self.has(linux::CLONE_NEWNS | linux::CLONE_NEWUSER)), Errno::EINVAL)?;
        require(!self.has(Self::NAMESPACES), Errno::EPERM)
    }

    fn address_if(&self, flag: u32, address: usize) -> UserPtr<Pid> {
        UserPtr::new(if self.has(flag) { address } else { 0 })
    }
}

impl Task {
    /// Starts a thread or process that goes on from this system call, and returns its number.
    ///
    /// `prepare` sees the new process before it runs, and after it has got its descriptors. If it fails, so does
    /// the call.
    pub fn spawn(&self, request: &CloneRequest, prepare: impl FnOnce(&Arc<Process>) -> Result<()>) -> Result<Pid> {
        request.check()?;
        let mut segments = self.cpu.borrow().segments();
        if request.has(linux::CLONE_SETTLS) {
            segments.fs = self.memory.check_segment_base(request.tls)?;
        }
        let runner = self.kernel.platform.reserve_thread_for(self.memory.kind())?;
        let (process, thread) =
            self.enrol(request, runner).inspect_err(|_| self.kernel.platform.release_thread(runner))?;
        if process.id == thread.id {
            process.enforce_cpu_limit(self.kernel);
        }
        let vfork =
            request.has(linux::CLONE_VFORK).then(|| VforkParent { released: Arc::default(), waker: self.waker() });
        let released = vfork.as_ref().map(|parent| parent.released.clone());

        let start = self.start_for(request, (process.clone(), thread.clone()), segments, vfork);
        let started = prepare(&process).and_then(|()| self.launch(request, runner, start));
        if let Err(error) = started {
            self.kernel.platform.release_thread(runner);
            self.withdraw(&process, &thread);
            return Err(error);
        }
        if let Some(released) = released {
            self.await_release(&released);
        }
        Ok(thread.id)
    }

    /// Enters the new thread in the tables, so that signals can find it from the start.
    fn enrol(&self, request: &CloneRequest, runner: ThreadId) -> Result<(Arc<Process>, Arc<Thread>)> {
        let credentials = self.credentials().clone();
        let settings = self.thread.settings.lock().for_child();
        let mut tree = self.kernel.processes.tree.lock();
        let (user, limit) = (credentials.user.real, self.process.limits.soft(linux::RLIMIT_NPROC).widen());
        let exempt = user == 0 || credentials.capable(linux::CAP_SYS_RESOURCE);
        let own = || tree.threads.values().filter(|thread| thread.credentials().user.real == user).count();
        require(exempt || tree.threads.len() < limit || own() < limit, Errno::EAGAIN)?;
        let (id, place) = (tree.next_id()?, self.kernel.threads.take(1).map_err(|_| Errno::EAGAIN)?);
        let thread = |process| Thread::new((process, id), runner, self.thread.blocked(), credentials, settings);

        let mut crew = self.process.crew.lock();
        // A signal that came first must not miss the child, so it is handled and the call is made again.
        require(!self.interrupted(), Errno::ERESTARTNOINTR)?;
        if request.has(linux::CLONE_THREAD) {
            let thread = thread(self.process.id);
            crew.add(thread.clone(), place);
            tree.threads.insert(id, thread.clone());
            return Ok((self.process.clone(), thread));
        }
        let actions = match &crew.actions {
            own if request.has(linux::CLONE_SIGHAND) => own.clone(),
            own if request.has(linux::CLONE_CLEAR_SIGHAND) => {
                Arc::new(Mutex::new(Actions::ignoring(own.lock().ignored())))
            }
            own => Arc::new(Mutex::new(own.lock().clone())),
        };
        drop(crew);

        let thread = thread(id);
        let process =
            Process::new(self.kernel, thread.clone(), place, Arc::new(self.process.limits.duplicate()), actions);
        process.group.store(self.process.group(), Relaxed);
        process.session.store(self.process.session(), Relaxed);
        process.crew.lock().ledger.borrows_space = request.has(linux::CLONE_VM);
        let (parent, exit_signal) = match tree.nodes.get(&self.process.id).filter(|_| request.has(linux::CLONE_PARENT))
        {
            Some(own) => ((self.process.parent(), own.parent_thread), own.exit_signal),
            None => ((self.process.id, self.thread.id), request.exit_signal),
        };
        tree.insert(process.clone(), parent, exit_signal);
        Ok((process, thread))
    }

    /// Undoes [`Task::enrol`].
    fn withdraw(&self, process: &Process, thread: &Thread) {
        thread.publish(None);
        if process.id == self.process.id {
            self.kernel.remove_thread(process, thread, 0);
        } else {
            self.kernel.processes.tree.lock().remove(process);
            self.process.child_changed.wake_all();
        }
    }

    fn start_for(
        &self,
        request: &CloneRequest,
        (process, thread): (Arc<Process>, Arc<Thread>),
        segments: Segments,
        vfork_parent: Option<VforkParent>,
    ) -> Start {
        let own = *self.registers.borrow();
        let shares_stacks = request.has(linux::CLONE_VM) && !request.has(linux::CLONE_VFORK);
        let Resources { files, fs, .. } = self.resources();
        if request.has(linux::CLONE_FILES) && !request.has(linux::CLONE_THREAD) {
            files.spans_processes.store(true, Relaxed);
        }
        Start {
            kernel: self.kernel,
            process,
            thread,
            files: if request.has(linux::CLONE_FILES) { files } else { Arc::new(files.duplicate()) },
            fs: if request.has(linux::CLONE_FS) { fs } else { Arc::new(fs.duplicate()) },
            undo: if request.has(linux::CLONE_SYSVSEM) {
                self.undo.borrow().clone()
            } else {
                UndoList::new(self.kernel)
            },
            registers: Registers { rax: 0, rsp: if request.stack == 0 { own.rsp } else { request.stack }, ..own },
            segments,
            extended: Some(self.cpu.borrow_mut().save_extended()),
            signals: if shares_stacks { LocalSignals::default() } else { self.signals.clone() },
            clear_tid: request.address_if(linux::CLONE_CHILD_CLEARTID, request.child_tid),
            vfork_parent,
        }
    }

    fn launch(&self, request: &CloneRequest, runner: ThreadId, start: Start) -> Result<()> {
        let id = start.thread.id;
        let child_tid = request.address_if(linux::CLONE_CHILD_SETTID, request.child_tid);
        // Linux ignores a fault in either store.
        let store_parent_tid =
            || self.memory.write_optional(request.address_if(linux::CLONE_PARENT_SETTID, request.parent_tid), &id);
        let run = move |task: Task| {
            let _ = task.memory.write_optional(child_tid, &id);
            task.run();
        };
        if request.has(linux::CLONE_VM) {
            let _ = store_parent_tid();
            let tenancy = self.memory.enter();
            start.publish(&self.memory);
            let body: ThreadBody = Box::new(move |cpu| run(Task::new(start, cpu, tenancy)));
            self.memory.spawn(runner, body)
        } else {
            // A fork that fails drops its closures while the memory is locked, which is no place to close files. So they
            // only share the child's state, and then it is dropped here.
            let (limits, parcel) = (start.process.limits.clone(), Arc::new(Mutex::new(Some(start))));
            self.memory.fork(runner, limits, |memory| {
                let parcel = parcel.clone();
                parcel.lock().iter().for_each(|start| start.publish(memory));
                move |cpu, tenancy| {
                    let start = parcel.lock().take();
                    drop(parcel);
                    if let Some(start) = start {
                        run(Task::new(start, cpu, tenancy));
                    }
                }
            })?;
            let _ = store_parent_tid();
            Ok(())
        }
    }

    /// Sleeps until the child of a `vfork` has no more use for this memory, or this thread must leave.
    fn await_release(&self, released: &AtomicBool) {
        if self.spin_for_child(&self.process.vfork_spinner, || released.load(SeqCst)) {
            return;
        }
        self.wait_uninterrupted(&self.process.crew_changed, || {
            released.load(SeqCst) || (self.interrupted() && self.process.crew.lock().must_leave(&self.thread))
        });
    }

    /// Makes every other thread of the process leave. Fails if this thread must leave instead.
    pub fn end_other_threads(&self) -> Result<()> {
        let mut crew = self.process.crew.lock();
        require(!crew.must_leave(&self.thread), Errno::EINTR)?;
        if crew.members.len() > 1 {
            crew.survivor = Some(self.thread.id);
            crew.alert_all(self.kernel);
            drop(crew);
            self.process.crew_changed.wake_all();
            self.wait_uninterrupted(&self.process.crew_changed, || self.process.crew.lock().members.len() == 1);
        }
        Ok(())
    }

    /// Replaces the process's only thread with the one that a new program starts as, to be run by `runner`.
    pub fn succeed(&self, runner: ThreadId, name: &[u8]) -> Arc<Thread> {
        let mut settings = Settings { robust_list: 0, ..self.thread.settings.lock().clone() };
        settings.rename(name);
        let (id, credentials) = (self.process.id, Arc::new(self.credentials().after_exec()));
        let thread = Thread::new((id, id), runner, self.thread.blocked(), credentials, settings);
        // Until the new program has an address space, others see the old one's.
        thread.publish(Some(self.resources()));

        let mut tree = self.kernel.processes.tree.lock();
        tree.threads.remove(&self.thread.id);
        tree.threads.insert(id, thread.clone());
        if self.thread.id != id {
            tree.broods
                .of(self.thread.id)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|child| tree.adopt(child, (id, id)));
        }
        if let Some(node) = tree.nodes.get_mut(&id) {
            node.exit_signal = Some(Signal::CHLD);
        }
        let mut crew = self.process.crew.lock();
        if runner != self.thread.runner {
            crew.close_account(self.kernel);
        }
        crew.pending.discard_from_timers();
        if let Some(mut member) = crew.members.remove(&self.thread.id) {
            member.pending.discard_from_timers();
            crew.members.insert(id, Member { thread: thread.clone(), ..member });
        }
        let ignored = crew.actions.lock().ignored();
        crew.actions = Arc::new(Mutex::new(Actions::ignoring(ignored)));
        (crew.leader, crew.survivor) = (thread.clone(), None);
        crew.programs += 1;
        thread
    }
}
