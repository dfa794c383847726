//! SQLite, with each of its journals in turn.

use anyhow::{Context, Result, ensure};
use cloister_tests::run::{Run, Running};

use crate::{Bench, Ledger, kills};

const TABLES: &str =
    "create table rows (number integer primary key, text); create index texts on rows (substr(text, 1, 9));
    create table counter (count); insert into counter values (0);";
const ACCOUNT: &str =
    "select count(*) filter (where text = printf('%d:%.*c', number, number * 997 % 9000, 'x')), count(*),
    coalesce(max(number), 0), (select count from counter) from rows";
const JOURNALS: [&str; 3] = ["wal", "delete", "truncate"];

fn commit(_: usize, row: u64) -> String {
    let text = format!("printf('%d:%.*c', {row}, {row} * 997 % 9000, 'x')");
    format!(
        "begin; insert into rows values ({row}, {text}); update counter set count = count + 1; commit;
        select 'committed';\n"
    )
}

fn start(bench: &Bench, ledger: &mut Ledger, settings: &str) -> Result<Running> {
    let mut session = bench.run()?.args(["sqlite3", "-bail", "/data/db"]).start()?;
    session.send(&format!("pragma integrity_check; {ACCOUNT}; {settings} select 'ready';\n"))?;
    let health = session.expect("\n")?;
    ensure!(health == "ok", "the database is damaged: {health}");
    ledger.settle(&session.expect("\n")?)?;
    session.expect("ready\n")?;
    Ok(session)
}

fn survive(kills: u64, synchronous: &str) -> Result<u64> {
    let (mut bench, mut ledger) = (Bench::new()?, Ledger::default());
    bench.run()?.args(["sqlite3", "/data/db", TABLES]).run()?.success()?;
    for (round, journal) in (0..kills).zip(JOURNALS.iter().cycle()) {
        // Every other round reads through a mapping.
        let settings = format!(
            "pragma journal_mode = {journal}; pragma synchronous = {synchronous}; pragma wal_autocheckpoint = 100;
            pragma mmap_size = {};",
            (round % 2) << 30
        );
        let session = start(&bench, &mut ledger, &settings).with_context(|| format!("after {round} kills"))?;
        bench.load_and_kill(session.pid(), &mut [(session, &mut ledger)], commit)?;
    }
    start(&bench, &mut ledger, "").context("after the last kill")?.finish()?.success()?;
    bench.check_volume().map(|()| ledger.acknowledged)
}

pub fn sqlite_keeps_every_committed_row() -> Result<()> {
    // Below `extra`, SQLite does not sync the removal of its journal, so any file system may undo the last commit.
    let rows = survive(kills()?, "extra")?;
    eprintln!("SQLite has all {rows} rows after {} kills", kills()?);
    Ok(())
}

/// The kernel's cache ends with it, so this shows that the other tests can fail.
pub fn rows_that_were_never_synced_are_missed() -> Result<()> {
    let error = format!("{:#}", survive(20, "off").err().context("nothing was lost")?);
    ensure!(error.contains("rows, not") || error.contains("damaged") || error.contains("malformed"), "{error}");
    Ok(())
}
