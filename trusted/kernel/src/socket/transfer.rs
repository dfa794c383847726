//! Sending and receiving as a program sees them: with waiting.

use super::{Incoming, Outgoing, Socket, net};
use crate::file::{Patience, Sink, Source, persist};
use crate::prelude::*;
use crate::wait::Subscriber;

/// Receives that take what there is, however little.
const NEVER_GATHER: u32 = net::MSG_PEEK | net::MSG_OOB | net::MSG_ERRQUEUE;

impl Socket {
    /// Whether it carries bytes with no boundaries between them.
    pub fn is_byte_stream(&self) -> bool {
        self.kind == net::SOCK_STREAM
    }

    /// Sends one message or, on a stream, as much as patience allows. It raises no signal.
    #[inline(always)]
    pub fn send(&self, task: &Task, source: &mut Source<'_>, message: &mut Outgoing, patience: Patience) -> SysResult {
        let sends_all = self.is_byte_stream() && !matches!(patience, Patience::None);
        let mut done = 0;
        let result = persist(self, Subscriber::Thread, task, Events::WRITABLE, patience, || {
            loop {
                let count = self.protocol.send(task, source, message)?;
                done += count;
                if !sends_all || count == 0 || source.remaining() == 0 {
                    return Ok(());
                }
            }
        });
        if done > 0 { Ok(done) } else { result.map(|()| 0) }
    }

    /// Receives one message or, on a stream, as much as `MSG_WAITALL` or `SO_RCVLOWAT` asks for.
    ///
    /// The protocol sees `MSG_DONTWAIT` whenever the caller will not wait.
    #[inline(always)]
    pub fn receive(
        &self,
        task: &Task,
        sink: &mut Sink<'_>,
        flags: u32,
        wants_sender: bool,
        patience: Patience,
    ) -> Result<Incoming> {
        self.take_late_error()?;
        let patience = if flags & (net::MSG_ERRQUEUE | net::MSG_OOB) == 0 { patience } else { Patience::None };
        let impatient = matches!(patience, Patience::None);
        let flags = if impatient { flags | net::MSG_DONTWAIT } else { flags };
        let wanted = match flags {
            _ if impatient || flags & NEVER_GATHER != 0 || !self.is_byte_stream() => 0,
            _ if flags & net::MSG_WAITALL != 0 => sink.remaining(),
            _ => sink.remaining().min(self.options.size(net::SO_RCVLOWAT)),
        };
        let mut attempt = |wants_sender| self.protocol.receive(task, sink, flags, wants_sender);
        let mut incoming =
            persist(self, Subscriber::Thread, task, Events::READABLE, patience, || attempt(wants_sender))?;
        while (1..wanted).contains(&incoming.length) && incoming.files.is_empty() {
            let more = persist(self, Subscriber::Thread, task, Events::READABLE, patience, || match self.as_unix() {
                // The bytes of one sender must not pass under the credentials of another.
                Some(unix) if unix.next_sender_differs(&incoming.controls)? => Ok(Incoming::default()),
                _ => attempt(false),
            });
            // A Unix socket's error is lost here on Linux too.
            let more = more.inspect_err(|&error| {
                if self.as_unix().is_none() {
                    self.report_later(error)
                }
            });
            let Ok(more @ Incoming { length: 1.., .. }) = more else { break };
            incoming.length += more.length;
            incoming.files = more.files;
        }
        Ok(incoming)
    }
}
