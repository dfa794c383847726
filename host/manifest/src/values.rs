//! Values that have a form of their own. Each is checked as it is read, so that an error has its position.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cloister_enclave_abi::{DEFAULT_SIZE, SMALLEST_SIZE};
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

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct VariableName(String);

impl FromText for VariableName {
    fn from_text(name: &str) -> Result<Self, &'static str> {
        let is_valid = !name.is_empty() && !name.contains('=');
        is_valid.then(|| Self(name.into())).ok_or("a variable's name is not empty and has no =; values go in `set`")
    }
}

/// Of an application or a secret.
struct Name(String);

impl FromText for Name {
    fn from_text(name: &str) -> Result<Self, &'static str> {
        cloister_release::check_name(name).map(|()| Self(name.into()))
    }
}

struct TlsName(String);

impl FromText for TlsName {
    fn from_text(name: &str) -> Result<Self, &'static str> {
        parse_tls_name(name).map(Self)
    }
}

/// Parses inside the deserializer. With serde's `try_from`, an error in a list would get the whole list's position.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Parsed<T>(T);

impl<'de, T: FromText> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text<T>(PhantomData<T>);
        impl<T: FromText> Visitor<'_> for Text<T> {
            type Value = T;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("text in quotes")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
                T::from_text(text).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text(PhantomData)).map(Self)
    }
}

pub(crate) fn one<'de, D: Deserializer<'de>, T: FromText>(from: D) -> Result<T, D::Error> {
    Parsed::deserialize(from).map(|value| value.0)
}

pub(crate) fn some<'de, D: Deserializer<'de>, T: FromText>(from: D) -> Result<Option<T>, D::Error> {
    one(from).map(Some)
}

pub(crate) fn list<'de, D: Deserializer<'de>, T: FromText>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Vec::<Parsed<T>>::deserialize(from)?.into_iter().map(|value| value.0).collect())
}

pub(crate) fn links<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<PathBuf, PathBuf>, D::Error> {
    let links = BTreeMap::<Parsed<PathBuf>, Parsed<PathBuf>>::deserialize(from)?;
    Ok(links.into_iter().map(|(path, target)| (path.0, target.0)).collect())
}

/// A bare name could mean a file beside the manifest or one on `PATH`, so it is refused.
pub(crate) fn program<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    let program: PathBuf = one(from)?;
    if !program.as_os_str().as_bytes().contains(&b'/') {
        let name = program.display();
        return Err(Error::custom(format!("PATH is not searched; write a path, such as /usr/bin/{name} or ./{name}")));
    }
    Ok(Some(program))
}

pub(crate) fn hostname<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    parse_hostname(&String::deserialize(from)?).map(Some).map_err(Error::custom)
}

pub(crate) fn variables<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variables = BTreeMap::<Parsed<VariableName>, String>::deserialize(from)?;
    Ok(variables.into_iter().map(|(Parsed(name), value)| (name.0, value)).collect())
}

pub(crate) fn variable_names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(list(from)?.into_iter().map(|VariableName(name)| name).collect())
}

pub(crate) fn name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    one(from).map(|Name(name)| name)
}

pub(crate) fn some_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    name(from).map(Some)
}

pub(crate) fn names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(list(from)?.into_iter().map(|Name(name)| name).collect())
}

pub(crate) fn tls_names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(list(from)?.into_iter().map(|TlsName(name)| name).collect())
}

pub(crate) fn secret_variables<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variables = BTreeMap::<Parsed<VariableName>, Parsed<Name>>::deserialize(from)?;
    Ok(variables.into_iter().map(|(Parsed(variable), Parsed(name))| (variable.0, name.0)).collect())
}

pub(crate) mod memory {
    use super::*;

    pub fn serialize<S: Serializer>(size: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        let text = size.map(|size| match size.trailing_zeros() {
            30.. => format!("{}G", size >> 30),
            20.. => format!("{}M", size >> 20),
            _ => size.to_string(),
        });
        text.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
        parse_memory(&String::deserialize(from)?).map(Some).map_err(Error::custom)
    }
}

pub(crate) fn enclave_size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let sizes = SMALLEST_SIZE as u64..=DEFAULT_SIZE as u64;
    let size = memory::deserialize(from)?.filter(|size| size.is_power_of_two() && sizes.contains(size));
    size.map(Some).ok_or_else(|| Error::custom("an enclave's size is a power of two from 256M to 64T, such as \"64G\""))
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
