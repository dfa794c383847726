//! The values of `listen` and `connect`, and of the flags of those names.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

pub use cloister_boot::network::Listen;
use cloister_boot::network::Subnet;
use serde::{Serialize, Serializer};

use crate::values::FromText;

/// What the program may connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The peers.
    pub host: Host,
    /// Their port.
    pub port: u16,
}

/// The peers of a [`Destination`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// A name, which has not been looked up.
    Name(String),
    /// One address, or a range.
    Addresses(Subnet),
}

/// Reads `[ADDR:]PORT`.
pub fn parse_listen(text: &str) -> Result<Listen, &'static str> {
    let (host, port) = split(text)?;
    let address = host.map(|host| host.parse().map_err(|_| "ADDR must be an IP address; leave it out for loopback"));
    Ok(Listen { address: address.transpose()?, port })
}

impl Destination {
    /// Reads `HOST:PORT`, where HOST is a name, an address or `ADDRESS/PREFIX`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (host, port) = split(text)?;
        let host = host.ok_or("HOST is missing; write HOST:PORT, such as example.org:443")?;
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let host = match (host.split_once('/'), host.parse::<IpAddr>()) {
            (Some((address, prefix)), _) => Host::Addresses(subnet(address, prefix).ok_or(BAD_RANGE)?),
            (None, Ok(address)) if address.is_unspecified() => {
                return Err("for any address, write 0.0.0.0/0 or [::/0]");
            }
            (None, Ok(address)) => Host::Addresses(Subnet::single(address)),
            (None, Err(_)) if !host.is_empty() && host.chars().all(is_in_name) => Host::Name(host.into()),
            (None, Err(_)) => return Err("HOST must be a name in ASCII, an IP address or a range such as 10.0.0.0/8"),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port;
        match self.host {
            Host::Name(ref name) => write!(out, "{name}:{port}"),
            Host::Addresses(one) if one == Subnet::single(one.address) && !one.address.is_unspecified() => {
                SocketAddr::new(one.address, port).fmt(out)
            }
            Host::Addresses(Subnet { address: IpAddr::V4(address), prefix }) => {
                write!(out, "{address}/{prefix}:{port}")
            }
            Host::Addresses(Subnet { address, prefix }) => write!(out, "[{address}/{prefix}]:{port}"),
        }
    }
}

impl Serialize for Destination {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromText for Destination {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        Self::parse(text)
    }
}

impl FromText for Listen {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        parse_listen(text)
    }
}

pub(crate) fn write_listen<S: Serializer>(list: &[Listen], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(list.iter().map(|&Listen { address, port }| match address {
        Some(address) => SocketAddr::new(address, port).to_string(),
        None => port.to_string(),
    }))
}

const BAD_RANGE: &str = "a range is an address and the length of its prefix, such as 10.0.0.0/8 or [fd00::/8]";

fn subnet(address: &str, prefix: &str) -> Option<Subnet> {
    let (address, prefix) = (address.parse::<IpAddr>().ok()?, prefix.parse().ok()?);
    (address == address.to_canonical() && prefix <= Subnet::single(address).prefix)
        .then_some(Subnet { address, prefix })
}

/// What comes before the last colon, without its brackets, and the port after it.
fn split(text: &str) -> Result<(Option<&str>, u16), &'static str> {
    let (host, port) = text.rsplit_once(':').map_or((None, text), |(host, port)| (Some(host), port));
    let port = port.parse().ok().filter(|&port| port != 0).ok_or("it must end with a PORT from 1 to 65535")?;
    match host.map(|host| (host, host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')))) {
        Some((_, Some(inner))) => Ok((Some(inner), port)),
        Some((host, None)) if host.contains(':') => Err("an IPv6 address goes in brackets, such as [::1]:8080"),
        _ => Ok((host, port)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listen_address_is_optional() {
        assert_eq!(parse_listen("80"), Ok(Listen { address: None, port: 80 }));
        assert_eq!(parse_listen("[::]:80"), Ok(Listen { address: "::".parse().ok(), port: 80 }));
        for text in ["", "0", "65536", "http", ":80", "::1:80", "localhost:80", "10.0.0.0/8:80"] {
            assert!(parse_listen(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_destination_is_a_name_an_address_or_a_range() {
        let range = |address: &str, prefix| Host::Addresses(Subnet { address: address.parse().unwrap(), prefix });
        for (text, host) in [
            ("db-1.example.org:5", Host::Name("db-1.example.org".into())),
            ("192.0.2.1:5", range("192.0.2.1", 32)),
            ("[::ffff:192.0.2.1]:5", range("192.0.2.1", 32)),
            ("10.0.0.0/8:5", range("10.0.0.0", 8)),
            ("[fd00::/8]:5", range("fd00::", 8)),
        ] {
            assert_eq!(Destination::parse(text), Ok(Destination { host, port: 5 }));
        }
        for text in ["5", ":5", "name", "a b:5", "a\nb:5", "10.0.0.0/33:5", "name/8:5", "0.0.0.0:5", "http://a:5"] {
            assert!(Destination::parse(text).is_err(), "{text}");
        }
    }
}
