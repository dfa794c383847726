//! From text to a [`Manifest`], and back.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cloister_release::MAX_SECRETS;
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

use crate::error::Fault;
use crate::text::{printable, printable_toml};
use crate::{Error, Manifest, Position, Signer, VERSION, keys};

/// The most bytes that a manifest may have.
pub const MAX_SIZE: usize = 4 << 20;
/// The most characters of a message. It may quote a key of any length.
const MAX_MESSAGE: usize = 400;

impl Manifest {
    /// Reads the manifest in the file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|source| Error::Unreadable { path: path.into(), source })?;
        Self::read_from(file, path)
    }

    /// Reads the manifest in `file`, which was opened at `path`.
    pub fn read_from(file: impl Read, path: &Path) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable { path: path.into(), source };
        let mut bytes = Vec::new();
        file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::decode(&bytes, path, &folder_of(path).map_err(unreadable)?)
    }

    /// Reads a manifest whose relative paths start at the absolute `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Error> {
        Self::decode(text.as_bytes(), "manifest".as_ref(), folder)
    }

    /// The manifest as text, without the keys that have their default values.
    pub fn to_toml(&self) -> Result<String, Error> {
        Ok(printable_toml(toml::to_string_pretty(self)?))
    }

    fn decode(bytes: &[u8], file: &Path, folder: &Path) -> Result<Self, Error> {
        let invalid = |before: &str, message: &str| Error::Invalid {
            file: file.into(),
            position: Position::after(before),
            message: printable(String::from_iter(message.chars().take(MAX_MESSAGE))),
        };
        if bytes.len() > MAX_SIZE {
            let limit = MAX_SIZE >> 20;
            return Err(invalid(
                "",
                &format!("a manifest may have {limit} MiB at most; list folders, not their files"),
            ));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let text = str::from_utf8(bytes).map_err(|error| {
            invalid(
                &String::from_utf8_lossy(&bytes[..error.valid_up_to()]),
                "this is not UTF-8; save the file as UTF-8",
            )
        })?;
        // TOML lets a string of several lines keep its carriage returns.
        let text = text.replace("\r\n", "\n");
        let mut manifest = from_toml(&text)
            .map_err(|fault| invalid(&text[..text.floor_char_boundary(fault.offset)], &fault.message))?;
        manifest.start_paths_at(folder);
        Ok(manifest)
    }

    fn start_paths_at(&mut self, folder: &Path) {
        let absolute = |path: &Path| folder.join(path).components().collect::<PathBuf>();
        if self.program.is_some() {
            self.workdir.get_or_insert_default();
        }
        self.volume_files_mut().for_each(|file| *file = absolute(file));
        let files = &mut self.files;
        files.links = files.links.iter().map(|(path, target)| (absolute(path), target.clone())).collect();
        let mounts = files.trusted.iter_mut().chain(&mut files.read_only).chain(&mut files.writable);
        let mut paths: Vec<_> = mounts.map(|mount| &mut mount.host).chain(&mut files.memory).collect();
        paths.extend(self.program.iter_mut().chain(&mut self.workdir).chain(&mut self.code.programs));
        paths.extend(self.volumes.iter_mut().map(|volume| &mut volume.folder));
        for library in &mut self.libraries {
            paths.extend([&mut library.signed, &mut library.folder]);
            if let Signer::File(key) = &mut library.signer {
                paths.push(key);
            }
        }
        paths.into_iter().for_each(|path| *path = absolute(path));
    }
}

/// The folder that holds the file at `path`, with no link in it. For a pipe or a descriptor that is the current one.
fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let folder = std::path::absolute(path)?.parent().unwrap_or(path).canonicalize()?;
    if folder == Path::new("/dev") || folder.starts_with("/proc") { std::env::current_dir() } else { Ok(folder) }
}

