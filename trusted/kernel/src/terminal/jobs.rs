//! Job control: which session a terminal belongs to, and which of its groups may use it.

use cloister_hostcall::streams::{Answer, Request};

use super::{Terminal, Terminals};
use crate::prelude::*;
use crate::process::{FIRST_PID, Pid, Process};
use crate::signal::Signal;

struct Control {
    session: Pid,
    foreground: Pid,
    /// The processes of the session that have given the terminal up.
    detached: BTreeSet<Pid>,
}

/// One terminal's session, if it has one.
#[derive(Default)]
pub(super) struct Jobs {
    control: Mutex<Option<Control>>,
}

impl Jobs {
    pub fn session(&self) -> Option<Pid> {
        self.control.lock().as_ref().map(|control| control.session)
    }

    pub fn foreground(&self) -> Option<Pid> {
        self.control.lock().as_ref().map(|control| control.foreground)
    }

    /// Whether this is the controlling terminal of `process`.
    pub fn controls(&self, process: &Process) -> bool {
        let control = self.control.lock();
        control
            .as_ref()
            .is_some_and(|control| control.session == process.session() && !control.detached.contains(&process.id))
    }

    /// Sends a signal to the foreground group.
    pub fn signal(&self, kernel: &Kernel, signal: Signal) {
        if let Some(group) = self.foreground() {
            kernel.signal_group(group, signal);
        }
    }

    /// Tells the session's leader that the terminal is gone. The foreground group hears when the leader exits.
    pub fn hang_up(&self, kernel: &Kernel) {
        if let Some(leader) = self.session().and_then(|session| kernel.processes.process(session)) {
            leader.notify(kernel, Signal::HUP);
            leader.notify(kernel, Signal::CONT);
        }
    }

    /// Whether the task's group must leave the terminal to another.
    pub fn is_background(&self, task: &Task) -> bool {
        self.controls(&task.process) && self.foreground() != Some(task.process.group())
    }
}

/// Stops a background task's group with `SIGTTIN` or `SIGTTOU`, so that its call starts again once it is continued.
pub(super) fn hold_back(task: &Task, signal: Signal) -> Result<()> {
    if task.ignores_or_blocks(signal) {
        return require(signal == Signal::TTOU, Errno::EIO);
    }
    require(!task.kernel.processes.is_orphaned(task.process.group()), Errno::EIO)?;
    task.kernel.signal_group(task.process.group(), signal);
    Err(Errno::ERESTARTSYS)
}

impl Terminal {
    /// Whether the user's shell has given the terminal to some other job than the application.
    pub fn is_lent_out(&self, task: &Task) -> bool {
        // The first handle of the user's terminal is the launcher's own, which can be read and never blocks.
        let first =
            || task.kernel.terminals.registry.lock().by_number.get(&self.number).map(|first| first.line.clone());
        self.jobs.controls(&task.process)
            && first().is_some_and(|line| line.control(task, Request::Background) == Ok(Answer::Number(1)))
    }

    /// Checks that the task may change the terminal's state now.
    pub fn check_change(&self, task: &Task) -> Result<()> {
        if self.jobs.is_background(task) || self.is_lent_out(task) { hold_back(task, Signal::TTOU) } else { Ok(()) }
    }

    /// Carries out `TIOCSPGRP`.
    pub fn set_foreground(&self, task: &Task, group: UserPtr<i32>) -> Result<()> {
        self.check_change(task).map_err(|error| if error == Errno::EIO { Errno::ENOTTY } else { error })?;
        let group = u32::try_from(task.memory.read(group)?).map_err(|_| Errno::EINVAL)?;
        require(self.jobs.controls(&task.process), Errno::ENOTTY)?;
        let processes = &task.kernel.processes;
        let member = processes.group(group).pop().or_else(|| processes.process(group)).ok_or(Errno::ESRCH)?;
        require(member.session() == task.process.session(), Errno::EPERM)?;
        self.jobs.control.lock().as_mut().ok_or(Errno::ENOTTY)?.foreground = group;
        Ok(())
    }
}

impl Terminals {
    /// The controlling terminal of `process`.
    pub(super) fn controlling(&self, process: &Process) -> Option<Terminal> {
        let terminal = self.registry.lock().by_session.get(&process.session()).cloned();
        terminal.filter(|terminal| terminal.jobs.controls(process) && !terminal.line.is_hung_up())
    }

    /// The device and foreground group of the controlling terminal of `process`.
    pub fn describe(&self, process: &Process) -> Option<(cloister_abi::DeviceId, Pid)> {
        let terminal = self.controlling(process)?;
        let device = terminal.metadata.lock().special;
        Some((device, terminal.jobs.foreground()?))
    }

    /// Makes `terminal` the controlling terminal of the session that the task leads. With `steal`, another session may
    /// lose it.
    pub(super) fn acquire(&self, task: &Task, terminal: &Terminal, steal: bool) -> Result<()> {
        require(task.process.session() == task.process.id, Errno::EPERM)?;
        self.assign(task, terminal, steal)
    }

    /// The same for the task's session, whoever leads it.
    pub(super) fn assign(&self, task: &Task, terminal: &Terminal, steal: bool) -> Result<()> {
        let (session, mut registry) = (task.process.session(), self.registry.lock());
        let holder = terminal.jobs.session();
        if holder == Some(session) {
            return Ok(());
        }
        require(registry.by_session.get(&session).is_none_or(|old| old.line.is_hung_up()), Errno::EPERM)?;
        if let Some(holder) = holder {
            require(steal, Errno::EPERM)?;
            registry.by_session.remove(&holder);
        }
        let control = Control { session, foreground: task.process.group(), detached: BTreeSet::new() };
        *terminal.jobs.control.lock() = Some(control);
        registry.by_session.insert(session, terminal.clone());
        Ok(())
    }

    /// Carries out `TIOCNOTTY`.
    pub(super) fn give_up(&self, task: &Task, terminal: &Terminal) -> Result<()> {
        require(terminal.jobs.controls(&task.process), Errno::ENOTTY)?;
        if task.process.session() == task.process.id {
            self.release(task.kernel, task.process.id, true);
        } else if let Some(control) = &mut *terminal.jobs.control.lock() {
            control.detached.insert(task.process.id);
        }
        Ok(())
    }

    /// Call when a session's leader exits.
    pub fn session_ended(&self, kernel: &Kernel, session: Pid) {
        self.release(kernel, session, false);
    }

    fn release(&self, kernel: &Kernel, session: Pid, resume: bool) {
        let mut registry = self.registry.lock();
        let Some(terminal) = registry.by_session.remove(&session) else { return };
        let Some(control) = terminal.jobs.control.lock().take() else { return };
        drop(registry);
        kernel.signal_group(control.foreground, Signal::HUP);
        if resume || terminal.line.is_hung_up() {
            kernel.signal_group(control.foreground, Signal::CONT);
        }
    }

    /// Passes on a signal that the user's terminal raised.
    pub fn host_signal(&self, kernel: &Kernel, signal: Signal) {
        let foreground = self.registry.lock().users.as_ref().and_then(|jobs| jobs.foreground());
        let first = kernel.processes.process(FIRST_PID).map_or(FIRST_PID, |process| process.group());
        // The user's shell would pass a hang-up on to its job.
        if signal == Signal::HUP && foreground.is_some_and(|group| group != first) {
            kernel.signal_group(first, signal);
        }
        kernel.signal_group(foreground.unwrap_or(first), signal);
    }
}
