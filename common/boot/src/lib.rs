//! What the launcher and the kernel tell each other.
//!
//! A signed file carries its own kernel for SGX, so a change to [`Boot`] needs a new version of the enclave's interface.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod attestation;
pub mod broker;
pub mod debug;
pub mod enclave;
pub mod frame;
pub mod journal;
pub mod network;
pub mod volume;

use alloc::vec::Vec;

use cloister_hostcall::Handle;
use serde::{Deserialize, Serialize};

/// The exit status for a failure of Cloister's own.
pub const STATUS_FAILED: u8 = 125;
/// The exit status for a program that exists but cannot start.
pub const STATUS_CANNOT_START: u8 = 126;
/// The exit status for a program that was not found.
pub const STATUS_NOT_FOUND: u8 = 127;

/// The descriptor from which an image reads its encoded [`Boot`], from offset 0 to the end of the file.
pub const BOOT_HANDLE: Handle = Handle(3);

/// Bytes that Linux treats as a string: a path, an argument or a variable. They hold no NUL.
pub type Bytes = Vec<u8>;

/// Everything that the kernel needs to start an application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Boot {
    /// The first process.
    pub program: Program,
    /// The file tree, parents before children. The root is an empty file system in memory, read-only once it is
    /// built, and the kernel makes the folders that lead to each entry.
    pub tree: Vec<Entry>,
    /// The signed files that its trusted entries come from.
    pub signed: Vec<Signed>,
    /// The encrypted volumes. Each is in the tree once, or is the layer.
    pub volumes: Vec<volume::Volume>,
    /// Which of them makes the read-only parts of the tree writable, and keeps the changes.
    pub layer: Option<usize>,
    /// The host's standard input, output and error, where they are open.
    pub stdio: [Option<Handle>; 3],
    /// The launcher's controlling terminal, if it has one.
    pub terminal: Option<Handle>,
    /// A stream socket. The launcher sends [`Notice`]s on it, and the kernel sends [`Report`]s.
    pub control: Handle,
    /// Where Cloister's own words go.
    pub log: Handle,
    /// An empty file, for the kernel's [`journal`].
    pub journal: Handle,
    /// Whether the journal should hold what the application uses.
    pub record: bool,
    /// What the program is told about the machine.
    pub machine: Machine,
    /// What the application as a whole may use.
    pub limits: Limits,
    /// How the owners of the host's files are shown.
    pub aliases: Aliases,
    /// What it may do on the host's network.
    pub network: network::Network,
    /// How the host calls reach the broker.
    pub broker: broker::Link,
    /// What it may execute, if a manifest says.
    pub code: Option<Code>,
    /// Whether to log every system call.
    pub trace: bool,
    /// When to patch system call sites.
    pub patching: Patching,
    /// How it proves itself to others, and gets its secrets.
    pub attestation: attestation::Attestation,
    /// In a debug run, a listening socket on which [orders](debug) arrive.
    pub debug: Option<Handle>,
    /// What the kernel must enforce.
    pub safeguards: Safeguards,
}

/// Promises that a kernel must keep, or else not start.
///
/// They are the bits of one byte, and every kernel refuses a bit that it does not know. So a new one needs no new version of
/// the enclave's interface: an older image runs as it did without it, and never with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub struct Safeguards {
    /// Whether the host is kept out: it is told of no denials, and can send only the signals that an operator would.
    pub is_private: bool,
    /// Whether every process must be a domain.
    pub domains_only: bool,
}

impl From<Safeguards> for u8 {
    fn from(Safeguards { is_private, domains_only }: Safeguards) -> Self {
        Self::from(is_private) | Self::from(domains_only) << 1
    }
}

impl TryFrom<u8> for Safeguards {
    type Error = &'static str;

    fn try_from(bits: u8) -> Result<Self, Self::Error> {
        let known = Self { is_private: bits & 1 != 0, domains_only: bits & 2 != 0 };
        if u8::from(known) == bits { Ok(known) } else { Err("an unknown safeguard") }
    }
}

/// What a manifest lets an application execute. Its paths are absolute, and hold no link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Code {
    /// Whether anything but the unchanged pages of trusted files may be executed.
    pub generate: bool,
    /// The files that `execve` may start, and folders of them.
    pub programs: Vec<Bytes>,
    /// The host entries of the tree that count as trusted, because the manifest that trusts them is not signed yet.
    pub unsigned: Vec<Bytes>,
}

/// When a file's system call sites are patched. Until then they trap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Patching {
    /// Not at all.
    Never,
    /// Once its traps have cost as much as patching would.
    #[default]
    WhenHot,
    /// As it is mapped.
    AtOnce,
    /// The same, and each WRPKRU becomes an invalid instruction, as it is on a processor with no protection keys.
    WithoutWrpkru,
}