fn from_toml(text: &str) -> Result<Manifest, Fault> {
    let table = DeTable::parse(text).map_err(|error| {
        let Fault { offset, message } = error.into();
        let message = match text.get(offset..).and_then(|rest| rest.chars().next()) {
            // A no-break space or a curly quote looks right on the screen.
            Some(letter) if !letter.is_ascii() => {
                format!("U+{:04X} cannot stand here; use plain spaces and straight quotes", u32::from(letter))
            }
            _ => message,
        };
        Fault::new(offset, format!("this is not TOML: {message}"))
    })?;
    // A newer version may have any keys, so it must be named first.
    check_version(table.get_ref())?;
    keys::check(table.get_ref())?;
    let manifest = Manifest::deserialize(Deserializer::from(table.clone()))?;
    if manifest.program.is_none() {
        check_library(table.get_ref())?;
    }
    if let Some(groups) = table.get_ref().get("groups").filter(|_| manifest.user.is_none()) {
        return Err(Fault::new(groups.span().start, "`groups` needs `user`; add that, or remove it"));
    }
    check_volumes(table.get_ref(), &manifest)?;
    check_secrets(table.get_ref(), &manifest)?;
    Ok(manifest)
}

/// A root that the first run would change is a mistake.
fn check_volumes(table: &DeTable<'_>, manifest: &Manifest) -> Result<(), Fault> {
    let written = table.get("volume").and_then(|list| list.get_ref().as_array()).into_iter().flatten();
    let mut writable = written.zip(&manifest.volumes).filter(|(_, volume)| !volume.read_only);
    writable.find_map(|(written, _)| written.get_ref().get("root")).map_or(Ok(()), |root| {
        let message = "`root` needs `read-only = true`; for a volume that changes, use --expect-root";
        Err(Fault::new(root.span().start, message))
    })
}

/// A volume's key has one source, and its root one name on the key server.
fn check_secrets(table: &DeTable<'_>, manifest: &Manifest) -> Result<(), Fault> {
    let volumes = table.get("volume").and_then(|list| list.get_ref().as_array()).into_iter().flatten();
    let mut seen = BTreeSet::new();
    for volume in volumes.chain(table.get("layer")) {
        let Some(secret) = volume.get_ref().get("secret") else { continue };
        let message = if manifest.key_server.is_none() {
            "`secret` needs [key-server]; add that, with its `identity` and `application`"
        } else if volume.get_ref().get("seal").is_some() {
            "a key is either sealed or the key server's; remove `seal` or `secret`"
        } else if !seen.insert(secret.get_ref().as_str()) {
            "another volume has this `secret`; give each its own, since the server keeps one root for each"
        } else {
            continue;
        };
        return Err(Fault::new(secret.span().start, message));
    }
    match table.get("key-server").zip(manifest.key_server.as_ref()) {
        Some((written, server)) if seen.len() + server.files.len() + server.variables.len() > MAX_SECRETS => {
            Err(Fault::new(written.span().start, format!("an application may have {MAX_SECRETS} secrets at most")))
        }
        _ => Ok(()),
    }
}

fn check_version(table: &DeTable<'_>) -> Result<(), Fault> {
    let Some(value) = table.get("version") else { return Ok(()) };
    match value.get_ref().as_integer().and_then(|number| u128::from_str_radix(number.as_str(), number.radix()).ok()) {
        Some(version) if version > VERSION.into() => Err(Fault::new(
            value.span().start,
            format!("this manifest has version {version}, and this Cloister reads up to {VERSION}; upgrade Cloister"),
        )),
        _ => Ok(()),
    }
}

/// Checks a manifest that has no program. A key that would do nothing in it is refused.
fn check_library(table: &DeTable<'_>) -> Result<(), Fault> {
    if !table.contains_key("name") {
        return Err(Fault::new(0, "`program` is missing; add the path of the program to run, or a library's `name`"));
    }
    let files = table.get("files").and_then(|files| files.get_ref().as_table());
    let mut keys = table.keys().chain(files.into_iter().flat_map(DeTable::keys));
    let allowed = ["version", "name", "security-version", "files", "trusted", "links"];
    keys.find(|key| !allowed.contains(&key.get_ref().as_ref())).map_or(Ok(()), |key| {
        let message = format!("a library cannot have `{}`; remove it, or add `program`", key.get_ref());
        Err(Fault::new(key.span().start, message))
    })
}
