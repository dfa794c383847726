//! What TCP and UDP sockets have in common: an address, options, and outlets.

use core::net::{IpAddr, SocketAddr};

use cloister_boot::journal::{Denial, Use};
use cloister_boot::network::Coverage;
use cloister_hostcall::sockets::{Adjustment, Family, Transport};

use super::outlet::Outlet;
use super::ports::{Claim, Reservation};
use super::settings::{self, Name, Settings};
use super::{Network, TCP, UDP, address, number};
use crate::host::Host;
use crate::prelude::*;
use crate::socket::{Options, net};

/// Ports below this need `CAP_NET_BIND_SERVICE`.
const FIRST_PUBLIC_PORT: u16 = 1024;
/// How often to ask the host for a port that no guest has.
const PORT_TRIES: usize = 64;
const V6_ONLY: Name = (net::SOL_IPV6, net::IPV6_V6ONLY);

/// Our end of a socket.
pub struct Endpoint {
    pub kernel: &'static Kernel,
    pub family: Family,
    transport: Transport,
    pub options: Arc<Options>,
    pub settings: Settings,
    /// What the program bound it to. A part that it left open is zero.
    pub chosen: SocketAddr,
    /// What `getsockname` gives.
    pub local: SocketAddr,
    pub reservation: Option<Arc<Reservation>>,
    /// It only grows.
    pub outlets: Vec<Outlet>,
}

impl Endpoint {
    pub fn new(kernel: &'static Kernel, family: Family, transport: Transport, options: Arc<Options>) -> Self {
        let local = SocketAddr::new(address::unspecified(family), 0);
        let (settings, outlets) = Default::default();
        Self { kernel, family, transport, options, settings, chosen: local, local, reservation: None, outlets }
    }

    /// The end of a connection that this listener accepted.
    pub fn offspring(&self, options: Arc<Options>, local: SocketAddr, outlet: Option<Outlet>) -> Self {
        let (settings, reservation) = (self.settings.clone(), self.reservation.clone());
        Self { options, settings, local, reservation, outlets: outlet.into_iter().collect(), ..*self }
    }

    pub fn host(&self) -> Host {
        self.kernel.host
    }