/// The first process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The file to run, as a path in the application's tree. With a layer, a name with no slash is looked for on `PATH`.
    pub path: Bytes,
    /// The arguments, from `argv[0]` on.
    pub arguments: Vec<Bytes>,
    /// The variables, each as `NAME=VALUE`.
    pub environment: Vec<Bytes>,
    /// The working folder, as an absolute path in the application's tree.
    pub folder: Bytes,
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
    /// The file mode mask.
    pub umask: u32,
    /// The soft and hard value of each resource limit, in Linux's order.
    pub limits: [(u64, u64); 16],
    /// The signals that start out ignored: bit 0 is signal 1.
    pub ignored_signals: u64,
}

/// One thing in the application's file tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// An absolute path with no `.`, `..` or link in it.
    pub path: Bytes,
    /// What is there.
    pub content: Content,
}

/// What an [`Entry`] holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    /// A host folder or file.
    Host {
        /// An open folder: the granted one, or the one that holds the granted file.
        folder: Handle,
        /// The granted file's name in `folder`, or `None` to grant `folder` itself.
        file: Option<Bytes>,
        /// Whether the program may change it.
        writable: bool,
    },
    /// A folder, file or link as it was signed. The host is asked only for contents, by their path in the tree.
    Trusted {
        /// Which of [`Boot::signed`] describes it.
        signed: usize,
        /// What that file's statement says about it.
        node: cloister_signed::Node,
    },
    /// The top folder of an encrypted volume.
    Volume {
        /// Which of [`Boot::volumes`] it is.
        index: usize,
    },
    /// A new, writable file system in memory, with mode 1777.
    Memory,
    /// The devices, for `/dev`.
    Devices,
    /// The process file system, for `/proc`.
    Processes,
    /// The description of the machine, for `/sys`.
    System,
    /// A read-only file that holds these bytes.
    Text(Vec<u8>),
    /// An empty folder.
    Folder,
    /// A symbolic link with this target.
    Link(Bytes),
}

/// A signed file whose statement has been checked. The kernel checks whatever it reads of the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signed {
    /// The file, open for reading.
    pub file: Handle,
    /// What the user calls it.
    pub name: Bytes,
    /// Where its heap starts.
    pub heap_start: u64,
    /// For a library in an enclave, which checks them again: all that comes before the heap.
    pub front: Bytes,
}

/// Facts about the machine that programs ask for. None is relied on for safety.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The name that `uname` gives.
    pub hostname: Bytes,
    /// How many processors the application can use.
    pub processors: u32,
    /// How much memory it can use, in bytes.
    pub memory: u64,
    /// How many handles the host lets it hold.
    pub handles: u64,
    /// The host's /proc/cpuinfo, if it has one.
    pub cpuinfo: Option<Handle>,
    /// The host's /proc/meminfo, if it has one.
    pub meminfo: Option<Handle>,
}

/// The limits that the user set.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// The bytes of private writable mappings, shared memory and files in memory.
    pub memory: Option<u64>,
    /// The threads of all processes.
    pub threads: Option<u32>,
}

/// When an ordinary user runs a program as someone else, the two change places as owners of the host's files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Aliases {
    /// The two users.
    pub user: Alias,
    /// Their groups.
    pub group: Alias,
}

/// Two ids that stand for each other.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Alias(pub u32, pub u32);

impl Alias {
    /// What `id` is on the other side.
    pub fn swap(self, id: u32) -> u32 {
        match self {
            Self(one, other) | Self(other, one) if id == one => other,
            _ => id,
        }
    }
}

/// A message from the launcher, sent as one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Someone sent the launcher this signal. It is for the first process.
    Signal(u8),
    /// The terminal raised this signal, or the launcher was continued. It is for the foreground process group.
    TerminalSignal(u8),
}

impl Notice {
    const FROM_TERMINAL: u8 = 0x80;

    /// The byte to send.
    pub fn encode(self) -> u8 {
        match self {
            Self::Signal(signal) => signal,
            Self::TerminalSignal(signal) => signal | Self::FROM_TERMINAL,
        }
    }

    /// The meaning of a received byte. The signal's number may be out of range.
    pub fn decode(byte: u8) -> Self {
        if byte & Self::FROM_TERMINAL == 0 {
            Self::Signal(byte)
        } else {
            Self::TerminalSignal(byte ^ Self::FROM_TERMINAL)
        }
    }
}

/// A message from the kernel, sent as one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Report {
    /// The first process stopped, so the launcher should stop too and give the user's shell its terminal back.
    Stopped = 1,
}

impl Boot {
    /// The bytes that the launcher hands over.
    pub fn encode(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_allocvec(self)
    }

    /// The reverse of [`Boot::encode`].
    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        postcard::from_bytes(bytes)
    }
}
