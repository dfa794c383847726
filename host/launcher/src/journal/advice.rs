//! The words for a denial, and for the flag or key that would lift it.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cloister_manifest::text::{is_printable, toml_string};

use super::is_of_the_machine;
use crate::Access;

const NO_LOADER: &str = "a domain needs the C library of `cloister cc`, which is not in the cache; build it with \
    `cloister cc -print-file-name=libc.so`, set CLOISTER_CACHE to a cache that has it, or link the program with -static";

/// How the user can allow more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// With flags.
    Flags,
    /// With a manifest's keys.
    Keys,
    /// With a manifest's keys, and then a new signature.
    SignedKeys,
}

/// What the program lacked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// A grant of the host's `host` at `guest`.
    Grant {
        access: Access,
        host: PathBuf,
        guest: PathBuf,
    },
    /// Perhaps a file in one of these folders, which it listed and saw only part of.
    Unnamed(Vec<PathBuf>),
    /// A folder in memory.
    Memory(PathBuf),
    Connect(SocketAddr),
    Lookup,
    /// A value for `--listen`.
    Listen(String),
    Program(PathBuf),
    Code(Option<PathBuf>),
    /// The dynamic loader of domains, which the host lacks too.
    Loader,
}

impl Need {
    /// One line for the user, in which nothing that the program chose can act on a terminal or a shell.
    pub fn advice(&self, remedy: Remedy) -> String {
        let add = |flag: &str, key: &str, value: &OsStr| match remedy {
            Remedy::Flags => format!("add {flag} {}", quoted(value)),
            Remedy::Keys | Remedy::SignedKeys => format!("add {} to {key}", toml_string(&value.to_string_lossy())),
        };
        let (fault, cure) = match self {
            Self::Grant { access, host, guest } => {
                let mut value = OsString::from(host);
                if host != guest {
                    value.extend([":".as_ref(), guest.as_os_str()]);
                }
                let key = if is_of_the_machine(host) { "files.read-only" } else { "files.trusted" };
                match access {
                    Access::Read => (format!("see {}", quoted(guest)), add("--ro", key, &value)),
                    Access::Write => (format!("change {}", quoted(guest)), add("--rw", "files.writable", &value)),
                }
            }
            Self::Unnamed(folders) => {
                let folders = Vec::from_iter(folders.iter().map(quoted)).join(" or ");
                let how = if remedy == Remedy::Flags { "with --ro" } else { "to files.trusted" };
                (format!("see all that is in {folders}, which it listed"), format!("add any file that it lacked {how}"))
            }
            Self::Memory(path) => (format!("make {}", quoted(path)), add("--tmpfs", "files.memory", path.as_ref())),
            Self::Connect(peer) => {
                (format!("reach {peer}"), add("--connect", "network.connect", peer.to_string().as_ref()))
            }
            Self::Lookup if remedy == Remedy::Flags => {
                ("look up names".into(), "add --connect NAME:PORT or --net".into())
            }
            Self::Lookup => ("look up names".into(), "add \"NAME:PORT\" to network.connect".into()),
            Self::Listen(local) => {
                (format!("be reached from the host at {local}"), add("--listen", "network.listen", local.as_ref()))
            }
            // Only a manifest limits programs and code.
            Self::Program(path) => (
                format!("start {}", quoted(path)),
                format!("add {} to code.programs", toml_string(&path.to_string_lossy())),
            ),
            Self::Code(Some(path)) => (
                format!("run the code in {}", quoted(path)),
                "list it in files.trusted, or set code.generate = true".into(),
            ),
            Self::Code(None) => ("run code that it generated".into(), "set code.generate = true".into()),
            Self::Loader => return NO_LOADER.into(),
        };
        let afterwards = if remedy == Remedy::SignedKeys { " and sign the manifest again" } else { "" };
        format!("the program may not {fault}; to allow it, {cure}{afterwards}")
    }
}

/// `text` as one word for a shell, with no control character in it.
pub fn quoted(text: impl AsRef<OsStr>) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "%+,-./:=@_".contains(letter);
    match text.as_ref().to_str().filter(|text| text.chars().all(is_printable)) {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        None => format!("$'{}'", text.as_ref().as_bytes().escape_ascii()),
    }
}
