//! Releases secrets to enclaves that meet a policy, and keeps their volumes' roots.
//!
//! A [`Server`] speaks HTTPS, and hands each request to a [`Service`]. That keeps nothing in memory but counts, so any number
//! of replicas can share one database. An answer is sent only once what it acknowledges has been committed.

#![forbid(unsafe_code)]

mod admin;
mod client;
mod enclaves;
mod home;
mod http;
mod metrics;
mod records;
mod service;
mod store;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

pub use client::Administrator;
pub use home::Home;
pub use http::{Limits, Server};
use serde_json::{Value, json};
pub use service::{Service, Settings};

/// A failure, worded for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Writes one JSON object to standard error.
pub fn log(event: &str, details: &Value) {
    let _ = io::stderr().write_all(format!("{}\n", entry(event, details)).as_bytes());
}

/// `details` with the time and the `event`.
fn entry(event: &str, details: &Value) -> Value {
    let mut entry = details.clone();
    (entry["time"], entry["event"]) = (json!(jiff::Timestamp::now().to_string()), json!(event));
    entry
}

fn random() -> Result<[u8; 32], Error> {
    let mut bytes = [0; _];
    getrandom::fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|error| Error(format!("the host gave no random bytes ({error})")))
}
