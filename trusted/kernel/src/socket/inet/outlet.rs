//! The host sockets behind a guest's socket.

use core::net::{IpAddr, SocketAddr};

use cloister_boot::network::Coverage;
use cloister_hostcall::Handle;
use cloister_hostcall::sockets::{Adjustment, Attachment, Family, Question, SocketOption};

use super::address::{plain, written_in};
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;

/// One host socket. It stays open as long as the guest's socket, because an epoll set may be watching it.
pub struct Outlet {
    handle: OwnedHandle,
    pub family: Family,
    /// What it is bound to under a grant to listen. Otherwise it only calls out.
    pub coverage: Option<Coverage>,
    /// Whom it was last told to connect to.
    pub peer: Option<SocketAddr>,
}

impl Outlet {
    /// Takes over a socket that is not bound under a grant.
    pub fn new(handle: OwnedHandle, family: Family) -> Self {
        Self { handle, family, coverage: None, peer: None }
    }

    pub fn handle(&self) -> Handle {
        self.handle.get()
    }

    /// Binds it to `coverage`, at the port and in the scope of `like`. Gives the port, which the host may have chosen.
    pub fn bind(&mut self, host: Host, coverage: Coverage, mut like: SocketAddr) -> Result<u16> {
        let (address, v6_only) = coverage.binding().ok_or(Errno::EINVAL)?;
        if self.family == Family::V6 {
            host.adjust(self.handle(), Adjustment::Set(SocketOption::V6Only, v6_only.into()))?;
        }
        like.set_ip(address);
        host.attach(self.handle(), Attachment::Bind(like))?;
        self.coverage = Some(coverage);
        match like.port() {
            0 => Some(self.address(host, Question::Local)?.port()).filter(|&port| port != 0).ok_or(Errno::EIO),
            port => Ok(port),
        }
    }

    /// Whether it can send to `peer`, which may be one of this machine's addresses.
    pub fn reaches(&self, peer: IpAddr, is_local: bool) -> bool {
        match self.coverage.and_then(Coverage::binding) {
            Some((own, false)) if own.is_ipv6() => true,
            Some((own, _)) => self.family == Family::of(peer) && (is_local || !own.is_loopback()),
            None => self.family == Family::of(peer),
        }
    }

    /// Connects it to `peer`, or asks how that went.
    pub fn connect(&mut self, host: Host, peer: SocketAddr) -> Result<()> {
        self.peer = Some(peer);
        host.attach(self.handle(), Attachment::Connect(written_in(self.family, peer)))
    }

    /// Has it forget its peer, if it has one.
    pub fn disconnect(&mut self, host: Host) -> Result<()> {
        self.peer.take().map_or(Ok(()), |_| host.attach(self.handle(), Attachment::Disconnect))
    }

    /// Its own address or its peer's.
    pub fn address(&self, host: Host, question: Question) -> Result<SocketAddr> {
        host.socket_address((self.handle(), self.family), question).map(plain)
    }

    /// Makes a change, unless it is to an option that this family lacks.
    pub fn adjust(&self, host: Host, change: Adjustment) -> Result<()> {
        match change {
            Adjustment::Set(option, _) if option.number().0 == super::net::SOL_IPV6 && self.family == Family::V4 => {
                Ok(())
            }
            Adjustment::Envelopes(_) => host.adjust(self.handle(), Adjustment::Envelopes(self.family)),
            _ => host.adjust(self.handle(), change),
        }
    }
}

/// Chooses among the places that a socket receives from. It tries first the one that last had something, which spares
/// host calls, but not for so long that a busy one starves the rest.
#[derive(Default)]
pub struct Rota {
    favourite: usize,
    streak: u8,
}

impl Rota {
    const MAX_STREAK: u8 = 16;

    /// Calls `attempt` with each number below `count` until it gives something other than `EAGAIN`. If that `only_looks`,
    /// the next call starts at the same place.
    pub fn take<T>(
        &mut self,
        count: usize,
        only_looks: bool,
        mut attempt: impl FnMut(usize) -> Result<T>,
    ) -> Result<T> {
        for source in (0..count).map(|step| (self.favourite + step) % count) {
            let result = attempt(source);
            if !matches!(result, Err(Errno::EAGAIN)) {
                self.streak = (self.streak + u8::from(!only_looks)) % Self::MAX_STREAK;
                self.favourite = source + usize::from(self.streak == 0 && !only_looks);
                return result;
            }
        }
        Err(Errno::EAGAIN)
    }
}
