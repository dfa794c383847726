//! PostgreSQL: processes that share memory, locks and files, and recover from a crash.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::configuration::System;
use cloister_tests::example::Example;
use cloister_tests::host::eventually;
use cloister_tests::host::free_port;
use cloister_tests::run::{Outcome, Run, Running};
use rustix::process::Signal;

use crate::server::Server;

const COMPLAINTS: &[&str] = &["WARNING", "ERROR", "PANIC", "could not"];

fn client(server: &Server, program: &str) -> Command {
    let mut command = server.client(program);
    command.envs([("PGUSER", "postgres"), ("PGDATABASE", "postgres")]);
    command
}

fn psql(server: &Server) -> Command {
    let mut command = client(server, "psql");
    command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set", "ON_ERROR_STOP=1"]);
    command
}

fn query(server: &Server, sql: &str) -> Result<Outcome> {
    psql(server).args(["--command", sql]).run()?.success()
}

fn start(example: &Example) -> Result<Server> {
    start_on(free_port()?, example)
}

fn start_on(port: u16, example: &Example) -> Result<Server> {
    let server = Server::start_on(port, example, &[])?;
    server.await_log("ready to accept connections")?;
    Ok(server)
}

pub fn serves_eight_clients_and_a_parallel_query(example: &Example) -> Result<()> {
    let server = start(example)?;
    example.script()?.env("PORT", free_port()?.to_string()).run()?.exits(1)?.complains("Another server is using")?;
    load(server)
}

pub fn serves_from_a_volume(example: &Example) -> Result<()> {
    example.command("cloister")?.args(["key", "new", "--volume", "data.key"]).run()?.success()?;
    let server = start(example)?;
    example
        .script()?
        .env("PORT", free_port()?.to_string())
        .run()?
        .exits(125)?
        .complains("in use by another process")?;
    load(server)?;
    let search = |script| example.command("sh")?.args(["-c", script]).run();
    search("cloister run --ro-volume data.vol:/data --key-file data.key --user 0 grep -rq pgbench_accounts /data")?
        .success()?;
    search("grep -q pgbench_accounts data.vol")?.exits(1).map(drop)
}

/// The recorded server answers one query. The signed `initdb` then starts again from nothing.
pub fn serves_signed(example: &Example) -> Result<()> {
    example.record()?;
    let server = start(example)?;
    let port = server.port;
    query(&server, "select 1")?;
    server.finish_recording()?;
    example.sign()?;
    std::fs::remove_dir_all(example.folder().join("data"))?;
    let server = start_on(port, example)?;
    query(&server, "do $$ begin set timezone = 'Asia/Tokyo'; end $$; select to_tsvector('french', 'chats')")?
        .prints("'chat':1\n")?;
    load(server)
}

pub fn load(server: Server) -> Result<()> {
    client(&server, "pgbench").args(["--initialize", "--quiet"]).run()?.success()?;
    // Between enclaves each shared page moves to its user, so eight clients manage only a few transactions a second.
    let limit = System::DEFAULT.time_limit();
    let report =
        client(&server, "pgbench").args(["--client", "8", "--transactions", "100"]).run_within(limit)?.success()?;
    ensure!(report.stdout.contains("actually processed: 800/800"), "{report}");
    let books = "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts),
                 sum(delta) = (select sum(bbalance) from pgbench_branches) from pgbench_history";
    query(&server, books)?.prints("800|t|t\n")?;

    // The leader only gathers, so the workers do the join, in a hash table that they share.
    let settings = "set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
                    set parallel_leader_participation = off; set enable_mergejoin = off; set enable_nestloop = off;";
    let join = "select count(*), sum(a.aid) from pgbench_accounts a join pgbench_accounts b using (aid)";
    let plan = query(&server, &format!("{settings} explain analyze {join}"))?;
    ensure!(plan.stdout.contains("Workers Launched: 2") && plan.stdout.contains("Parallel Hash Join"), "{plan}");
    query(&server, &format!("{settings} {join}"))?.prints("100000|5000050000\n")?;
    server.stop(Signal::INT, COMPLAINTS)
}

/// Commits a thousand rows, and leaves a session that has written more but not committed them. Gives its process id.
fn write_rows(server: &Server) -> Result<(Running, String)> {
    let mut session = psql(server).start()?;
    session.send("insert into numbers select generate_series(1, 1000);\n")?;
    session.send("begin; insert into numbers select generate_series(1, 500); select pg_backend_pid();\n")?;
    let backend = session.expect("\n")?;
    Ok((session, backend))
}

pub fn recovers_from_sigkill(example: &Example) -> Result<()> {
    const RECOVERY: &str = "automatic recovery in progress";
    const TOTALS: &str = "select count(*), sum(number) from numbers";

    let server = start(example)?;
    query(&server, "create table numbers (number int)")?;
    let _session = write_rows(&server)?;
    server.kill().context("killing the command")?;
    let server = start(example)?;
    server.await_log(RECOVERY)?;
    query(&server, TOTALS)?.prints("1000|500500\n")?;

    // The backend's id has a meaning only inside, so the server runs `kill`. That session may end with the others.
    let (_session, backend) = write_rows(&server)?;
    psql(&server).args(["--command", &format!("copy (select where false) to program 'kill -KILL {backend}'")]).run()?;
    server.await_log(&format!("(PID {backend}) was terminated by signal 9"))?;
    eventually(|| (server.log().matches(RECOVERY).count() == 2).then_some(()).context("no second recovery"))?;
    eventually(|| query(&server, TOTALS)?.prints("2000|1001000\n").map(drop))?;
    server.stop(Signal::INT, &["PANIC"])
}
