//! Databases on a volume, killed under load. Every row that they acknowledged must be there afterwards.
//!
//! The acknowledgements are counted here, outside the application. `CLOISTER_KILLS` says how often each is killed.

mod postgresql;
mod sqlite;

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Run, Running};
use cloister_tests::scratch::Scratch;
use postgresql::postgresql_keeps_every_committed_row;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sqlite::{rows_that_were_never_synced_are_missed, sqlite_keeps_every_committed_row};

cloister_tests::suite!(
    postgresql_keeps_every_committed_row,
    sqlite_keeps_every_committed_row,
    rows_that_were_never_synced_are_missed
);

/// The longest that a load goes on, once each client has had an answer.
const MAX_LOAD: u64 = 500;

fn kills() -> Result<u64> {
    std::env::var("CLOISTER_KILLS").map_or(Ok(3), |count| count.parse()).context("CLOISTER_KILLS must be a number")
}

/// A new volume, its key, and the moments at which its users are killed.
struct Bench {
    scratch: Scratch,
    random: fastrand::Rng,
}

impl Bench {
    fn new() -> Result<Self> {
        let this = Self { scratch: Scratch::new()?, random: fastrand::Rng::with_seed(1) };
        this.cloister("key new --volume key")?;
        this.cloister("volume create vol --key-file key")?;
        Ok(this)
    }

    fn cloister(&self, line: &str) -> Result<()> {
        User::Current.command(&self.scratch, product::binary()?)?.args(line.split(' ')).run()?.success().map(drop)
    }

    /// `cloister run`, with the volume at /data.
    fn run(&self) -> Result<Command> {
        let mut command = User::Current.cloister_run(&self.scratch)?;
        command.args(["--volume", "vol:/data", "--key-file", "key"]);
        Ok(command)
    }

    /// Lets up to `longest` milliseconds pass, and kills the command alone or all of its processes at once.
    fn kill_within(&mut self, longest: u64, command: Pid) -> Result<()> {
        thread::sleep(Duration::from_millis(self.random.u64(..longest)));
        let kill = if self.random.bool() { kill_process } else { kill_process_group };
        Ok(kill(command, Signal::KILL)?)
    }

    /// Has each client commit rows until `command` is killed.
    fn load_and_kill(&mut self, command: Pid, clients: &mut [(Running, &mut Ledger)], commit: Commit) -> Result<()> {
        clients.iter_mut().try_for_each(|(session, ledger)| ledger.commit(session, commit))?;
        thread::scope(|scope| {
            let work = |(session, ledger): &mut (Running, &mut Ledger)| while ledger.commit(session, commit).is_ok() {};
            let threads: Vec<_> = clients.iter_mut().map(|client| scope.spawn(move || work(client))).collect();
            thread::sleep(Duration::from_millis(self.random.u64(..MAX_LOAD)));
            let is_loaded = threads.iter().all(|thread| !thread.is_finished());
            self.kill_within(1, command)?;
            ensure!(is_loaded, "a client failed before the kill");
            Ok(())
        })
    }

    fn check_volume(&self) -> Result<()> {
        self.cloister("volume check vol --key-file key")
    }
}

/// What a client sends to commit its row with this number, and then to be told `committed`.
type Commit = fn(client: usize, row: u64) -> String;

/// One client's rows, which are numbered from 1.
#[derive(Default)]
struct Ledger {
    client: usize,
    acknowledged: u64,
}

impl Ledger {
    fn commit(&mut self, session: &mut Running, commit: Commit) -> Result<()> {
        session.send(&commit(self.client, self.acknowledged + 1))?;
        session.expect("committed\n")?;
        self.acknowledged += 1;
        Ok(())
    }

    /// Takes the database's account, which is four numbers: the rows with the right contents, all rows, the highest
    /// one, and a counter that each transaction raised. One row more than was acknowledged may have been committed.
    fn settle(&mut self, account: &str) -> Result<()> {
        let is_exact = |rows: &u64| account.trim() == format!("{rows}|{rows}|{rows}|{rows}");
        let (client, least) = (self.client, self.acknowledged);
        let rows = (least..=least + 1).find(is_exact);
        self.acknowledged = rows.with_context(|| format!("client {client} committed {least} rows, not {account:?}"))?;
        Ok(())
    }
}
