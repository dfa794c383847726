//! An open terminal, as its programs see it.

use cloister_abi::Metadata;
use cloister_abi::linux::ioctl;

use super::Terminal;
use super::jobs::hold_back;
use crate::file::{File, Notifier, OpenFile, Patience, Sink, Source, Transfer};
use crate::prelude::*;
use crate::signal::Signal;
use crate::time::Deadline;

pub(super) struct TerminalFile(Terminal);

impl TerminalFile {
    /// Opens `terminal`. A session leader that has no controlling terminal gets this one, if it is free.
    pub fn open(task: &Task, terminal: Terminal, flags: u32) -> Result<Self> {
        terminal.line.open()?;
        if flags & linux::O_NOCTTY == 0 && flags & linux::O_ACCMODE != linux::O_WRONLY {
            let _ = task.kernel.terminals.acquire(task, &terminal, false);
        }
        Ok(Self(terminal))
    }

    /// Reads outside canonical mode, where `VMIN` and `VTIME` say when a read is over.
    fn gather(&self, transfer: &Transfer<'_>, sink: &mut Sink<'_>, least: u8, tenths: u8) -> SysResult {
        let (task, waits) = (transfer.task, !matches!(transfer.patience, Patience::None));
        let wanted = usize::from(least.max(1)).min(sink.remaining());
        let mut done = 0;
        while done < wanted {
            let patience = if waits && (least == 0 || (done > 0 && tenths > 0)) {
                Patience::Until(Deadline::after(task.kernel, Duration::from_millis(100) * tenths.into()))
            } else if done > 0 {
                transfer.patience
            } else {
                // The caller waits for the first byte, and so checks each time that this job may still read.
                Patience::None
            };
            match transfer.file.when_ready(task, Events::READABLE, patience, || self.0.line.read(task, sink)) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(_) if done > 0 => break,
                Err(Errno::EAGAIN) if least == 0 && (waits || tenths == 0) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }
}

impl File for TerminalFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(*self.0.metadata.lock())
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        let (task, terminal) = (transfer.task, &self.0);
        if terminal.line.is_hung_up() {
            return Ok(0);
        }
        if terminal.jobs.is_background(task) || terminal.is_lent_out(task) {
            hold_back(task, Signal::TTIN)?;
        }
        match terminal.settings(task) {
            Ok(settings) if settings.local & linux::ICANON == 0 => {
                let [least, tenths] = [linux::VMIN, linux::VTIME].map(|index| settings.characters[index.widen()]);
                self.gather(transfer, sink, least, tenths)
            }
            _ => terminal.line.read(task, sink),
        }
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        let (task, terminal) = (transfer.task, &self.0);
        if terminal.jobs.is_background(task) && terminal.settings(task)?.local & linux::TOSTOP != 0 {
            hold_back(task, Signal::TTOU)?;
        }
        terminal.line.write(task, source)
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn readiness(&self, _: &Task) -> Events {
        self.0.line.readiness()
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(self.0.line.notifier());
    }

    fn sends_signals(&self) -> bool {
        matches!(self.0.line.notifier(), Notifier::Queue(_))
    }

    fn reopen(&self, task: &Task, flags: u32) -> Result<Box<dyn File>> {
        let named = task.kernel.terminals.registry.lock().by_number.get(&self.0.number).cloned();
        let terminal = named.filter(|named| Arc::ptr_eq(&named.jobs, &self.0.jobs)).ok_or(Errno::EIO)?;
        Ok(Box::new(Self::open(task, terminal, flags)?))
    }

    fn ioctl(&self, task: &Task, file: &OpenFile, request: u32, argument: usize) -> SysResult {
        require(!self.0.line.is_hung_up(), if request == ioctl::TIOCSPGRP { Errno::ENOTTY } else { Errno::EIO })?;
        if matches!(request, ioctl::TIOCGPGRP | ioctl::TIOCGSID) {
            require(self.0.jobs.controls(&task.process), Errno::ENOTTY)?;
        }
        self.0.ioctl(task, file, request, argument).map(|()| 0)
    }

    fn describe(&self) -> String {
        format!("/dev/pts/{}", self.0.number)
    }
}

impl Drop for TerminalFile {
    fn drop(&mut self) {
        self.0.line.close();
    }
}
