//! The files that C libraries and runtimes try on their own account, and do well without.

use std::path::Path;

use cloister_boot::journal::{Denial, Purpose};

use super::path;

/// Each stands for everything below it too.
const PLACES: [&str; 21] = [
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/selinux",
    "/etc/suid-debug",
    "/run/host/userdb",
    "/run/nscd",
    "/run/systemd",
    "/run/userdb",
    "/selinux",
    "/usr/lib/locale",
    "/usr/lib/userdb",
    "/usr/share/locale",
    "/usr/share/locale-langpack",
    "/usr/share/zoneinfo/UTC",
    "/var/cache/nscd",
    "/var/run/nscd",
];

/// Folders of caches and optional modules, wherever they are.
const FOLDERS: [&str; 3] = ["__pycache__", "gconv", "glibc-hwcaps"];

/// The usual names of the folders that the dynamic linker searches.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "x86_64-linux-gnu"];

/// Whether a failure at `file` is no news.
pub(super) fn is_probe(file: &Path) -> bool {
    PLACES.iter().any(|place| file.starts_with(place))
        || file.iter().any(|name| FOLDERS.iter().any(|folder| name == *folder))
}

/// Whether `denial` is the dynamic linker's: it examines each folder in which it does not find a library.
pub(super) fn is_the_linkers(denial: &Denial, all: &[Denial]) -> bool {
    fn read(denial: &Denial) -> Option<&Path> {
        if let Denial::File(Purpose::Read, file) = denial { Some(path(file)) } else { None }
    }
    read(denial).is_some_and(|folder| {
        LIBRARY_FOLDERS.iter().any(|name| folder.ends_with(name))
            && all.iter().filter_map(read).any(|file| file.parent() == Some(folder))
    })
}
