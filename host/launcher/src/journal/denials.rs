//! Picks the denials that a grant would have prevented.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cloister_boot::journal::{Denial, Purpose};
use cloister_domain_abi::{DYNAMIC_LOADER, LIBRARY_FOLDER};
use cloister_manifest::PRIVATE;

use super::advice::{Need, Remedy};
use super::path;
use super::probes::{is_probe, is_the_linkers};
use crate::Access;
use crate::view::{Node, View};

/// More lines than this would bury the program's own message.
const MAX_LINES: usize = 8;
/// The most folders that one line names.
const MAX_FOLDERS: usize = 4;

/// Compares the kernel's denials with the host.
pub(crate) struct Explainer<'a> {
    pub view: &'a View,
    /// The program's `PATH`.
    pub search_path: &'a OsStr,
    /// The launcher's current folder, if the program started in an empty one of that name.
    pub hidden_folder: Option<&'a Path>,
    /// Where the toolchain keeps the libraries that domains load.
    pub libraries: Option<&'a Path>,
}

impl Explainer<'_> {
    /// A line for each of the latest few denials that matter.
    pub fn explain(&self, denials: &[Denial], remedy: Remedy) -> Vec<String> {
        let mut needs = Vec::<Need>::new();
        let own = denials.iter().filter(|denial| !is_the_linkers(denial, denials));
        for need in own.filter_map(|denial| self.need(denial)) {
            if !needs.iter().any(|other| self.covers(other, &need)) {
                needs.retain(|other| !self.covers(&need, other));
                needs.push(need);
            }
        }
        if needs.is_empty() {
            needs.extend(self.partial_listings(denials));
        }
        let earlier = needs.len().saturating_sub(MAX_LINES);
        let count =
            (earlier > 0).then(|| format!("the program was denied {} things, of which the last follow", needs.len()));
        count.into_iter().chain(needs[earlier..].iter().map(|need| need.advice(remedy))).collect()
    }

    /// A program that looks for a file by listing folders never names it. Most such listings do no harm.
    fn partial_listings(&self, denials: &[Denial]) -> Option<Need> {
        let listed = denials.iter().rev().filter_map(|denial| match denial {
            Denial::File(Purpose::List, folder) => Some(path(folder).components().collect::<PathBuf>()),
            _ => None,
        });
        let folders: Vec<_> = listed.filter(|folder| self.hides_names(folder)).take(MAX_FOLDERS).collect();
        (!folders.is_empty()).then_some(Need::Unnamed(folders))
    }

    /// Whether `folder` only leads to what is shown, and the host has more in it.
    fn hides_names(&self, folder: &Path) -> bool {
        let is_private = folder.parent().is_none() || PRIVATE.iter().any(|private| folder == Path::new(private));
        if is_private || is_probe(folder) || !self.view.is_direct(folder) || self.view.host_path(folder).is_some() {
            return false;
        }
        let names = self.view.source(folder).and_then(|host| host.read_dir().ok());
        names.into_iter().flatten().flatten().any(|name| !is_probe(&name.path()) && !self.view.has(&name.path()))
    }

    fn need(&self, denial: &Denial) -> Option<Need> {
        match denial {
            Denial::File(purpose, file) => self.file_need(*purpose, &path(file).components().collect::<PathBuf>()),
            Denial::Connect(peer) => Some(Need::Connect(*peer)),
            Denial::Lookup => Some(Need::Lookup),
            Denial::Listen(local) => Some(Need::Listen(listen_value(*local))),
            Denial::Program(file) => Some(Need::Program(path(file).into())),
            Denial::Code(file) => Some(Need::Code(file.as_deref().map(|file| path(file).into()))),
        }
    }

    fn file_need(&self, purpose: Purpose, file: &Path) -> Option<Need> {
        if is_probe(file) || self.view.is_withheld(file) {
            return None;
        }
        let exists = self.view.find(file).is_some();
        if let Some(name) = file.strip_prefix(LIBRARY_FOLDER).ok().filter(|_| purpose == Purpose::Read && !exists) {
            return match self.libraries.map(|folder| folder.join(name)).filter(|host| host.is_file()) {
                Some(host) => Some(Need::Grant { access: Access::Read, host, guest: file.into() }),
                None => (file == Path::new(DYNAMIC_LOADER)).then_some(Need::Loader),
            };
        }
        let (access, wanted) = match purpose {
            Purpose::List => (Access::Read, self.hidden_folder.filter(|&folder| folder == file)?),
            Purpose::Read if self.view.has(file) || self.is_found_elsewhere(file) => return None,
            Purpose::Read => (Access::Read, file),
            Purpose::Write | Purpose::Create | Purpose::CreateFolder if exists => (Access::Write, file),
            Purpose::Write | Purpose::Remove if !exists => return None,
            Purpose::Write | Purpose::Create | Purpose::CreateFolder | Purpose::Remove => {
                (Access::Write, file.parent()?)
            }
        };
        let end = self.view.find(wanted)?.end;
        let host = self.view.source(&end).filter(|host| host.is_file() || host.is_dir())?;
        let is_writable = || matches!(self.view.holder(&end), Some(Node::Granted(_, Access::Write) | Node::Memory));
        if is_probe(&end) || (access == Access::Write && is_writable() && self.view.has(wanted)) {
            return None;
        }
        if purpose == Purpose::CreateFolder && !exists && self.view.is_too_much(&end) {
            return Some(Need::Memory(file.into()));
        }
        // A grant of the name that the program used brings the links on the way with it.
        let is_direct = host == end && !wanted.iter().any(|name| name == "..");
        let (host, guest) = if is_direct { (wanted.into(), wanted.into()) } else { (host, end) };
        // No flag can name such a path: it would be read as HOST:GUEST.
        let is_ambiguous = guest.as_os_str().as_bytes().windows(2).any(|pair| pair == b":/");
        (!is_ambiguous).then_some(Need::Grant { access, host, guest })
    }

    /// Whether `file` is a folder on `PATH`, or was one step of a search of `PATH` that could succeed.
    fn is_found_elsewhere(&self, file: &Path) -> bool {
        let folders = || std::env::split_paths(self.search_path).filter(|folder| folder.is_absolute());
        let is_shown = |name| folders().any(|folder| self.view.has(&folder.join(name)));
        folders().any(|folder| folder == file)
            || (folders().any(|folder| file.parent() == Some(&folder)) && file.file_name().is_some_and(is_shown))
    }

    /// Whether meeting `wide` makes it needless to mention `narrow`.
    fn covers(&self, wide: &Need, narrow: &Need) -> bool {
        let end = |guest| self.view.find(guest).map(|trail| trail.end);
        match (wide, narrow) {
            (Need::Grant { access, guest, .. }, Need::Grant { access: lesser, guest: inner, .. }) => {
                (*access == Access::Write || *lesser == Access::Read)
                    && end(guest).zip(end(inner)).is_some_and(|(outer, inner)| {
                        // Name the file that was wanted, and not only a whole home folder.
                        inner == outer || (inner.starts_with(&outer) && !self.view.is_too_much(&outer))
                    })
            }
            _ => wide == narrow,
        }
    }
}

fn listen_value(local: SocketAddr) -> String {
    let is_implied = local.ip().is_loopback() || local.ip().is_unspecified();
    if is_implied { local.port().to_string() } else { local.to_string() }
}
