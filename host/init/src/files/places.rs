//! What is known of the host's folders and files from their paths.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cloister_launcher::{self as launcher, Footprint};
use cloister_manifest::Access;

/// Folders whose own folders hold many unrelated things, as /usr/lib and /home/me do.
const SHARED: [&str; 4] = ["/home", "/usr", "/usr/local", "/var"];
/// Where a program keeps the rest of itself, in a folder of its name.
const PROGRAM_DATA: [&str; 6] =
    ["/usr/lib", "/usr/libexec", "/usr/local/lib", "/usr/local/libexec", "/usr/local/share", "/usr/share"];
/// Folders of packages, wherever they are.
const COLLECTIONS: [&str; 3] = ["dist-packages", "node_modules", "site-packages"];
/// Where the dynamic linker looks without its cache.
const LIBRARY_FOLDERS: [&str; 6] =
    ["/lib", "/lib/x86_64-linux-gnu", "/lib64", "/usr/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64"];
const LINKER_CACHE: &str = "/etc/ld.so.cache";

pub(super) struct Places<'a> {
    /// The current folder and the manifest's. They tend to hold keys, signed files and history.
    project: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// The host's side of the writable grants.
    writable: Vec<&'a Path>,
    /// The folders that the run could read in full.
    shown: &'a BTreeMap<PathBuf, PathBuf>,
    programs: &'a BTreeSet<PathBuf>,
    needs_linker_cache: bool,
}

impl<'a> Places<'a> {
    pub fn new(footprint: &'a Footprint, base: &Path) -> Self {
        let writable = footprint.grants.values().filter(|(_, access)| *access == launcher::Access::Write);
        Self {
            project: std::env::current_dir().into_iter().chain([base.into()]).collect(),
            home: std::env::home_dir().and_then(|home| home.canonicalize().ok()),
            writable: writable.map(|(host, _)| &**host).collect(),
            shown: &footprint.shown,
            programs: &footprint.programs,
            needs_linker_cache: needs_linker_cache(footprint),
        }
    }

    /// Whether the program does as well without the cache at `guest`, which would soon be out of date.
    pub fn is_needless(&self, guest: &Path) -> bool {
        guest.iter().any(|name| name == "__pycache__") || (guest == Path::new(LINKER_CACHE) && !self.needs_linker_cache)
    }

    /// Whether `folder` is the current one or the manifest's, or is above them.
    pub fn holds_project(&self, folder: &Path) -> bool {
        self.project.iter().any(|project| project.starts_with(folder))
    }

    /// Whether `folder` must never be trusted whole.
    pub fn is_too_wide(&self, folder: &Path) -> bool {
        let is_any = |path: &Path, list: &[&str]| list.iter().any(|other| path == Path::new(other));
        let is_of_home = |home: &PathBuf| {
            let shared = ["", ".cache", ".config", ".local", ".local/bin", ".local/lib", ".local/share"];
            shared.iter().any(|name| home.join(name).starts_with(folder))
        };
        let is_shared = is_any(folder, &["/", "/etc", "/opt", "/srv", "/mnt", "/media", "/root", "/tmp", "/run"])
            || is_any(folder, &LIBRARY_FOLDERS)
            || is_any(folder, &SHARED)
            || folder.parent().is_some_and(|parent| is_any(parent, &SHARED));
        folder.is_dir()
            && (is_shared || is_collection(folder) || self.holds_project(folder) || self.home.iter().any(is_of_home))
    }

    /// Whether `folder` is named after a program that ran or after its folder, as /usr/share/postgresql is.
    pub fn is_a_programs_own(&self, folder: &Path) -> bool {
        let is_its_own = |name: &Path| {
            let is_inside =
                |program: &Path| PROGRAM_DATA.iter().any(|data| program.starts_with(Path::new(data).join(name)));
            self.programs.iter().any(|program| program.ends_with(name) || is_inside(program))
        };
        PROGRAM_DATA
            .iter()
            .filter_map(|data| folder.strip_prefix(data).ok())
            .any(|name| name.iter().count() == 1 && is_its_own(name))
    }

    /// Whether the run could see all of the folder `host` at `guest`. Nothing else may be added for it.
    pub fn may_show(&self, guest: &Path, host: &Path) -> bool {
        let mount = guest.ancestors().find_map(|above| self.shown.get_key_value(above));
        mount.is_some_and(|(top, source)| guest.strip_prefix(top).is_ok_and(|rest| source.join(rest) == host))
    }

    /// The writable grant that holds `host`.
    pub fn writable_above(&self, host: &Path) -> Option<&'a Path> {
        self.writable.iter().copied().find(|folder| host.starts_with(folder))
    }

    /// How to list a file that the program may only read.
    pub fn access(&self, host: &Path) -> Access {
        if launcher::is_of_the_machine(host) { Access::ReadOnly } else { Access::Trusted }
    }
}

pub(super) fn is_collection(folder: &Path) -> bool {
    COLLECTIONS.iter().any(|name| folder.ends_with(name))
}

/// Whether the linker's cache names a library that was used, in a folder that the linker does not know.
fn needs_linker_cache(footprint: &Footprint) -> bool {
    let cache = footprint.files.get(Path::new(LINKER_CACHE)).and_then(|cache| std::fs::read(&cache.host).ok());
    let cache = cache.unwrap_or_default();
    let paths = cache.split(|&byte| byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
    let is_unusual = |library: &&Path| {
        library.is_absolute() && LIBRARY_FOLDERS.iter().all(|folder| library.parent() != Some(folder.as_ref()))
    };
    paths.filter(is_unusual).any(|library| library.canonicalize().is_ok_and(|file| footprint.files.contains_key(&file)))
}
