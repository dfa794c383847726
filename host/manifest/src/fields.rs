//! Readers for the keys of a manifest. Each checks its value as it is read, so that an error has its position.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cloister_enclave_abi::{DEFAULT_SIZE, SMALLEST_SIZE};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::values::{FromText, parse_hostname, parse_memory, parse_tls_name};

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
