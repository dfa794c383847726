//! Redis: a fork that writes a snapshot while its parent keeps changing.

use anyhow::{Context, Result, ensure};
use cloister_tests::example::Example;
use cloister_tests::host::eventually;
use cloister_tests::run::Run;
use rustix::process::Signal;

use crate::server::Server;

const KEYS: u64 = 20_000;

fn ask(server: &Server, request: &[&str]) -> Result<String> {
    Ok(server.client("redis-cli").arg("-e").args(request).run()?.success()?.stdout.trim().to_owned())
}

/// The counter that the load raises.
fn counter(server: &Server) -> Result<u64> {
    Ok(ask(server, &["incrby", "counter", "0"])?.parse()?)
}

fn start(example: &Example) -> Result<Server> {
    let server = Server::start(example, &[])?;
    server.await_log("Ready to accept connections")?;
    Ok(server)
}

pub fn saves_under_load(example: &Example) -> Result<()> {
    let server = start(example)?;
    // An automatic save would replace the one under test.
    ask(&server, &["config", "set", "save", ""])?;
    let fill = format!("for n = 1, {KEYS} do redis.call('set', n, redis.sha1hex(n)) end");
    ask(&server, &["eval", &fill, "0"])?;
    let load =
        server.client("redis-benchmark").args(["--csv", "-c", "16", "-n", "10000000", "incr", "counter"]).start()?;
    let passes = |floor| eventually(|| (counter(&server)? > floor).then_some(()).context("the load has stopped"));
    passes(1000)?;

    let before = counter(&server)?;
    ask(&server, &["bgsave"])?;
    let after = counter(&server)?;
    server.await_log("Background saving terminated with success")?;
    passes(counter(&server)? + 1000)?;
    drop(load);
    server.kill()?;

    let server = start(example)?;
    let saved = counter(&server)?;
    ensure!((before..=after).contains(&saved), "the snapshot has {saved}, but the fork came at {before} to {after}");
    let intact = format!(
        "local intact = 0
         for n = 1, {KEYS} do if redis.call('get', n) == redis.sha1hex(n) then intact = intact + 1 end end
         return intact"
    );
    let intact = ask(&server, &["eval", &intact, "0"])?;
    ensure!(intact == KEYS.to_string(), "{intact} keys are intact");
    server.stop(Signal::TERM, &["rror", "ailed", "Unable"])
}
