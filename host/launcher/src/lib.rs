//! Starts an application on the host and stays with it until it ends.
//!
//! [`Plan::new`] turns what the user asked for into a file tree, a program and its variables, and locks its volumes.
//! [`Plan::for_application`] does the same from a manifest.
//! [`Plan::run`] hands these to the kernel image, in a child process, and passes signals on to it.

mod application;
mod broker;
mod confine;
mod courier;
mod environment;
mod error;
mod executable;
mod grant;
mod helper;
mod inherited;
mod install;
mod journal;
mod measurement;
mod model;
mod network;
mod operation;
mod plan;
mod platform;
pub mod probe;
mod request;
mod spawn;
mod statistics;
mod supervise;
mod sys;
mod view;
mod volumes;

pub use application::Application;
pub use cloister_boot::network::Listen;
pub use confine::Confine;
pub use courier::{AttestationRequest, Unattestable};
pub use environment::Variable;
pub use error::Error;
pub use grant::{Access, Grant};
pub use journal::{Ending, Footprint, UsedFile, is_of_the_machine, quoted};
pub use measurement::measured_bytes;
pub use model::ModelRequest;
pub use network::{Destination, NetworkRequest, parse_listen};
pub use operation::{Operation, json_line};
pub use plan::Plan;
pub use platform::{Images, Platform};
pub use request::Request;
pub use volumes::{LAYER, Mismatch, PerVolume, VolumeRequest};
