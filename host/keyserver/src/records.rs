//! What the server keeps. Each record is sealed to its place, so whoever has only the database can neither read nor forge one.

use cloister_attestation::Policy;
use cloister_release::{Key, decode, encode};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::store::{Connection, Value};
use crate::{Error, entry, random};

/// The name of an application's policy, which no secret can have.
pub const POLICY: &str = "";
/// How long a spent challenge is remembered. It is far longer than one lasts, since replicas' clocks may differ.
const REMEMBERED: u64 = 3600;
/// The most entries of the audit log that one request gives.
const PAGE: i64 = 1000;

/// The order of the variants and of their fields is part of the store's format.
#[derive(Serialize, Deserialize)]
pub enum Record {
    Policy(String),
    Value(Vec<u8>),
    Volume(Volume),
}

#[derive(Serialize, Deserialize)]
pub struct Volume {
    pub key: [u8; 32],
    /// The latest that was accepted.
    pub root: Option<[u8; 32]>,
    pub lease: Option<Lease>,
}

/// Which run is writing a volume.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lease {
    pub holder: [u8; 32],
    /// In seconds since 1970.
    pub until: u64,
}

/// The records, inside one transaction.
pub struct Records<'a> {
    pub sql: &'a mut dyn Connection,
    pub key: &'a Key,
}

impl Records<'_> {
    pub fn get(&mut self, application: &str, name: &str) -> Result<Option<Record>, Error> {
        self.select(application, name, "")
    }

    /// The same, and no other transaction changes the record until this one ends.
    pub fn lock(&mut self, application: &str, name: &str) -> Result<Option<Record>, Error> {
        self.select(application, name, " FOR UPDATE")
    }

    fn select(&mut self, application: &str, name: &str, ending: &str) -> Result<Option<Record>, Error> {
        let statement = format!("SELECT sealed FROM cloister_records WHERE application = $1 AND name = $2{ending}");
        let found = self.sql.query(&statement, &[application.into(), name.into()])?.concat();
        found.first().map(|sealed| self.open(application, name, sealed)).transpose()
    }

    fn open(&self, application: &str, name: &str, sealed: &Value) -> Result<Record, Error> {
        let text =
            if let Value::Bytes(sealed) = sealed { self.key.open(&encode(&(application, name)), sealed) } else { None };
        text.and_then(|text| decode(&text)).ok_or_else(|| {
            Error(format!("the record {application}/{name} was changed in the database; restore that from a backup"))
        })
    }

    pub fn policy(&mut self, application: &str) -> Result<Option<Policy>, Error> {
        let Some(Record::Policy(text)) = self.get(application, POLICY)? else { return Ok(None) };
        Policy::parse(text.as_bytes()).map(Some).map_err(Error)
    }

    /// Every record, with its application and its name, in their order.
    pub fn all(&mut self) -> Result<Vec<(String, String, Record)>, Error> {
        let mut records = Vec::new();
        for row in
            self.sql.query("SELECT application, name, sealed FROM cloister_records ORDER BY application, name", &[])?
        {
            if let [Value::Text(application), Value::Text(name), sealed] = &row[..] {
                records.push((application.clone(), name.clone(), self.open(application, name, sealed)?));
            }
        }
        Ok(records)
    }

    pub fn has_secrets(&mut self, application: &str) -> Result<bool, Error> {
        let statement = "SELECT name FROM cloister_records WHERE application = $1 AND name <> $2 LIMIT 1";
        Ok(!self.sql.query(statement, &[application.into(), POLICY.into()])?.is_empty())
    }

    pub fn put(&mut self, application: &str, name: &str, record: &Record) -> Result<(), Error> {
        let sealed = self.key.seal(random()?, &encode(&(application, name)), &Zeroizing::new(encode(record)));
        let statement = "INSERT INTO cloister_records VALUES ($1, $2, $3) \
                         ON CONFLICT (application, name) DO UPDATE SET sealed = excluded.sealed";
        self.sql.query(statement, &[application.into(), name.into(), Value::Bytes(sealed)]).map(drop)
    }

    pub fn remove(&mut self, application: &str, name: &str) -> Result<(), Error> {
        let statement = "DELETE FROM cloister_records WHERE application = $1 AND name = $2";
        self.sql.query(statement, &[application.into(), name.into()]).map(drop)
    }

    /// Whether no replica has taken `challenge` before. From now on one has.
    pub fn spend(&mut self, challenge: &[u8], now: u64) -> Result<bool, Error> {
        let time = |seconds: u64| Value::Number(seconds.cast_signed());
        // Its first byte is random, so one release in 256 clears up.
        if challenge.first() == Some(&0) {
            self.sql
                .query("DELETE FROM cloister_challenges WHERE spent < $1", &[time(now.saturating_sub(REMEMBERED))])?;
        }
        let statement = "INSERT INTO cloister_challenges VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING spent";
        Ok(!self.sql.query(statement, &[Value::Bytes(challenge.into()), time(now)])?.is_empty())
    }

    /// Whether no replica has lately been told of `event`. It is remembered as a challenge is.
    pub fn is_news(&mut self, event: &impl Serialize, now: u64) -> Result<bool, Error> {
        self.spend(&Sha256::digest(encode(event)), now)
    }

    /// Adds to the audit log. The entry is committed together with what it tells of.
    pub fn audit(&mut self, event: &str, details: &Json) -> Result<(), Error> {
        let text = entry(event, details).to_string();
        self.sql.query("INSERT INTO cloister_audit (entry) VALUES ($1)", &[Value::Text(text)]).map(drop)
    }

    /// The first entries whose `id` is above `after`.
    pub fn audit_page(&mut self, after: i64) -> Result<Vec<Json>, Error> {
        // An entry has its id before it is committed, and must not turn up behind one that has been read.
        self.sql.settle("cloister_audit")?;
        let statement = "SELECT id, entry FROM cloister_audit WHERE id > $1 ORDER BY id LIMIT $2";
        let read = |row: &Vec<Value>| {
            let [Value::Number(id), Value::Text(text)] = &row[..] else { return None };
            let mut entry: serde_json::Map<_, _> = serde_json::from_str(text).unwrap_or_default();
            entry.insert("id".into(), (*id).into());
            Some(entry.into())
        };
        Ok(self.sql.query(statement, &[Value::Number(after), Value::Number(PAGE)])?.iter().filter_map(read).collect())
    }
}
