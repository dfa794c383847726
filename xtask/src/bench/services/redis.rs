//! Redis, under redis-benchmark.

use std::time::Duration;

use anyhow::Result;

use super::{Service, rate_after};
use crate::bench::child::{LIMIT, output_within};
use crate::command;

pub const REDIS: Service = Service {
    packages: &[("redis-server", "/usr/bin/redis-server")],
    prepare: |_, port| Ok(server(port)),
    answers: |port| {
        let ask = |line| output_within(&mut command(&format!("redis-cli -p {port} {line}")), Duration::from_secs(5));
        ask("set word cloister").and_then(|_| ask("get word")).is_ok_and(|reply| reply == "cloister\n")
    },
    warm: |port| request(port, &["SET"], 2000, LIMIT).map(drop),
    load: |port| request(port, &["SET", "GET"], 20_000, LIMIT),
};

/// The command of a server that takes no snapshots. Its last word is empty.
pub fn server(port: u16) -> String {
    format!("/usr/bin/redis-server --bind 127.0.0.1 --port {port} --loglevel warning --save ")
}

/// Makes `count` requests of each kind on 50 connections, and returns how many were served in a second. The client stops
/// at the first error.
pub fn request(port: u16, kinds: &[&str], count: u32, limit: Duration) -> Result<f64> {
    let client = format!("redis-benchmark -p {port} -c 50 -t {} -n {count} --csv", kinds.join(","));
    let report = output_within(&mut command(&client), limit)?;
    let seconds = kinds.iter().map(|kind| rate_after(&format!("\"{kind}\",\""), &report).map(f64::recip));
    Ok(kinds.len() as f64 / seconds.sum::<Result<f64>>()?)
}
