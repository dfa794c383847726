//! Making a call, by whichever way there is.

use core::sync::atomic::Ordering::Relaxed;

use cloister_sem_abi::board::Slot;
use cloister_sem_abi::local::Wish;
use cloister_sem_abi::{Reply, Request, SessionId};
use zerocopy::IntoBytes;

use crate::session::{Call, current_user};
use crate::{Client, Error, Link, limit};

/// An authentic reply.
pub struct Answered {
    pub reply: Reply,
    /// How often the target's bell had rung before the call.
    pub rings: u32,
}

impl Client {
    pub(crate) fn call(&self, request: Request, payload: &[u8], out: &mut [u8]) -> Result<Answered, Error> {
        let request = Request { session: self.id()?, ..request };
        if Request::SEALED + payload.len() > Slot::MESSAGE || !out.is_empty() {
            return self.call_at_length(request, payload, out);
        }
        self.carry(Call { request, payload, out, buffer: [0_u64; Slot::MESSAGE / 8].as_mut_bytes() })
    }

    /// This keeps the large buffer off the stack of `sem_post`, which may be a handler's.
    #[inline(never)]
    fn call_at_length(&self, request: Request, payload: &[u8], out: &mut [u8]) -> Result<Answered, Error> {
        self.carry(Call { request, payload, out, buffer: [0_u64; limit::MESSAGE / 8].as_mut_bytes() })
    }

    fn carry(&self, mut call: Call<'_>) -> Result<Answered, Error> {
        match &self.link {
            Link::Host(_, roaming) => roaming.call(&self.session, &mut call),
            Link::Attested(remote) => remote.call(&self.session, &mut call),
        }
    }

    /// For a call that depends on who the caller is now.
    pub(crate) fn call_as_user(&self, request: Request, payload: &[u8], out: &mut [u8]) -> Result<Reply, Error> {
        self.follow_user()?;
        self.call_settled(request, payload, out).map(|answered| answered.reply)
    }

    /// Linux undoes a process's operations before anybody can see that it has ended. The service does so a moment later.
    /// So where that could change the answer, this waits for the service and asks again.
    pub(crate) fn call_settled(&self, request: Request, payload: &[u8], out: &mut [u8]) -> Result<Answered, Error> {
        let answered = self.call(request, payload, out)?;
        match &self.link {
            Link::Host(address, _) if answered.reply.is_unsettled != 0 && request.waiter == 0 => {
                // A process that cannot reach the socket any longer has to do without.
                let _ = address.ask(Wish::Settle, self.id()?, 0);
                self.call(Request { waiter: Request::SETTLED, ..request }, payload, out)
            }
            _ => Ok(answered),
        }
    }

    /// Tells the service if the effective user or group has changed.
    pub(crate) fn follow_user(&self) -> Result<(), Error> {
        let Link::Host(address, _) = &self.link else { return Ok(()) };
        let (id, user) = (self.id()?, current_user());
        if self.session.user.load(Relaxed) != user {
            address.ask(Wish::Identify, id, 0)?;
            self.session.user.store(user, Relaxed);
        }
        Ok(())
    }

    fn id(&self) -> Result<SessionId, Error> {
        self.session.id().map_or_else(|| self.session.start_once(|| self.join_again()), Ok)
    }
}