    pub fn network(&self) -> &'static Network {
        &self.kernel.network
    }

    pub fn identity(&self) -> [u32; 3] {
        let domain = address::domain(self.family).into();
        match self.transport {
            Transport::Tcp => [domain, net::SOCK_STREAM, TCP],
            Transport::Udp => [domain, net::SOCK_DGRAM, UDP],
        }
    }

    /// The program's form of `address`.
    pub fn show(&self, address: SocketAddr) -> Vec<u8> {
        address::encode(self.family, address)
    }

    fn coverage(&self, address: IpAddr) -> Coverage {
        Coverage::new(address, self.settings.flag(V6_ONLY))
    }

    /// Carries out `bind`.
    pub fn bind(&mut self, task: &Task, bytes: &[u8]) -> Result<()> {
        let address = address::decode_as(self.family, bytes)?;
        let is_old_style =
            address::domain_of(bytes)? == net::AF_UNSPEC && address.ip() == address::unspecified(Family::V4);
        if !is_old_style {
            address::decode(self.family, bytes)?;
        }
        let (ip, port) = (address.ip(), address.port());
        require(!(ip.is_ipv4() && self.settings.flag(V6_ONLY)), Errno::EINVAL)?;
        // The host knows better which addresses it has now.
        let is_ours = ip.is_unspecified()
            || address::is_group(ip)
            || self.network().is_local(ip)
            || self.settings.flag((net::SOL_IP, net::IP_FREEBIND))
            || !self.network().grants.bindings(self.coverage(ip), port).is_empty();
        require(is_ours, Errno::EADDRNOTAVAIL)?;
        let is_public = port == 0 || port >= FIRST_PUBLIC_PORT;
        require(is_public || task.credentials().capable(linux::CAP_NET_BIND_SERVICE), Errno::EACCES)?;
        require(self.reservation.is_none(), Errno::EINVAL)?;
        self.take(task, address)?;
        self.chosen = address;
        Ok(())
    }

    /// Takes `address` in the kernel, and as much of it on the host as is granted.
    pub fn take(&mut self, task: &Task, address: SocketAddr) -> Result<()> {
        let bindings = self.network().grants.bindings(self.coverage(address.ip()), address.port());
        if let (0, &[coverage]) = (address.port(), &bindings[..]) {
            return self.take_host_port(task, coverage, address);
        }
        let reservation = self.reserve(task, address)?;
        let (mut outlets, mut absence) = (Vec::new(), None);
        for coverage in bindings {
            match self.bound_outlet(coverage, address) {
                Ok((outlet, _)) => outlets.push(outlet),
                // A host without `::1` can still serve `127.0.0.1`.
                Err(error @ (Errno::EAFNOSUPPORT | Errno::EADDRNOTAVAIL)) if is_v6_loopback(coverage) => {
                    absence = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        absence.filter(|_| outlets.is_empty()).map_or(Ok(()), Err)?;
        self.outlets.append(&mut outlets);
        self.hold(address, reservation);
        Ok(())
    }

    /// Lets the host choose the port, so that the program can tell others of it.
    fn take_host_port(&mut self, task: &Task, coverage: Coverage, address: SocketAddr) -> Result<()> {
        for _ in 0..PORT_TRIES {
            let (outlet, port) = self.bound_outlet(coverage, address)?;
            if let Ok(reservation) = self.reserve(task, SocketAddr::new(address.ip(), port)) {
                self.outlets.push(outlet);
                self.hold(address, reservation);
                return Ok(());
            }
        }
        Err(Errno::EADDRINUSE)
    }

    /// Takes a port in the kernel alone, unless it has one: `preferred` if that is free and not 0.
    pub fn need_port(&mut self, task: &Task, preferred: u16) -> Result<()> {
        if self.reservation.is_none() {
            let reserve = |port| self.reserve(task, SocketAddr::new(self.chosen.ip(), port));
            let reservation = reserve(preferred).or_else(|_| reserve(0)).map_err(|_| Errno::EADDRNOTAVAIL)?;
            self.hold(self.chosen, reservation);
        }
        Ok(())
    }

    /// Tells the journal whether the host's programs can reach the port.
    pub fn note_listening(&self) {
        match (self.chosen.port(), self.outlets.iter().any(|outlet| outlet.coverage.is_some())) {
            (0, is_open) if !is_open || self.transport == Transport::Udp => {}
            (_, true) => self.network().journal.record(|| Use::Listen(self.chosen)),
            (_, false) => self.network().journal.deny(Denial::Listen(self.chosen)),
        }
    }

    /// Gives up the parts of its address that the program did not choose, as it parts from its peer.
    pub fn release(&mut self) {
        self.local = self.chosen;
        self.reservation.take_if(|_| self.chosen.port() == 0);
    }

    fn reserve(&self, task: &Task, address: SocketAddr) -> Result<Reservation> {
        let (coverage, user) = (self.coverage(address.ip()), task.credentials().user.fs);
        self.network().reserve(self.transport, address.port(), Claim { coverage, options: self.options.clone(), user })
    }

    fn hold(&mut self, address: SocketAddr, reservation: Reservation) {
        self.local = address;
        self.local.set_port(reservation.port());
        self.reservation = Some(Arc::new(reservation));
    }

    fn bound_outlet(&self, coverage: Coverage, like: SocketAddr) -> Result<(Outlet, u16)> {
        let mut outlet = self.new_outlet(Family::of(coverage.binding().ok_or(Errno::EINVAL)?.0))?;
        outlet.bind(self.host(), coverage, like).map(|port| (outlet, port))
    }

    /// A host socket with this one's options.
    fn new_outlet(&self, family: Family) -> Result<Outlet> {
        let outlet = Outlet::new(self.host().socket(family, self.transport)?, family);
        let mut changes: Vec<_> = self.settings.adjustments().collect();
        self.options.each_set(|name, _| changes.extend(settings::general_adjustment(&self.options, name)));
        for change in changes {
            // The program was told that the option is set, and a host that lacks it should not fail some other call.
            let _ = outlet.adjust(self.host(), change);
        }
        Ok(outlet)
    }

    /// The index of an outlet that can reach `peer`, which is made if need be.
    pub fn outlet_for(&mut self, peer: IpAddr) -> Result<usize> {
        let is_local = self.network().is_local(peer);
        if let Some(index) = self.outlets.iter().rposition(|outlet| outlet.reaches(peer, is_local)) {
            return Ok(index);
        }
        self.outlets.push(self.new_outlet(Family::of(peer))?);
        Ok(self.outlets.len() - 1)
    }

    /// Whom the program means by `peer`, if this socket can talk to that.
    pub fn aim(&self, mut peer: SocketAddr) -> Result<SocketAddr> {
        let own = self.chosen.ip();
        if peer.ip().is_unspecified() {
            let is_specific = own.is_ipv4() && peer.is_ipv4() && !own.is_unspecified();
            peer.set_ip(if is_specific { own } else { address::localhost(Family::of(peer.ip())) });
        }
        match (own, peer) {
            (IpAddr::V4(_), SocketAddr::V6(_)) => Err(Errno::EAFNOSUPPORT),
            (IpAddr::V6(_), SocketAddr::V4(_)) if !self.coverage(own).contains(peer.ip()) => Err(Errno::ENETUNREACH),
            _ if own.is_loopback() && !self.network().is_local(peer.ip()) => Err(Errno::EINVAL),
            _ => Ok(peer),
        }
    }

    /// The address that a guest at `peer` sees this socket's traffic come from.
    pub fn source_for(&self, peer: SocketAddr) -> SocketAddr {
        let mut source = self.local;
        if source.ip().is_unspecified() || address::is_group(source.ip()) || source.is_ipv4() != peer.is_ipv4() {
            source = peer;
            source.set_port(self.local.port());
            if peer.ip().is_loopback() {
                source.set_ip(address::localhost(Family::of(peer.ip())));
            }
        }
        source
    }

    fn has_level(&self, level: u32) -> bool {
        match level {
            net::SOL_IPV6 => self.family == Family::V6,
            net::SOL_TCP => self.transport == Transport::Tcp,
            net::SOL_UDP => self.transport == Transport::Udp,
            _ => matches!(level, net::SOL_IP | net::SOL_SOCKET),
        }
    }

    /// Carries out `getsockopt` for what [`Settings`] keeps.
    pub fn option(&self, name: Name) -> Result<Vec<u8>> {
        require(
            self.has_level(name.0),
            if self.family == Family::V4 { Errno::EOPNOTSUPP } else { Errno::ENOPROTOOPT },
        )?;
        self.settings.get(name).map(number).ok_or(Errno::ENOPROTOOPT)
    }

    /// Carries out `setsockopt` for what [`Settings`] keeps.
    pub fn set_option(&mut self, name: Name, bytes: &[u8]) -> Result<()> {
        require(self.has_level(name.0), Errno::ENOPROTOOPT)?;
        let value = Settings::check(name, bytes)?;
        require(name != V6_ONLY || self.reservation.is_none(), Errno::EINVAL)?;
        self.adjust(settings::adjustment(name, value))?;
        self.settings.set(name, value);
        Ok(())
    }

    /// Passes on a change to an option that the socket layer keeps.
    pub fn option_changed(&self, name: u32) -> Result<()> {
        self.adjust(settings::general_adjustment(&self.options, name))
    }

    fn adjust(&self, change: Option<Adjustment>) -> Result<()> {
        change.map_or(Ok(()), |change| self.outlets.iter().try_for_each(|outlet| outlet.adjust(self.host(), change)))
    }
}

fn is_v6_loopback(coverage: Coverage) -> bool {
    coverage.binding().is_some_and(|(address, _)| address == address::localhost(Family::V6))
}
