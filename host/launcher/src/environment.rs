//! The variables that the program starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Variables by name.
pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// The value of one `--env`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its name.
    pub name: OsString,
    /// `None` asks for the host's value.
    pub value: Option<OsString>,
}

impl Variable {
    /// Reads `NAME[=VALUE]`.
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
        let name = parts.next().filter(|name| !name.is_empty()).ok_or("NAME is empty")?;
        Ok(Self { name, value: parts.next() })
    }
}

/// The host's harmless variables, and then the user's in order.
pub(crate) fn build(host: &Environment, variables: &[Variable]) -> Environment {
    let harmless = host.iter().filter(|(name, _)| is_harmless(name));
    add(harmless.map(|(name, value)| (name.clone(), value.clone())).collect(), host, variables)
}

/// An image's variables, and then the user's in order. The host's locale would name files that the image lacks.
pub(crate) fn in_image(host: &Environment, image: &[Variable], variables: &[Variable]) -> Environment {
    let defaults = ["HOME", "PATH", "TERM"].map(|name| Variable { name: name.into(), value: None });
    add(Environment::new(), host, &[&defaults, image, variables].concat())
}

/// A manifest's variables, and then the user's in order.
pub(crate) fn from_manifest(
    listed: &cloister_manifest::Environment,
    host: &Environment,
    variables: &[Variable],
) -> Environment {
    let set = listed.set.iter().map(|(name, value)| (name.into(), value.into()));
    let passed = listed.pass.iter().filter_map(|name| Some((name.into(), host.get(OsStr::new(name))?.clone())));
    add(set.chain(passed).collect(), host, variables)
}

/// Each as `NAME=VALUE`.
pub(crate) fn assignments(environment: &Environment) -> Vec<Vec<u8>> {
    environment.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect()
}

fn add(mut guest: Environment, host: &Environment, variables: &[Variable]) -> Environment {
    for Variable { name, value } in variables {
        match value.as_ref().or_else(|| host.get(name)) {
            Some(value) => guest.insert(name.clone(), value.clone()),
            None => guest.remove(name),
        };
    }
    guest
}

fn is_harmless(name: &OsStr) -> bool {
    // The locale's categories are listed, because `LC_*` is a popular way to carry other things through ssh.
    const NAMES: [&str; 13] = [
        "HOME",
        "LANG",
        "LANGUAGE",
        "LC_ALL",
        "LC_COLLATE",
        "LC_CTYPE",
        "LC_MESSAGES",
        "LC_MONETARY",
        "LC_NUMERIC",
        "LC_TIME",
        "PATH",
        "TERM",
        "TZ",
    ];
    NAMES.iter().any(|harmless| name == *harmless)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(pairs: &[(&str, &str)]) -> Environment {
        pairs.iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn only_harmless_and_named_variables_pass() {
        let host = environment(&[("PATH", "/bin"), ("TZ", "UTC"), ("TOKEN", "secret"), ("WANTED", "yes")]);
        let flags = ["WANTED", "ABSENT", "TZ=", "A=1", "A=b=c"].map(|text| Variable::parse(text.as_ref()).unwrap());
        let expected = environment(&[("A", "b=c"), ("PATH", "/bin"), ("TZ", ""), ("WANTED", "yes")]);
        assert_eq!(build(&host, &flags), expected);
    }

    #[test]
    fn an_empty_name_is_refused() {
        assert!(Variable::parse("=1".as_ref()).is_err());
    }
}
