//! nginx, Apache and lighttpd, under wrk.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::example::Example;
use cloister_tests::host::eventually;
use cloister_tests::run::{Outcome, Run};
use rustix::process::Signal;

use crate::server::{Server, large_text};

/// How the three servers mark trouble in their logs.
const COMPLAINTS: &[&str] = &["warn]", "error]", "crit]", "alert]", "emerg]", "failed", "exit signal"];

fn url(server: &Server, path: &str) -> String {
    format!("http://127.0.0.1:{}/{path}", server.port)
}

fn get(server: &Server, path: &str) -> Result<Outcome> {
    Command::new("/usr/bin/curl").env_clear().args(["-q", "-fsS", &url(server, path)]).run()?.success()
}

fn wrk(server: &Server, path: &str, duration: &str) -> Command {
    let mut command = Command::new("wrk");
    command.args(["--threads", "2", "--connections", "16", "--timeout", "60s", "--duration", duration]);
    command.arg(url(server, path));
    command
}

/// wrk succeeds whatever happens, and prints a line for each kind of error that it met.
fn had_no_errors(wrk: Outcome) -> Result<()> {
    let wrk = wrk.success()?;
    let requests = wrk.stdout.lines().find_map(|line| line.split_once(" requests in ")?.0.trim().parse::<u64>().ok());
    ensure!(requests > Some(0) && !wrk.stdout.contains("Socket errors") && !wrk.stdout.contains("Non-2xx"), "{wrk}");
    Ok(())
}

/// Serves a page, and a file that is too large for one write. Returns the log.
fn serve(example: &Example, variables: &[(&str, &str)]) -> Result<String> {
    add_large_file(example)?;
    load(example, Server::start(example, variables)?)
}

pub fn add_large_file(example: &Example) -> Result<()> {
    example.command("sh")?.args(["-c", "umask 022; : > www/large"]).run()?.success()?;
    Ok(fs::write(example.folder().join("www/large"), large_text())?)
}

pub fn load(example: &Example, server: Server) -> Result<String> {
    get(&server, "")?.prints(&fs::read_to_string(example.folder().join("www/index.html"))?)?;
    ensure!(get(&server, "large")?.stdout == large_text(), "the large file changed on its way");
    for path in ["", "large"] {
        had_no_errors(wrk(&server, path, "2s").run()?)?;
    }
    let log = server.log();
    // lighttpd reports failure if it is stopped before it has seen the clients go, unless it may wait for that.
    server.stop(Signal::INT, COMPLAINTS)?;
    Ok(log)
}

pub fn serves_under_load(example: &Example) -> Result<()> {
    serve(example, &[]).map(drop)
}

/// The recorded run serves one request, and never the large file.
pub fn serves_signed(example: &Example) -> Result<()> {
    add_large_file(example)?;
    example.record()?;
    let server = Server::start(example, &[])?;
    let port = server.port;
    get(&server, "")?;
    server.finish_recording()?;
    example.sign()?;
    load(example, Server::start_on(port, example, &[])?).map(drop)
}

fn apache(example: &Example, mpm: &str) -> Result<()> {
    let log = serve(example, &[("MPM", mpm)])?;
    ensure!(log.contains(&format!("[mpm_{mpm}:notice]")), "Apache did not use {mpm}:\n{log}");
    Ok(())
}

pub fn prefork_serves_under_load(example: &Example) -> Result<()> {
    apache(example, "prefork")
}

pub fn event_serves_under_load(example: &Example) -> Result<()> {
    apache(example, "event")
}

/// Waits until nginx has served many more requests than this wait itself can make.
fn await_load(server: &Server) -> Result<()> {
    let served = || -> Result<u64> {
        let status = get(server, "status")?.stdout;
        Ok(status.lines().nth(2).and_then(|line| line.split_whitespace().last()).context("no count")?.parse()?)
    };
    let goal = served()? + 1000;
    eventually(|| (served()? > goal).then_some(()).context("wrk's requests are not being served"))
}

pub fn reloads_under_load(example: &Example) -> Result<()> {
    let path = example.folder().join("nginx.conf");
    let original = fs::read_to_string(&path)?;
    let server = Server::start(example, &[])?;
    // On Linux too, a reload closes connections that are kept alive, which wrk counts as errors.
    let load = wrk(&server, "", "100s").args(["--header", "Connection: close"]).start()?;
    for round in 1..=3 {
        await_load(&server)?;
        fs::write(
            &path,
            original.replace("root /www;", &format!("root /www; location /round {{ return 200 {round}; }}")),
        )?;
        server.signal(Signal::HUP)?;
        let replaced = || server.log().matches("exited with code 0").count();
        eventually(|| (replaced() == 2 * round).then_some(()).context("the two old workers have not ended"))?;
        get(&server, "round")?.prints(&round.to_string())?;
    }
    await_load(&server)?;
    load.signal(Signal::INT)?;
    had_no_errors(load.finish()?)?;
    server.stop(Signal::QUIT, COMPLAINTS)
}
