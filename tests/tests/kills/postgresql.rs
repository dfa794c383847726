//! PostgreSQL, with several clients, frequent checkpoints and checksums on its pages.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use cloister_tests::host::{free_port, within};
use cloister_tests::run::{Run, Running, TIME_LIMIT};
use cloister_tests::suite::Skip;

use crate::{Bench, Ledger, kills};

const CLIENTS: usize = 4;
/// How long a start may go on before a kill that is meant to interrupt recovery, in milliseconds.
const MAX_START: u64 = 300;
const TABLES: &str = "create extension amcheck;
    create function text_of(bigint) returns text immutable return repeat(md5($1::text), ($1 % 60)::int);
    create table rows (client int, number bigint, text text, primary key (client, number));
    create table counters as select generate_series(0, 9) as client, 0 as count";

fn commit(client: usize, row: u64) -> String {
    let checkpoint = if row.is_multiple_of(200) { "checkpoint;" } else { "" };
    format!(
        "{checkpoint} begin; insert into rows values ({client}, {row}, text_of({row}));
        update counters set count = count + 1 where client = {client}; commit;\n\\echo committed\n"
    )
}

struct Server {
    bench: Bench,
    programs: PathBuf,
    port: String,
}

impl Server {
    fn new() -> Result<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs = versions.map(|version| version.path().join("bin")).find(|bin| bin.join("initdb").exists());
        let programs = programs.context(Skip("it needs Debian's package postgresql"))?;
        let this = Self { bench: Bench::new()?, programs, port: free_port()?.to_string() };
        this.bench.run()?.args(["--user", "0", "chown", "postgres:", "/data"]).run()?.success()?;
        this.program("initdb")?.args(["--auth", "trust", "--data-checksums", "/data"]).run()?.success()?;
        Ok(this)
    }

    fn program(&self, name: &str) -> Result<Command> {
        let mut command = self.bench.run()?;
        command.args(["--user", "postgres", "--listen", &self.port]).arg(self.programs.join(name));
        Ok(command)
    }

    fn start(&self) -> Result<Running> {
        // A pipe would fill, since nothing reads it while the clients run.
        let mut server = self.program("postgres")?;
        server.args(["-D", "/data", "-p", &self.port, "-k", "/tmp", "-c", "shared_buffers=2MB"]);
        File::create(self.log())?;
        cloister_tests::configuration::wrap("sh", &["-c", "exec \"$@\" > log 2>&1", "sh"], &server).start()
    }

    fn log(&self) -> PathBuf {
        self.bench.scratch.work().join("log")
    }

    fn psql(&self) -> Command {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.env_clear().args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.port,
            "-U",
            "postgres",
            "-XqAt",
            "-v",
            "ON_ERROR_STOP=1",
        ]);
        psql
    }

    fn query(&self, sql: &str) -> Result<String> {
        Ok(self.psql().args(["-c", sql]).run()?.success()?.stdout)
    }

    fn await_ready(&self) -> Result<()> {
        let log = || fs::read_to_string(self.log()).unwrap_or_default();
        let is_ready = || log().contains("ready to accept connections").then_some(()).context("it is not ready");
        within(TIME_LIMIT, is_ready).with_context(|| format!("the server logged:\n{}", log()))
    }

    fn settle(&self, ledgers: &mut [Ledger]) -> Result<()> {
        let accounts = self.query(
            "select count(*) filter (where text = text_of(number)), count(number), coalesce(max(number), 0), count
            from counters left join rows using (client) group by client, count order by client",
        )?;
        let mut accounts = accounts.lines();
        ledgers.iter_mut().try_for_each(|ledger| ledger.settle(accounts.next().unwrap_or_default()))?;
        self.query("select bt_index_check('rows_pkey', true)").map(drop)
    }
}

pub fn postgresql_keeps_every_committed_row() -> Result<()> {
    let (mut server, kills) = (Server::new()?, kills()?);
    let mut ledgers: Vec<_> = (0..CLIENTS).map(|client| Ledger { client, acknowledged: 0 }).collect();
    let mut running = server.start()?;
    server.await_ready()?;
    server.query(TABLES)?;
    for round in 1..=kills {
        let sessions = ledgers.iter_mut().map(|ledger| Ok((server.psql().start()?, ledger)));
        let mut sessions = sessions.collect::<Result<Vec<_>>>()?;
        server.bench.load_and_kill(running.pid(), &mut sessions, commit)?;
        drop(sessions);
        // These kills come on top of those under load.
        if round % 3 == 0 {
            running = server.start()?;
            server.bench.kill_within(MAX_START, running.pid())?;
        }
        running = server.start()?;
        server
            .await_ready()
            .and_then(|()| server.settle(&mut ledgers))
            .with_context(|| format!("after {round} kills"))?;
    }
    running.signal(rustix::process::Signal::INT)?;
    running.allow(TIME_LIMIT);
    running.finish()?.success()?;
    server.program("pg_checksums")?.args(["--check", "/data"]).run()?.success()?;
    server.bench.check_volume()?;
    let rows: u64 = ledgers.iter().map(|ledger| ledger.acknowledged).sum();
    eprintln!("PostgreSQL has all {rows} rows after {kills} kills under load and {} as it started", kills / 3);
    Ok(())
}
