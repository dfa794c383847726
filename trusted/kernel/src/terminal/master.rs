//! The side of a pseudo-terminal that plays the keyboard and the screen.

use cloister_abi::Metadata;
use cloister_abi::linux::ioctl;
use cloister_hostcall::streams::Queues;

use super::pty::{CAPACITY, Pty};
use super::{MULTIPLEXER, Terminal, TerminalFile};
use crate::file::{File, Notifier, OpenFile, Sink, Source, Transfer};
use crate::prelude::*;
use crate::signal::Signal;
use crate::syscall::Argument;

pub(super) struct Master {
    kernel: &'static Kernel,
    pty: Arc<Pty>,
    terminal: Terminal,
}

impl Master {
    /// Makes a pseudo-terminal, which cannot be opened until it is unlocked.
    pub fn new(task: &Task) -> Result<Self> {
        let pty = Arc::new(Pty::default());
        let terminal = task.kernel.terminals.registry.lock().add(task, pty.clone(), pty.jobs.clone())?;
        Ok(Self { kernel: task.kernel, pty, terminal })
    }
}

impl File for Master {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(Metadata { special: MULTIPLEXER, ..*self.terminal.metadata.lock() })
    }

    fn read(&self, _: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        if sink.remaining() == 0 {
            return Ok(0);
        }
        self.pty.change(|state| {
            if let Some(status @ 1..) = &mut state.packet {
                return sink.write(&[core::mem::take(status)]);
            }
            let bytes = &mut state.discipline.screen.bytes;
            require(!bytes.is_empty(), if state.users == Some(0) { Errno::EIO } else { Errno::EAGAIN })?;
            let header = sink.write(state.packet.as_slice())?;
            let count = sink.write(bytes.make_contiguous())?;
            bytes.drain(..count);
            Ok(header + count)
        })
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        self.pty.change(|state| {
            source.drain(transfer.task, |_, bytes| {
                require(state.discipline.backlog() < CAPACITY, Errno::EAGAIN)?;
                let bytes = &bytes[..bytes.len().min(CAPACITY)];
                for signal in bytes.iter().filter_map(|&byte| state.discipline.receive(byte)) {
                    self.pty.jobs.signal(self.kernel, signal);
                }
                Ok(bytes.len())
            })
        })
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn readiness(&self, _: &Task) -> Events {
        self.pty.state.lock().master_events()
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.pty.master_queue));
    }

    fn sends_signals(&self) -> bool {
        true
    }

    fn ioctl(&self, task: &Task, file: &OpenFile, request: u32, argument: usize) -> SysResult {
        let (value, state) = (UserPtr::<u32>::new(argument), &self.pty.state);
        match request {
            ioctl::TIOCGPTN => task.memory.write(value, &self.terminal.number)?,
            ioctl::TIOCGPTLCK => task.memory.write(value, &(!state.lock().unlocked).into())?,
            ioctl::TIOCSPTLCK => state.lock().unlocked = task.memory.read(value)? == 0,
            ioctl::TIOCGPKT => task.memory.write(value, &state.lock().packet.is_some().into())?,
            ioctl::TIOCPKT => state.lock().packet = (task.memory.read(value)? != 0).then_some(0),
            ioctl::FIONREAD => {
                task.memory.write(value, &u32::try_from(state.lock().discipline.screen.bytes.len()).unwrap_or(0))?;
            }
            ioctl::TCFLSH => {
                if super::ioctl::queues(argument)? != Queues::Output {
                    self.pty.change(|state| state.discipline.screen.bytes.clear());
                }
            }
            ioctl::TIOCSIG => match Signal::new(u32::from_register(argument))? {
                signal @ (Signal::INT | Signal::QUIT | Signal::TSTP) => self.pty.jobs.signal(self.kernel, signal),
                _ => return Err(Errno::EINVAL),
            },
            ioctl::TIOCGPTPEER => {
                let flags = u32::from_register(argument);
                let peer = TerminalFile::open(task, self.terminal.clone(), flags)?;
                let kept = flags & (linux::O_ACCMODE | linux::O_NONBLOCK | linux::O_APPEND);
                return task.install(OpenFile::new(peer, kept), flags & linux::O_CLOEXEC != 0);
            }
            _ => self.terminal.ioctl(task, file, request, argument)?,
        }
        Ok(0)
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.kernel.terminals.registry.lock().by_number.remove(&self.terminal.number);
        // The leader must have the signal by the time that it sees the end of its input.
        self.pty.change(|state| {
            state.hung_up = true;
            self.pty.jobs.hang_up(self.kernel);
        });
    }
}
