//! The routes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cloister_attestation::Verifier;
use cloister_attestation::https::ENCLAVE_ROUTE;
use cloister_manifest::ServerIdentity;
use cloister_release::{Key, KeyPair, decode, encode};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::http::{Request, Response};
use crate::metrics::{Counter, Metrics};
use crate::records::Records;
use crate::store::{Database, Store};
use crate::{Error, Home, log};

/// What the operator chooses.
#[derive(Default)]
pub struct Settings {
    /// PostgreSQL's URL. With none, the store is SQLite's, in the server's folder.
    pub database: Option<String>,
    /// The certificates to trust for that, in place of the system's.
    pub database_authority: Option<PathBuf>,
    /// What checks the quotes.
    pub verifier: Verifier,
    /// How long a volume stays with a run that has fallen silent.
    pub lease: Duration,
}

/// One replica.
pub struct Service {
    store: Store,
    records_key: Key,
    /// Comparing hashes takes no time that depends on the token.
    token_hash: [u8; 32],
    pub(crate) identity: KeyPair,
    pub(crate) challenge_key: Key,
    pub(crate) verifier: Verifier,
    pub(crate) lease: Duration,
    pub(crate) metrics: Metrics,
}

impl Service {
    /// Opens the store.
    pub fn open(
        home: &Home,
        Settings { database, database_authority, verifier, lease }: Settings,
    ) -> Result<Self, Error> {
        let database = match database {
            Some(url) => Database::postgresql(&url, database_authority.as_deref())?,
            None => Database::Sqlite(home.usual_database()),
        };
        Ok(Self {
            store: Store::open(database, &home.identity().to_string())?,
            records_key: home.key_for("records"),
            token_hash: Sha256::digest(home.token()?).into(),
            identity: home.key_pair(),
            challenge_key: home.key_for("challenges"),
            verifier,
            lease,
            metrics: Metrics::default(),
        })
    }

    pub(crate) fn transaction<T>(&self, body: impl FnOnce(&mut Records<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.store.transaction(|sql| body(&mut Records { sql, key: &self.records_key }))
    }

    pub(crate) fn handle(&self, request: &Request) -> Response {
        let start = Instant::now();
        let response = self.route(request).unwrap_or_else(|error| {
            self.metrics.count(Counter::Failures);
            log("failure", &json!({ "peer": request.peer, "reason": error.to_string() }));
            Response::error(503, "the server's store or its PCCS failed; its log says why")
        });
        self.metrics.observe(start.elapsed());
        response
    }

    fn route(&self, request: &Request) -> Result<Response, Error> {
        Ok(match (&*request.method, &*request.path) {
            ("GET", "/healthz") => {
                self.store.transaction(|sql| sql.query("SELECT version FROM cloister_store", &[]))?;
                Response::json(&json!({ "status": "ok", "identity": ServerIdentity(self.identity.public) }))
            }
            ("GET", "/metrics") => Response::new("text/plain; version=0.0.4", self.metrics.to_string().into()),
            ("POST", ENCLAVE_ROUTE) => match decode(&request.body) {
                Some(message) => {
                    let reply = self.answer(message, request.peer, cloister_attestation::now())?;
                    Response::new("application/octet-stream", encode(&reply))
                }
                None => Response::error(400, "the message is malformed"),
            },
            _ if request.token.as_ref().is_some_and(|token| Sha256::digest(token)[..] == self.token_hash) => {
                self.administer(request)?
            }
            _ => {
                self.metrics.count(Counter::Unauthorised);
                log("unauthorised", &json!({ "peer": request.peer }));
                Response::error(401, "the token is missing or wrong; give the server's admin.token")
            }
        })
    }
}
