//! The details of a datagram's IP header, and their form as Linux's control messages.

use core::net::{IpAddr, Ipv4Addr};

use cloister_abi::Errno;
use cloister_abi::linux::net;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Family;

/// What a datagram's IP header says, besides who the peer is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// The address at our end, and the index of its interface or 0.
    pub local: Option<(IpAddr, u32)>,
    /// The time to live, or hop limit.
    pub hops: Option<u8>,
    /// The type of service, or traffic class.
    pub class: Option<u8>,
}

/// `struct in_pktinfo`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct V4Info {
    interface: u32,
    local: [u8; 4],
    destination: [u8; 4],
}

/// `struct in6_pktinfo`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct V6Info {
    local: [u8; 16],
    interface: u32,
}

impl Envelope {
    /// Takes in one control message. Those of other levels than IP's are passed over.
    pub fn read_control(&mut self, level: u32, kind: u32, data: &[u8]) -> Result<(), Errno> {
        let number = || i32::read_from_bytes(data).map_err(|_| Errno::EINVAL);
        let byte = |number: i32| u8::try_from(number).map(Some).map_err(|_| Errno::EINVAL);
        let byte_or_default = |number| if number == -1 { Ok(None) } else { byte(number) };
        match (level, kind, data) {
            (net::SOL_IP, net::IP_PKTINFO, _) => {
                let info = V4Info::read_from_bytes(data).map_err(|_| Errno::EINVAL)?;
                self.local = Some((info.local.into(), info.interface));
            }
            (net::SOL_IPV6, net::IPV6_PKTINFO, _) => {
                let (info, _) = V6Info::read_from_prefix(data).map_err(|_| Errno::EINVAL)?;
                self.local = Some((IpAddr::from(info.local).to_canonical(), info.interface));
            }
            (net::SOL_IP, net::IP_TOS, &[class]) => self.class = Some(class),
            (net::SOL_IP, net::IP_TOS, _) => self.class = byte(number()?)?,
            (net::SOL_IP, net::IP_TTL, _) => self.hops = byte(number()?)?,
            (net::SOL_IPV6, net::IPV6_TCLASS, _) => self.class = byte_or_default(number()?)?,
            (net::SOL_IPV6, net::IPV6_HOPLIMIT, _) => self.hops = byte_or_default(number()?)?,
            (net::SOL_IP | net::SOL_IPV6, ..) => return Err(Errno::EINVAL),
            _ => {}
        }
        Ok(())
    }

    /// Shows `add` the level, kind and data of each control message that says this in `family`'s terms.
    pub fn to_controls(self, family: Family, mut add: impl FnMut(u32, u32, &[u8])) {
        let (level, hops, class) = match family {
            Family::V4 => (net::SOL_IP, net::IP_TTL, net::IP_TOS),
            Family::V6 => (net::SOL_IPV6, net::IPV6_HOPLIMIT, net::IPV6_TCLASS),
        };
        match (family, self.local) {
            (_, None) => {}
            (Family::V4, Some((local, interface))) => {
                let local = if let IpAddr::V4(local) = local { local } else { Ipv4Addr::UNSPECIFIED }.octets();
                add(level, net::IP_PKTINFO, V4Info { interface, local, destination: local }.as_bytes());
            }
            (Family::V6, Some((local, interface))) => {
                let local = match local {
                    IpAddr::V4(local) => local.to_ipv6_mapped(),
                    IpAddr::V6(local) => local,
                };
                add(level, net::IPV6_PKTINFO, V6Info { local: local.octets(), interface }.as_bytes());
            }
        }
        if let Some(value) = self.hops {
            add(level, hops, i32::from(value).as_bytes());
        }
        match (family, self.class) {
            (_, None) => {}
            (Family::V4, Some(value)) => add(level, class, &[value]),
            (Family::V6, Some(value)) => add(level, class, i32::from(value).as_bytes()),
        }
    }
}
