//! The options of the IP, IPv6 and TCP levels that hold an integer.

use cloister_hostcall::sockets::{Adjustment, Family, SocketOption};

use crate::prelude::*;
use crate::socket::net::{self, SOL_IP, SOL_IPV6, SOL_SOCKET, SOL_TCP};
use crate::socket::{Options, parse};

/// An option's level and name.
pub type Name = (u32, u32);

/// The options that ask for a part of each datagram's envelope, each with the control message that carries it.
pub const ENVELOPE_PARTS: [(Name, u32); 6] = [
    ((SOL_IP, net::IP_PKTINFO), net::IP_PKTINFO),
    ((SOL_IP, net::IP_RECVTTL), net::IP_TTL),
    ((SOL_IP, net::IP_RECVTOS), net::IP_TOS),
    ((SOL_IPV6, net::IPV6_RECVPKTINFO), net::IPV6_PKTINFO),
    ((SOL_IPV6, net::IPV6_RECVHOPLIMIT), net::IPV6_HOPLIMIT),
    ((SOL_IPV6, net::IPV6_RECVTCLASS), net::IPV6_TCLASS),
];

/// Which values an option takes.
#[derive(Clone, Copy)]
enum Rule {
    /// Any, as on or off.
    Flag,
    /// Those in a range.
    Within(i32, i32),
    /// Those from this one to 255, or -1 for the initial value.
    Byte(i32),
    /// Any, of which the low byte counts.
    LowByte,
    /// Those in a range, or 0 for the initial value.
    Optional(i32, i32),
    /// Any, with a negative one standing for this.
    Floor(i32),
}

/// The initial value and the rule of each option that is kept.
fn describe(name: Name) -> Option<(i32, Rule)> {
    Some(match name {
        _ if ENVELOPE_PARTS.iter().any(|part| part.0 == name) => (0, Rule::Flag),
        (SOL_IP, net::IP_TOS) => (0, Rule::LowByte),
        (SOL_IP, net::IP_TTL) => (64, Rule::Byte(1)),
        (SOL_IP, net::IP_MULTICAST_TTL) | (SOL_IPV6, net::IPV6_MULTICAST_HOPS) => (1, Rule::Byte(0)),
        (SOL_IP, net::IP_MULTICAST_LOOP) | (SOL_IPV6, net::IPV6_MULTICAST_LOOP) => (1, Rule::Flag),
        (SOL_IP, net::IP_MTU_DISCOVER) | (SOL_IPV6, net::IPV6_MTU_DISCOVER) => (1, Rule::Within(0, 5)),
        (SOL_IP, net::IP_RECVERR | net::IP_BIND_ADDRESS_NO_PORT | net::IP_FREEBIND) => (0, Rule::Flag),
        (SOL_IPV6, net::IPV6_V6ONLY | net::IPV6_RECVERR | net::IPV6_DONTFRAG) => (0, Rule::Flag),
        (SOL_IPV6, net::IPV6_TCLASS) => (0, Rule::Byte(0)),
        (SOL_IPV6, net::IPV6_UNICAST_HOPS) => (64, Rule::Byte(0)),
        (SOL_TCP, net::TCP_NODELAY | net::TCP_CORK) => (0, Rule::Flag),
        (SOL_TCP, net::TCP_QUICKACK) => (1, Rule::Flag),
        (SOL_TCP, net::TCP_KEEPIDLE) => (7200, Rule::Within(1, 32767)),
        (SOL_TCP, net::TCP_KEEPINTVL) => (75, Rule::Within(1, 32767)),
        (SOL_TCP, net::TCP_KEEPCNT) => (9, Rule::Within(1, 127)),
        (SOL_TCP, net::TCP_SYNCNT) => (6, Rule::Within(1, 127)),
        (SOL_TCP, net::TCP_MAXSEG) => (536, Rule::Optional(88, 32767)),
        (SOL_TCP, net::TCP_LINGER2) => (60, Rule::Floor(-1)),
        (SOL_TCP, net::TCP_DEFER_ACCEPT | net::TCP_WINDOW_CLAMP | net::TCP_NOTSENT_LOWAT) => (0, Rule::Floor(0)),
        (SOL_TCP, net::TCP_USER_TIMEOUT | net::TCP_FASTOPEN) => (0, Rule::Within(0, i32::MAX)),
        _ => return None,
    })
}

/// The options that a program has set on one socket.
#[derive(Clone, Default)]
pub struct Settings(Vec<(Name, i32)>);

impl Settings {
    /// An option's value, if it is kept.
    pub fn get(&self, name: Name) -> Option<i32> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| entry.1).or_else(|| Some(describe(name)?.0))
    }

    /// Whether an option is on.
    pub fn flag(&self, name: Name) -> bool {
        self.0.contains(&(name, 1))
    }

    /// The value that a program's `bytes` give an option.
    pub fn check(name: Name, bytes: &[u8]) -> Result<i32> {
        let (initial, rule) = describe(name).ok_or(Errno::ENOPROTOOPT)?;
        let value = match (name.0, bytes) {
            (SOL_IP, &[byte] | &[byte, _] | &[byte, _, _]) => byte.into(),
            _ => parse(bytes)?,
        };
        match (rule, value) {
            (Rule::Flag, _) => Ok((value != 0).into()),
            (Rule::LowByte, _) => Ok(value & 0xff),
            (Rule::Floor(floor), _) => Ok(value.max(floor)),
            (Rule::Byte(_), -1) | (Rule::Optional(..), 0) => Ok(initial),
            (Rule::Byte(least), _) => require((least..=255).contains(&value), Errno::EINVAL).map(|()| value),
            (Rule::Within(least, most) | Rule::Optional(least, most), _) => {
                require((least..=most).contains(&value), Errno::EINVAL).map(|()| value)
            }
        }
    }

    /// Keeps a checked value.
    pub fn set(&mut self, name: Name, value: i32) {
        self.0.retain(|entry| entry.0 != name);
        self.0.push((name, value));
    }

    /// What a new host socket must be told.
    pub fn adjustments(&self) -> impl Iterator<Item = Adjustment> {
        self.0.iter().filter_map(|&(name, value)| adjustment(name, value))
    }
}

/// What a host socket must be told when an option changes, if anything.
pub fn adjustment(name: Name, value: i32) -> Option<Adjustment> {
    match SocketOption::find(name.0, name.1) {
        // Each outlet has its own, to suit what it is bound to.
        Some(SocketOption::V6Only) => None,
        Some(SocketOption::SegmentSize) if Some(value) == describe(name).map(|(initial, _)| initial) => {
            Some(Adjustment::Set(SocketOption::SegmentSize, 0))
        }
        Some(option) => Some(Adjustment::Set(option, value)),
        None => ENVELOPE_PARTS.iter().any(|part| part.0 == name).then_some(Adjustment::Envelopes(Family::V6)),
    }
}

/// The same, for an option that the socket layer keeps.
pub fn general_adjustment(options: &Options, name: u32) -> Option<Adjustment> {
    match name {
        // Any longer linger would have the host's `close` wait.
        net::SO_LINGER => Some(Adjustment::ResetOnClose(options.linger() == Some(Duration::ZERO))),
        _ => Some(Adjustment::Set(SocketOption::find(SOL_SOCKET, name)?, parse(&options.get(name)?).ok()?)),
    }
}
