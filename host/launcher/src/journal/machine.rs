//! The files that belong to a machine, and that a manifest therefore should not trust.

use std::path::Path;

/// Each stands for everything below it too.
const PLACES: [&str; 16] = [
    "/dev",
    "/etc/gai.conf",
    "/etc/group",
    "/etc/gshadow",
    "/etc/host.conf",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/machine-id",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/etc/shadow",
    "/proc",
    "/run",
    "/sys",
    "/var/log",
];

/// Whether the host's `path` differs between machines, or changes by itself.
pub fn is_of_the_machine(path: &Path) -> bool {
    PLACES.iter().any(|place| path.starts_with(place))
}
