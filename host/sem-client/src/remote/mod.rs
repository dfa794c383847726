//! The client of an application under `cloister run`, which reaches the service over TCP.

mod report;
mod stream;

use core::net::SocketAddr;

use cloister_sem_abi::remote::{Answer, Frame, Kind, Offer};
use cloister_sem_abi::{Grant, Op, Reply, Request, SessionId};
use cloister_sgx_abi::{AttributeFlags, Measurement, ReportBody, TargetInfo};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use zerocopy::IntoBytes;

use self::stream::{Kept, dial, exchange, receive, send};
use crate::call::Answered;
use crate::session::{Call, Session};
use crate::sys::{PATIENCE, Undisturbed, give_way, now, timespec};
use crate::{Deadline, Error, Handle, Restart, Wait};

pub struct Remote {
    address: SocketAddr,
    /// The enclave that reports are for.
    target: TargetInfo,
    pub instance: [u8; 16],
    /// The session's connection.
    calls: Kept,
    /// One that served a sleep, and can serve the next.
    spare: Kept,
}

impl Remote {
    pub fn join(address: SocketAddr, measurement: &Measurement) -> Result<(Grant, Self), Error> {
        let (connection, mut enclave) = (dial(address, Some(PATIENCE))?, ReportBody::default());
        exchange(connection.as_fd(), Kind::Describe, &[], enclave.as_mut_bytes())?;
        // This is only the host's word. But a report for such an enclave is of no use to any other.
        if enclave.mr_enclave != *measurement || enclave.attributes.flags.contains(AttributeFlags::DEBUG) {
            return Err(Error::Impostor);
        }
        let target = TargetInfo::from(&enclave);
        let (grant, instance) = shake_hands(connection.as_fd(), &target, None)?;
        let remote = Self { address, target, instance, calls: Kept::default(), spare: Kept::default() };
        remote.adopt(connection);
        Ok((grant, remote))
    }

    /// Gets another session with the same enclave, which has open whatever `parent` has.
    pub fn attest(&self, parent: Option<SessionId>) -> Result<(Grant, OwnedFd), Error> {
        let connection = dial(self.address, Some(PATIENCE))?;
        let (grant, instance) = shake_hands(connection.as_fd(), &self.target, parent)?;
        if instance == self.instance { Ok((grant, connection)) } else { Err(Error::Lost) }
    }

    /// Closes whatever connections came from a parent.
    pub fn adopt(&self, connection: OwnedFd) {
        self.calls.put(connection);
        drop(self.spare.take());
    }

    /// The first lane is also the turn to use the connection.
    pub fn call(&self, session: &Session, call: &mut Call<'_>) -> Result<Answered, Error> {
        let (_undisturbed, mut tries, mut rings) = (Undisturbed::new(), 0_u32, 0);
        let lane = loop {
            match session.lane(0..1) {
                Some(lane) => break lane,
                None => give_way(tries),
            }
            tries = tries.saturating_add(1);
        };
        let connection = self.calls.take().ok_or(Error::Lost)?;
        // After a failure nobody knows what has become of the request, so the session ends with its connection.
        let reply = lane.make(call, |buffer| carry(connection.as_fd(), buffer).map(|seen| rings = seen))?;
        self.calls.put(connection);
        Ok(Answered { reply, rings })
    }

    pub fn sleep(&self, wait: &mut Wait<'_>, deadline: Option<Deadline>, restart: Restart) -> Result<(), Error> {
        stop_listening(wait);
        let listener =
            self.spare.take().map_or_else(|| dial(self.address, None), Ok).or(Err(Error::Lost))?.into_raw_fd();
        wait.listener = Some(listener);
        // SAFETY: it is the wait's, which we borrow.
        let connection = unsafe { BorrowedFd::borrow_raw(listener) };
        let frame = Frame { kind: Kind::Listen.raw(), rings: wait.rings, ..Frame::default() };
        send(connection, frame, wait.handle.as_bytes())?;
        await_bytes(connection, deadline, restart)?;
        receive(connection, &mut [])?;
        take_listener(wait).into_iter().for_each(|listener| self.spare.put(listener));
        Ok(())
    }
}

fn take_listener(wait: &mut Wait<'_>) -> Option<OwnedFd> {
    // SAFETY: `sleep` left it there, and nothing else owns it.
    wait.listener.take().map(|listener| unsafe { OwnedFd::from_raw_fd(listener) })
}

pub fn stop_listening(wait: &mut Wait<'_>) {
    drop(take_listener(wait));
}

/// After a handler with `SA_RESTART`, Linux restarts `recv` and never `poll`.
fn await_bytes(connection: BorrowedFd<'_>, deadline: Option<Deadline>, restart: Restart) -> Result<(), Error> {
    let fault = |error| if error == Errno::INTR { Error::Interrupted } else { Error::Lost };
    if deadline.is_none() && restart == Restart::Yes {
        return recv(connection, &mut [0; 1], RecvFlags::PEEK).map(drop).map_err(fault);
    }
    loop {
        let left = deadline.map(|deadline| deadline.time.saturating_sub(now(deadline.clock)));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(Error::TimedOut);
        }
        if poll(&mut [PollFd::new(&connection, PollFlags::IN)], left.map(timespec).as_ref()).map_err(fault)? != 0 {
            return Ok(());
        }
    }
}

/// Sends the sealed request in `buffer`, and puts the reply there. Gives the rings to sleep on.
fn carry(connection: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<u32, Error> {
    let request = buffer.get(..Request::measure(buffer)?).ok_or(Error::Malformed)?;
    send(connection, Frame { kind: Kind::Call.raw(), ..Frame::default() }, request)?;
    receive(connection, buffer).map(|frame| frame.rings)
}

/// Gives the session, and the enclave's instance.
fn shake_hands(
    connection: BorrowedFd<'_>,
    target: &TargetInfo,
    parent: Option<SessionId>,
) -> Result<(Grant, [u8; 16]), Error> {
    let ((offer, secret), mut answer) = (Offer::new(&report::create(target)?), Answer::default());
    exchange(connection, Kind::Attest, offer.as_bytes(), answer.as_mut_bytes())?;
    let (key, session) = (answer.key(&secret), answer.session);
    let (op, argument) = parent.map_or((Op::Greet, 0), |parent| (Op::Inherit, parent.0));
    // Later calls use only the first lane.
    let request = Request { session, lane: 1, number: 1, ..Request::new(op, Handle::NONE, argument) };
    let mut call = Call { request, payload: &[], out: &mut [], buffer: &mut [0; Request::SEALED] };
    let reply: Reply = call.make(&key, |buffer| carry(connection, buffer).map(drop))?;
    reply.outcome().map(|_| (Grant { key, session, padding: 0 }, answer.instance))
}
