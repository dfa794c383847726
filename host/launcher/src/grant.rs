//! A host folder or file that the user lets the program see.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::Error;

/// What the program may do with a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it and run programs from it.
    Read,
    /// Change it too.
    Write,
}

/// The value of one `--ro` or `--rw`. Its paths have not been looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The folder or file, which may be relative to the current folder.
    pub host: PathBuf,
    /// The absolute path at which the program sees it, if that is not the host's.
    pub guest: Option<PathBuf>,
    /// What the program may do with it.
    pub access: Access,
}

impl Grant {
    /// Reads `HOST[:GUEST]`. GUEST starts at the last `:/`, so any other colon is part of a name.
    pub fn parse(text: &OsStr, access: Access) -> Result<Self, &'static str> {
        let text = text.as_bytes();
        let (host, guest) = match text.windows(2).rposition(|pair| pair == b":/") {
            Some(colon) => (&text[..colon], Some(&text[colon + 1..])),
            None => (text, None),
        };
        if host.is_empty() {
            return Err("HOST is empty; name a folder or a file");
        }
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        Ok(Self { host: path(host), guest: guest.map(path), access })
    }

    /// The error for a grant that cannot be made.
    pub(crate) fn refuse(&self, source: io::Error) -> Error {
        let has_colon = self.host.as_os_str().as_bytes().contains(&b':');
        let flag = match self.access {
            _ if has_colon && source.kind() == io::ErrorKind::NotFound => "that GUEST in HOST:GUEST starts with /",
            Access::Read => "--ro",
            Access::Write => "--rw",
        };
        Error::Grant { path: self.host.clone(), flag, source }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &[u8]) -> Result<Grant, &'static str> {
        Grant::parse(OsStr::from_bytes(text), Access::Read)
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
            let grant = parse(text.as_bytes()).unwrap();
            assert_eq!((grant.host, grant.guest), (host.into(), guest.map(PathBuf::from)), "{text}");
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
