//! Hashes what the host may not choose. Every field is named here, so that a new one must be judged.

use alloc::vec::Vec;
use core::fmt;

use cloister_boot::attestation::Attestation;
use cloister_boot::network::{Grants, Network};
use cloister_boot::volume::{KeySource, Volume};
use cloister_boot::{Boot, Content, Entry, Machine, Program};
use cloister_signed::{Hash, Node};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{Leeway, Refusal};

/// One part of what is measured. Each has its own hash, so that a refusal can name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Display` describes them")]
pub enum Part {
    Command,
    Environment,
    User,
    Files,
    Volumes,
    Network,
    Rules,
    Attestation,
}

impl Part {
    pub(crate) const ALL: [Self; 8] = [
        Self::Command,
        Self::Environment,
        Self::User,
        Self::Files,
        Self::Volumes,
        Self::Network,
        Self::Rules,
        Self::Attestation,
    ];
}

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Command => "the program, the arguments or the folder",
            Self::Environment => "the variables",
            Self::User => "the user or the host name",
            Self::Files => "the file tree",
            Self::Volumes => "the volumes",
            Self::Network => "the network grants",
            Self::Rules => "the limits, the code policy, the tracing or the debugging",
            Self::Attestation => "the key server, the secrets or the certificate",
        })
    }
}

/// The hash of each of [`Part::ALL`].
pub fn hash(boot: &Boot, leeway: &Leeway) -> Result<[Hash; Part::ALL.len()], Refusal> {
    // Handles can only lead to the host, and what else is passed over it could as well change by a false reply.
    let Boot {
        program: Program { path, arguments, environment, folder, uid, gid, groups, umask, ignored_signals, limits: _ },
        machine: Machine { hostname, processors: _, memory: _, handles: _, cpuinfo: _, meminfo: _ },
        network: Network { grants: Grants { everything, listen, connect }, interfaces: _ },
        attestation: Attestation { key_server, tls_names, courier: _ },
        tree,
        volumes,
        layer,
        limits,
        code,
        record,
        trace,
        debug,
        safeguards,
        signed: _,
        stdio: _,
        terminal: _,
        control: _,
        log: _,
        journal: _,
        aliases: _,
        broker: _,
        patching: _,
    } = boot;
    // To the program, what follows a NUL could pass for a variable or an argument of its own.
    if environment.iter().chain(arguments).any(|string| string.contains(&0)) || !is_in_order(tree) {
        return Err(Refusal::Malformed);
    }

    let arguments: Vec<_> = arguments.iter().take(leeway.arguments_before.unwrap_or(usize::MAX)).collect();
    let is_passed = |assignment: &[u8]| {
        leeway
            .variables
            .iter()
            .any(|name| assignment.strip_prefix(&name[..]).is_some_and(|rest| rest.starts_with(b"=")))
    };
    let environment: Vec<_> = environment.iter().filter(|assignment| !is_passed(assignment)).collect();
    let tree: Vec<_> = tree.iter().filter_map(|entry| Some((&entry.path, shape(entry, boot, leeway)?))).collect();
    let volumes: Vec<_> = volumes
        .iter()
        .enumerate()
        .map(|(index, it)| terms(it, leeway.roots.contains(&index), safeguards.is_private))
        .collect();
    let connect: Vec<_> = connect.iter().filter(|grant| !leeway.ports.contains(&grant.port)).collect();
    Ok([
        digest(&(path, arguments, folder, umask, ignored_signals))?,
        digest(&environment)?,
        digest(&((!leeway.user).then_some((uid, gid, groups)), (!leeway.hostname).then_some(hostname)))?,
        digest(&tree)?,
        digest(&(volumes, layer))?,
        digest(&(everything, listen, connect))?,
        // The host of a debug enclave can do all that the socket allows, and every report says so.
        digest(&(limits, code, record, trace, safeguards, safeguards.is_private && debug.is_some()))?,
        digest(&(key_server, tls_names))?,
    ])
}

fn digest(value: &impl Serialize) -> Result<Hash, Refusal> {
    postcard::to_allocvec(value).map(|bytes| Sha256::digest(bytes).into()).map_err(|_| Refusal::Malformed)
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.strip_prefix(b"/")
        .filter(|rest| !rest.is_empty())
        .into_iter()
        .flat_map(|rest| rest.split(|&byte| byte == b'/'))
}

/// Whether each place has one spelling, and comes after those above it. Otherwise an entry that is not measured could be
/// covered by one that it should cover, or the reverse.
fn is_in_order(tree: &[Entry]) -> bool {
    let is_plain = |path: &[u8]| path.starts_with(b"/") && names(path).all(|name| !matches!(name, b"" | b"." | b".."));
    tree.iter().all(|entry| is_plain(&entry.path))
        && tree.is_sorted_by(|one, next| names(&one.path).lt(names(&next.path)))
}

/// Whether the nearest entry above `path` is an unchecked folder of the host's.
fn is_the_hosts(path: &[u8], tree: &[Entry]) -> bool {
    let find = |depth| tree.binary_search_by(|entry| names(&entry.path).cmp(names(path).take(depth))).ok();
    let above = (0..names(path).count()).rev().find_map(find);
    above.is_some_and(|index| matches!(tree[index].content, Content::Host { .. }))
}

/// What is measured of an entry.
#[derive(Serialize)]
enum Shape<'a> {
    Host { writable: bool },
    Trusted(&'a Node),
    Answers,
    Fixed(&'a Content),
}

/// Nothing is measured of a library's entries, of a working folder that they may make needless, or of the empty file with
/// which the launcher covers a key or a volume in a host folder.
fn shape<'a>(entry: &'a Entry, boot: &Boot, leeway: &Leeway) -> Option<Shape<'a>> {
    let is_in_library = || leeway.libraries.iter().any(|library| library.holds(&entry.path));
    Some(match &entry.content {
        Content::Host { folder: _, file: _, writable } => Shape::Host { writable: *writable },
        Content::Trusted { signed, .. } if (1..=leeway.libraries.len()).contains(signed) => return None,
        Content::Trusted { signed: _, node } => Shape::Trusted(node),
        Content::Folder if entry.path == boot.program.folder && is_in_library() => return None,
        Content::Text(_) if leeway.hosts.as_ref() == Some(&entry.path) => Shape::Answers,
        Content::Text(text) if text.is_empty() && is_the_hosts(&entry.path, &boot.tree) => return None,
        content @ (Content::Volume { .. }
        | Content::Memory
        | Content::Devices
        | Content::Processes
        | Content::System
        | Content::Text(_)
        | Content::Folder
        | Content::Link(_)) => Shape::Fixed(content),
    })
}

/// What is measured of a volume. A host that could supply a key in place of a sealed or released one could read what is written,
/// as it can anyway unless the application is private.
fn terms(volume: &Volume, is_root_free: bool, is_private: bool) -> impl Serialize {
    let Volume { writable, key, expected_root, file: _, name: _, final_root: _ } = volume;
    let (sealing, secret) = match key {
        KeySource::Pipe(_) => (None, None),
        KeySource::Sealed { holder, import, file: _ } => (Some((holder, is_private && import.is_some())), None),
        KeySource::Released(name) => (None, Some(name)),
    };
    (writable, sealing, secret, expected_root.filter(|_| !is_root_free))
}
