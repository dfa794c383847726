//! Transactions on SQLite or PostgreSQL. Statements are written for PostgreSQL, in the part of SQL that both have.

mod postgresql;
mod sqlite;

use std::path::PathBuf;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::Error;

/// How long a request waits for a connection, and a statement for a lock.
const PATIENCE: Duration = Duration::from_secs(10);

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS cloister_store (version BIGINT PRIMARY KEY, identity TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS cloister_records (
        application TEXT NOT NULL, name TEXT NOT NULL, sealed BYTEA NOT NULL, PRIMARY KEY (application, name));
    CREATE TABLE IF NOT EXISTS cloister_challenges (challenge BYTEA PRIMARY KEY, spent BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS cloister_audit (id BIGSERIAL PRIMARY KEY, entry TEXT NOT NULL);
";
const VERSION: i64 = 1;

/// An argument, or a column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

pub trait Connection: Send {
    /// Runs one statement, and returns its rows.
    fn query(&mut self, statement: &str, arguments: &[Value]) -> Result<Vec<Vec<Value>>, Error>;

    fn begin(&mut self) -> Result<(), Error>;

    fn commit(&mut self) -> Result<(), Error>;

    /// Waits for the transactions that have written to `table`, and holds off others until this one ends.
    fn settle(&mut self, table: &str) -> Result<(), Error>;

    /// Runs `schema`, while no other replica does.
    fn define(&mut self, schema: &str) -> Result<(), Error>;
}

pub enum Database {
    Sqlite(PathBuf),
    Postgresql(Box<postgresql::Server>),
}

impl Database {
    pub fn postgresql(url: &str, authority: Option<&std::path::Path>) -> Result<Self, Error> {
        postgresql::Server::new(url, authority).map(|server| Self::Postgresql(server.into()))
    }

    fn connect(&self) -> Result<Box<dyn Connection>, Error> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::open(path)?),
            Self::Postgresql(server) => Box::new(server.connect()?),
        })
    }
}

pub struct Store {
    database: Database,
    /// A place for each connection that is not in use. An empty one is filled when it is needed.
    idle: Mutex<Vec<Option<Box<dyn Connection>>>>,
    returned: Condvar,
}

impl Store {
    /// Opens the store of the server with this `identity`, and makes its tables if they are missing.
    pub fn open(database: Database, identity: &str) -> Result<Self, Error> {
        // SQLite has one writer at a time.
        let count = if matches!(database, Database::Sqlite(_)) { 1 } else { 8 };
        let store = Self { database, idle: Mutex::new((0..count).map(|_| None).collect()), returned: Condvar::new() };
        store.transaction(|sql| {
            sql.define(SCHEMA)?;
            match &sql.query("SELECT version, identity FROM cloister_store", &[])?.concat()[..] {
                [] => sql
                    .query("INSERT INTO cloister_store VALUES ($1, $2)", &[Value::Number(VERSION), identity.into()])
                    .map(drop),
                [Value::Number(VERSION), owner] if *owner == identity.into() => Ok(()),
                [Value::Number(VERSION), _] => {
                    Err(Error("the database is another key server's; use that one's folder".into()))
                }
                _ => Err(Error(format!("the database's format is newer than version {VERSION}; use a newer Cloister"))),
            }
        })?;
        Ok(store)
    }

    /// Runs `body`, and returns once all that it did is durable. If it fails, nothing was done.
    pub fn transaction<T>(&self, body: impl FnOnce(&mut dyn Connection) -> Result<T, Error>) -> Result<T, Error> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.returned.wait_timeout_while(idle, PATIENCE, |idle| idle.is_empty());
        let mut place =
            waited.unwrap_or_else(PoisonError::into_inner).0.pop().ok_or(Error("the database is too busy".into()))?;
        let result = self.begin(place.take()).and_then(|mut connection| {
            // A failure closes the connection, which rolls back.
            let value = body(&mut *connection)?;
            connection.commit()?;
            place = Some(connection);
            Ok(value)
        });
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(place);
        self.returned.notify_one();
        result
    }

    /// The database may have restarted since `old` was last used.
    fn begin(&self, old: Option<Box<dyn Connection>>) -> Result<Box<dyn Connection>, Error> {
        let begun = |mut connection: Box<dyn Connection>| connection.begin().map(|()| connection);
        old.and_then(|old| begun(old).ok()).map_or_else(|| begun(self.database.connect()?), Ok)
    }
}
