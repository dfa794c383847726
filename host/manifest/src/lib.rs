//! The manifest: what an application runs, sees and may do.
//!
//! [`Manifest::read`] checks a file and makes its paths absolute. [`Manifest::canonical`] then asks the host, once,
//! where its links lead and who its user is. That form is what gets signed, and [`Tree::of`] needs nothing more to say
//! what the program sees. So a signed run and an unsigned one build the same tree, and the first trusts no link.

#![forbid(unsafe_code)]

mod canonical;
mod error;
mod fields;
mod keys;
mod model;
mod network;
mod read;
mod schema;
pub mod text;
mod tree;
mod user;
mod values;
pub mod walk;

pub use canonical::{PRIVATE, check_mount};
pub use error::{Error, Position};
pub use model::{
    AttestedTls, Code, Enclave, Environment, Files, KeyServer, Layer, Library, Limits, Manifest, Network, Seal,
    StopSignal, VERSION, Volume,
};
pub use network::{Destination, Host, Listen, parse_listen};
pub use read::MAX_SIZE;
pub use schema::json_schema;
pub use tree::{Access, Node, Tree};
pub use user::{UnknownName, User, read_table};
pub use values::{Mount, Root, ServerIdentity, Signer, parse_hostname, parse_memory, parse_tls_name};
