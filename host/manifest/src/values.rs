//! Values that have a form of their own.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Linux's `PATH_MAX`, which counts the final NUL.
const MAX_PATH: usize = 4096;
const FINGERPRINT_PREFIX: &str = "sha256:";

/// A host folder or file, and where the program sees it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mount {
    /// The folder or file.
    pub host: PathBuf,
    /// The absolute path at which the program sees it, if that is not the host's.
    pub guest: Option<PathBuf>,
}

impl Mount {
    /// Reads `HOST[:GUEST]`. GUEST starts at the last `:/`, so any other colon is part of a name.
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let text = text.as_bytes();
        let (host, guest) = match text.windows(2).rposition(|pair| pair == b":/") {
            Some(colon) => (&text[..colon], Some(&text[colon + 1..])),
            None => (text, None),
        };
        if host.is_empty() {
            return Err("HOST is empty; name a folder or a file");
        }
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        Ok(Self { host: path(host), guest: guest.map(path) })
    }

    fn checked(self) -> Result<Self, &'static str> {
        if self.guest.as_ref().is_some_and(|guest| guest.is_relative()) {
            return Err("the guest path must start with /");
        }
        Ok(Self { host: check_path(self.host)?, guest: self.guest.map(check_path).transpose()? })
    }
}

/// The long form of a [`Mount`], for a path that holds `:/`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MountTable {
    /// The host's folder or file.
    host: PathBuf,
    /// Where the program sees it.
    guest: Option<PathBuf>,
}

impl Serialize for Mount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut short = self.host.clone().into_os_string();
        short.extend(self.guest.iter().flat_map(|guest| [":".as_ref(), guest.as_os_str()]));
        match Self::parse(&short) {
            Ok(read_back) if read_back == *self => PathBuf::from(short).serialize(serializer),
            _ => MountTable { host: self.host.clone(), guest: self.guest.clone() }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Mount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EitherForm;
        impl<'de> Visitor<'de> for EitherForm {
            type Value = Mount;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("HOST[:GUEST]")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Mount, E> {
                Mount::parse(text.as_ref()).and_then(Mount::checked).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Mount, A::Error> {
                let MountTable { host, guest } = MountTable::deserialize(MapAccessDeserializer::new(map))?;
                Mount { host, guest }.checked().map_err(Error::custom)
            }
        }
        deserializer.deserialize_any(EitherForm)
    }
}

impl JsonSchema for Mount {
    fn schema_name() -> Cow<'static, str> {
        "Mount".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut table = MountTable::json_schema(generator);
        table.remove("description");
        json_schema!({ "anyOf": [{ "type": "string", "description": "HOST[:GUEST]" }, table] })
    }
}

/// A publisher's public key.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Signer {
    /// The file that holds it.
    File(PathBuf),
    /// Its SHA-256 fingerprint.
    Fingerprint([u8; 32]),
}

impl TryFrom<String> for Signer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let Some(digits) = text.strip_prefix(FINGERPRINT_PREFIX) else {
            return check_path(text.into()).map(Self::File);
        };
        hex::FromHex::from_hex(digits).map(Self::Fingerprint).map_err(|_| "a fingerprint has 64 hexadecimal digits")
    }
}

impl Serialize for Signer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::File(path) => path.serialize(serializer),
            Self::Fingerprint(bytes) => format!("{FINGERPRINT_PREFIX}{}", hex::encode(bytes)).serialize(serializer),
        }
    }
}

/// Names one state of one volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root(pub [u8; 32]);

impl Root {
    /// Reads the digits, or the whole line that `cloister volume` prints.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let line = text.trim_start_matches('\u{feff}').trim();
        let digits = line.strip_prefix("root ").unwrap_or(line);
        hex::FromHex::from_hex(digits).map(Self).or(Err("a root is 64 hexadecimal digits"))
    }
}

impl FromText for Root {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        Self::parse(text)
    }
}

impl Serialize for Root {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        hex::encode(self.0).serialize(serializer)
    }
}

/// A key server's public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerIdentity(pub [u8; 32]);

impl fmt::Display for ServerIdentity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "x25519:{}", hex::encode(self.0))
    }
}

impl FromText for ServerIdentity {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        let key = text.strip_prefix("x25519:").and_then(|digits| hex::FromHex::from_hex(digits).ok());
        key.map(Self).ok_or("an identity is x25519: and 64 hexadecimal digits, as `cloister keyserver init` prints it")
    }
}

impl Serialize for ServerIdentity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads a name for a certificate.
pub fn parse_tls_name(name: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_dns_name = name.len() <= 253 && name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label);
    let is_valid = is_dns_name || name.parse::<std::net::IpAddr>().is_ok();
    is_valid.then(|| name.into()).ok_or("give a DNS name in ASCII, or an address, with no port")
}

/// Reads the name of a machine.
pub fn parse_hostname(name: &str) -> Result<String, &'static str> {
    (1..=64).contains(&name.len()).then(|| name.into()).ok_or("a host name has from 1 to 64 bytes")
}

/// Reads a limit on memory, in bytes.
pub fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|&size| size >= 1 << 20).ok_or("give a size of at least 1M, such as 512M or 4G")
}

fn check_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    match path.as_os_str().len() {
        0 => Err("the path is empty"),
        MAX_PATH.. => Err("the path is longer than Linux's limit of 4095 bytes"),
        _ if path.starts_with("~") => Err("~ is not expanded here; write the whole path"),
        _ => Ok(path),
    }
}

/// A value that is written as text.
pub(crate) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, &'static str>;
}

impl FromText for PathBuf {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        check_path(text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &[u8]) -> Result<Mount, &'static str> {
        Mount::parse(OsStr::from_bytes(text))
    }

    #[test]
    fn guest_starts_at_the_last_colon_before_a_slash() {
        for (text, host, guest) in [
            ("data", "data", None),
            ("../my données:/srv/a b", "../my données", Some("/srv/a b")),
            ("log-12:30", "log-12:30", None),
            ("odd:/name:/in", "odd:/name", Some("/in")),
            (".:/", ".", Some("/")),
        ] {
            let mount = parse(text.as_bytes()).unwrap();
            assert_eq!((mount.host, mount.guest), (host.into(), guest.map(PathBuf::from)), "{text}");
        }
    }

    #[test]
    fn paths_need_not_be_utf8() {
        assert_eq!(parse(b"caf\xe9:/x").unwrap().host.as_os_str().as_bytes(), b"caf\xe9");
    }

    #[test]
    fn an_empty_host_is_refused() {
        assert!(parse(b"").is_err());
        assert!(parse(b":/guest").is_err());
    }
}
