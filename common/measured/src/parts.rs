//! Hashes what the host may not choose. Every field is named here, so that a new one must be judged.

use alloc::vec::Vec;
use core::fmt;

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
}

impl Part {
    pub(crate) const ALL: [Self; 7] =
        [Self::Command, Self::Environment, Self::User, Self::Files, Self::Volumes, Self::Network, Self::Rules];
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
            Self::Rules => "the limits, the code policy or the tracing",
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
        tree,
        volumes,
        layer,
        limits,
        code,
        record,
        trace,
        is_private,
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
    if environment.iter().chain(arguments).any(|string| string.contains(&0)) || !tree.is_sorted_by(is_before) {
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
    let connect: Vec<_> = connect.iter().filter(|grant| !leeway.ports.contains(&grant.port)).collect();
    Ok([
        digest(&(path, arguments, folder, umask, ignored_signals))?,
        digest(&environment)?,
        digest(&((!leeway.user).then_some((uid, gid, groups)), (!leeway.hostname).then_some(hostname)))?,
        digest(&tree.iter().filter_map(|entry| Some((&entry.path, shape(entry, leeway)?))).collect::<Vec<_>>())?,
        digest(&(volumes.iter().map(terms_of).collect::<Vec<_>>(), layer))?,
        digest(&(everything, listen, connect))?,
        digest(&(limits, code, record, trace, is_private))?,
    ])
}

fn digest(value: &impl Serialize) -> Result<Hash, Refusal> {
    postcard::to_allocvec(value).map(|bytes| Sha256::digest(bytes).into()).map_err(|_| Refusal::Malformed)
}

/// Out of order, an entry that the host places could be covered by one that it should cover.
fn is_before(earlier: &Entry, later: &Entry) -> bool {
    let is_slash = |byte: &u8| *byte == b'/';
    earlier.path.split(is_slash).lt(later.path.split(is_slash))
}

/// What is measured of an entry.
#[derive(Serialize)]
enum Shape<'a> {
    Host { writable: bool },
    Trusted(&'a Node),
    Answers,
    Fixed(&'a Content),
}

/// Nothing is measured of a library's entries, or of a folder that they make needless.
fn shape<'a>(entry: &'a Entry, leeway: &Leeway) -> Option<Shape<'a>> {
    Some(match &entry.content {
        Content::Host { folder: _, file: _, writable } => Shape::Host { writable: *writable },
        Content::Trusted { signed, .. } if (1..=leeway.libraries.len()).contains(signed) => return None,
        Content::Trusted { signed: _, node } => Shape::Trusted(node),
        Content::Folder if leeway.libraries.iter().any(|library| library.holds(&entry.path)) => return None,
        Content::Text(_) if leeway.hosts.as_ref() == Some(&entry.path) => Shape::Answers,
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

fn terms_of(volume: &Volume) -> impl Serialize {
    let Volume { writable, key, file: _, name: _, expected_root: _, final_root: _ } = volume;
    let KeySource::Pipe(_) = key;
    *writable
}
