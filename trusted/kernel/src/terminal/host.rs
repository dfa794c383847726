//! The host's terminals.

use cloister_abi::DeviceId;
use cloister_hostcall::streams::{Answer, Request};

use super::{Line, Terminal, TerminalFile, Terminals};
use crate::file::{File, Notifier, Sink, Source};
use crate::host::OwnedHandle;
use crate::prelude::*;
use crate::stream::HostStream;

struct HostLine(OwnedHandle);

impl Line for HostLine {
    fn read(&self, task: &Task, sink: &mut Sink<'_>) -> SysResult {
        HostStream::read_from(task, &self.0, sink)
    }

    fn write(&self, task: &Task, source: &mut Source<'_>) -> SysResult {
        HostStream::write_to(task, &self.0, source)
    }

    fn readiness(&self) -> Events {
        Events::empty()
    }

    fn notifier(&self) -> Notifier<'_> {
        Notifier::Host(self.0.get())
    }

    fn control(&self, task: &Task, request: Request) -> Result<Answer> {
        task.kernel.host.control(self.0.get(), request)
    }
}

impl Terminals {
    /// Makes the launcher's controlling terminal that of the task's session.
    pub fn adopt_host_terminal(&self, task: &Task, handle: OwnedHandle) -> Result<()> {
        // One that has been hung up answers nothing, and controls nothing.
        let Ok(Answer::Device(device)) = task.kernel.host.control(handle.get(), Request::Terminal) else {
            return Ok(());
        };
        let terminal = self.host_terminal(task, handle, device)?;
        self.registry.lock().users = Some(terminal.jobs.clone());
        self.assign(task, &terminal, false)
    }

    /// Makes a file of a handle to the host's terminal `device`.
    pub fn open_host_terminal(&self, task: &Task, handle: OwnedHandle, device: DeviceId) -> Result<Box<dyn File>> {
        Ok(Box::new(TerminalFile::open(task, self.host_terminal(task, handle, device)?, linux::O_NOCTTY)?))
    }

    /// The terminal for `device`, reached through `handle`: handles to one terminal can differ in what they allow.
    fn host_terminal(&self, task: &Task, handle: OwnedHandle, device: DeviceId) -> Result<Terminal> {
        let (line, mut registry) = (Arc::new(HostLine(handle)), self.registry.lock());
        if let Some(known) = registry.by_host_device.get(&device).and_then(|number| registry.by_number.get(number)) {
            return Ok(Terminal { line, ..known.clone() });
        }
        let terminal = registry.add(task, line, Arc::default())?;
        registry.by_host_device.insert(device, terminal.number);
        Ok(terminal)
    }
}
