//! The embedded store.

use std::path::Path;

use rusqlite::types::{Value as Column, ValueRef};
use rusqlite::{Row, params_from_iter};

use super::{Connection, PATIENCE, Value};
use crate::Error;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self(format!("SQLite failed: {error}; check the server's folder and its disk"))
    }
}

pub fn open(path: &Path) -> Result<rusqlite::Connection, Error> {
    // SQLite reads a name that starts with `file:` as a URL.
    let connection = rusqlite::Connection::open(Path::new(".").join(path))?;
    connection.busy_timeout(PATIENCE)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")?;
    Ok(connection)
}

impl Connection for rusqlite::Connection {
    fn query(&mut self, statement: &str, arguments: &[Value]) -> Result<Vec<Vec<Value>>, Error> {
        // A transaction has the whole database locked already.
        let mut statement = self.prepare(&statement.replace('$', "?").replace(" FOR UPDATE", ""))?;
        let arguments = arguments.iter().map(|argument| match argument.clone() {
            Value::Number(number) => Column::Integer(number),
            Value::Text(text) => Column::Text(text),
            Value::Bytes(bytes) => Column::Blob(bytes),
        });
        let width = statement.column_count();
        let rows = statement
            .query_map(params_from_iter(arguments), |row| (0..width).map(|index| column(row, index)).collect())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn begin(&mut self) -> Result<(), Error> {
        Ok(self.execute_batch("BEGIN IMMEDIATE")?)
    }

    fn commit(&mut self) -> Result<(), Error> {
        Ok(self.execute_batch("COMMIT")?)
    }

    /// A transaction has the whole database locked already.
    fn settle(&mut self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    fn define(&mut self, schema: &str) -> Result<(), Error> {
        Ok(self.execute_batch(&schema.replace("BYTEA", "BLOB").replace("BIGSERIAL", "INTEGER"))?)
    }
}

fn column(row: &Row<'_>, index: usize) -> rusqlite::Result<Value> {
    match row.get_ref(index)? {
        ValueRef::Integer(number) => Ok(Value::Number(number)),
        ValueRef::Blob(bytes) => Ok(Value::Bytes(bytes.into())),
        _ => row.get(index).map(Value::Text),
    }
}
