//! The files that C libraries and runtimes try on their own account, and do well without.

use std::path::Path;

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

/// The dynamic linker examines each folder in which it does not find a library.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "x86_64-linux-gnu"];

/// Whether a failure at `path` is no news.
pub(super) fn is_probe(path: &Path) -> bool {
    PLACES.iter().any(|place| path.starts_with(place))
        || path.iter().any(|name| FOLDERS.iter().any(|folder| name == *folder))
        || LIBRARY_FOLDERS.iter().any(|name| path.ends_with(name))
}
