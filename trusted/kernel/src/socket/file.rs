//! A socket as a file.

use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Metadata;
use cloister_abi::linux::ioctl;

use super::{Outgoing, Socket, net};
use crate::file::{File, Notifier, OpenFile, Owner, Sink, Source, Transfer};
use crate::prelude::*;

/// A socket does its own waiting, so that `read` and `write` behave as `recv` and `send` do.
impl File for Socket {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(self.metadata)
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        if sink.remaining() == 0 {
            return Ok(0);
        }
        Ok(self.receive(transfer.task, sink, 0, false, transfer.patience)?.length)
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        let flags = if self.kind == net::SOCK_SEQPACKET { net::MSG_EOR } else { 0 };
        self.send(transfer.task, source, &mut Outgoing { flags, ..Outgoing::default() }, transfer.patience)
    }

    fn raises_sigpipe(&self) -> bool {
        self.is_byte_stream()
    }

    fn timeout(&self, interest: Events) -> Option<Duration> {
        self.options.timeout(interest)
    }

    fn readiness(&self, task: &Task) -> Events {
        let late = if self.late_error.load(Relaxed) == 0 { Events::empty() } else { Events::ERR };
        self.protocol.readiness(task) | late
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        self.protocol.notifiers(visit);
    }

    fn sends_signals(&self) -> bool {
        true
    }

    fn ioctl(&self, task: &Task, file: &OpenFile, request: u32, argument: usize) -> SysResult {
        let value = UserPtr::<i32>::new(argument);
        match request {
            ioctl::FIOSETOWN | ioctl::SIOCSPGRP => {
                return file.choose_owner(task, Owner::from_number(task.memory.read(value)?)?);
            }
            ioctl::FIOGETOWN | ioctl::SIOCGPGRP => match file.owner() {
                Owner::Thread(id) | Owner::Process(id) => task.memory.write(value, &id.cast_signed())?,
                Owner::Group(id) => task.memory.write(value, &id.cast_signed().wrapping_neg())?,
            },
            _ => {
                return match self.protocol.ioctl(task, request, argument) {
                    Err(Errno::ENOTTY) => super::inet::interface_ioctl(task, request, argument),
                    result => result,
                };
            }
        }
        Ok(0)
    }

    fn describe(&self) -> String {
        format!("socket:[{}]", self.metadata.inode)
    }
}
