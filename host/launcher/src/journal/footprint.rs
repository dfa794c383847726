//! What a recorded run used of the host.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use cloister_boot::journal::{Journal, Manner, Use};

use super::path;
use crate::Access;
use crate::view::{Node, View};

/// One run, in the program's own paths. It holds no host file that the run could not see, whatever the kernel claims.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The first program's absolute path, which may hold links.
    pub program: PathBuf,
    /// The folder that it started in.
    pub workdir: PathBuf,
    /// The variables that it started with.
    pub environment: BTreeMap<OsString, OsString>,
    /// The user's grants, used or not, each with its path on the host.
    pub grants: BTreeMap<PathBuf, (PathBuf, Access)>,
    /// Every read-only host folder and file in the tree, granted or shown by default, with its path on the host.
    pub shown: BTreeMap<PathBuf, PathBuf>,
    /// The folders in memory.
    pub memory: BTreeSet<PathBuf>,
    /// The folders that are volumes.
    pub volumes: BTreeSet<PathBuf>,
    /// The read-only files and folders that were used.
    pub files: BTreeMap<PathBuf, UsedFile>,
    /// The read-only links that were used, and their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The files that were started as programs, wherever they were.
    pub programs: BTreeSet<PathBuf>,
    /// The files that were mapped as code, wherever they were.
    pub code: BTreeSet<PathBuf>,
    /// Whether it executed memory that it wrote.
    pub generated_code: bool,
    /// Where it could be reached from the host. Port 0 is one that the host chose.
    pub listeners: BTreeSet<SocketAddr>,
    /// What it reached through the host.
    pub peers: BTreeSet<SocketAddr>,
    /// Whether it used more than the kernel could record.
    pub is_incomplete: bool,
}

/// A regular file or a folder.
#[derive(Clone, Debug)]
pub struct UsedFile {
    /// Where it is on the host.
    pub host: PathBuf,
    /// Whether it is a folder.
    pub is_folder: bool,
    /// Whether it is a folder whose names were read.
    pub was_listed: bool,
}

impl Footprint {
    /// Adds the grants in `view`, and the uses in `journal` that it bears out.
    pub(crate) fn fill(&mut self, view: &View, journal: &Journal) {
        for (guest, node) in view.nodes() {
            if matches!(node, Node::Shown | Node::Libraries(_) | Node::Granted(_, Access::Read)) {
                self.shown.extend(view.host_path(guest).map(|host| (guest.into(), host)));
            }
            if let Node::Granted(host, access) = node {
                self.grants.insert(guest.into(), (host.clone(), *access));
            } else if *node == Node::Memory {
                self.memory.insert(guest.into());
            } else if matches!(node, Node::Volume(_)) {
                self.volumes.insert(guest.into());
            }
        }
        self.is_incomplete = journal.overflowed;
        for used in &journal.uses {
            match used {
                Use::File(manner, file) => self.add(view, path(file), *manner),
                Use::Connect(peer) => drop(self.peers.insert(*peer)),
                Use::Listen(local) => drop(self.listeners.insert(*local)),
                Use::GeneratedCode => self.generated_code = true,
            }
        }
    }

    /// Adds the file at `guest`, which holds no link before its last name.
    pub(crate) fn add(&mut self, view: &View, guest: &Path, manner: Manner) {
        let Some((folder, name)) = guest.parent().zip(guest.file_name()) else { return };
        if !view.is_direct(folder) {
            return;
        }
        let guest = folder.join(name);
        match manner {
            Manner::Started => drop(self.programs.insert(guest.clone())),
            Manner::Mapped => drop(self.code.insert(guest.clone())),
            Manner::Found | Manner::Opened | Manner::Listed => {}
        }
        let host = match view.holder(&guest) {
            Some(Node::Granted(_, Access::Write)) => return,
            // The launcher's own /etc/hosts starts from the host's.
            Some(Node::Text(_)) if !self.grants.contains_key(Path::new("/")) => Some(guest.clone()),
            _ => view.host_path(&guest),
        };
        if let Some(target) = view.shown_link(&guest) {
            self.links.insert(guest, target);
        } else if let Some(host) = host.filter(|host| host.is_file() || host.is_dir()) {
            let file = UsedFile { is_folder: host.is_dir(), host, was_listed: false };
            self.files.entry(guest).or_insert(file).was_listed |= manner == Manner::Listed;
        }
    }
}
