//! The store that replicas share.

use std::net::IpAddr;
use std::path::Path;

use cloister_attestation::{https, tls};
use postgres::config::{Host, SslMode};
use postgres::types::{ToSql, Type};
use postgres::{Client, Config, Row};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Connection, PATIENCE, Value};
use crate::Error;

/// A replica that hangs must not keep a record locked, and no acknowledged commit may be one that a crash loses.
const SESSION: &str = "
    SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
";

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        Self(format!("PostgreSQL failed: {error}{cause}; check --database"))
    }
}

pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Server {
    pub fn new(url: &str, authority: Option<&Path>) -> Result<Self, Error> {
        let (mut config, mut roots) = (url.parse::<Config>()?, RootCertStore::empty());
        config.connect_timeout(PATIENCE).tcp_user_timeout(PATIENCE);
        // With `prefer`, which is the default, whoever is on the path could decline TLS and answer with old rows.
        if config.get_ssl_mode() == SslMode::Prefer && (authority.is_some() || !is_local(&config)) {
            config.ssl_mode(SslMode::Require);
        }
        roots.add_parsable_certificates(https::trusted(authority).map_err(|error| Error(error.to_string()))?);
        let tls = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| Error(error.to_string()))?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub fn connect(&self) -> Result<Client, Error> {
        let mut client = self.config.connect(self.tls.clone())?;
        client.batch_execute(SESSION)?;
        Ok(client)
    }
}

fn is_local(config: &Config) -> bool {
    let is_here = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

impl Connection for Client {
    fn query(&mut self, statement: &str, arguments: &[Value]) -> Result<Vec<Vec<Value>>, Error> {
        let rows = self.query_typed(statement, &arguments.iter().map(typed).collect::<Vec<_>>())?;
        rows.iter().map(|row| (0..row.len()).map(|index| column(row, index)).collect()).collect()
    }

    fn begin(&mut self) -> Result<(), Error> {
        Ok(self.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED")?)
    }

    fn commit(&mut self) -> Result<(), Error> {
        Ok(self.batch_execute("COMMIT")?)
    }

    fn settle(&mut self, table: &str) -> Result<(), Error> {
        Ok(self.batch_execute(&format!("LOCK TABLE {table} IN SHARE MODE"))?)
    }

    fn define(&mut self, schema: &str) -> Result<(), Error> {
        Ok(self.batch_execute(&format!("SELECT pg_advisory_xact_lock(hashtext('cloister')); {schema}"))?)
    }
}

fn typed(argument: &Value) -> (&(dyn ToSql + Sync), Type) {
    match argument {
        Value::Number(number) => (number, Type::INT8),
        Value::Text(text) => (text, Type::TEXT),
        Value::Bytes(bytes) => (bytes, Type::BYTEA),
    }
}

fn column(row: &Row, index: usize) -> Result<Value, Error> {
    Ok(match *row.columns()[index].type_() {
        Type::INT8 => Value::Number(row.try_get(index)?),
        Type::BYTEA => Value::Bytes(row.try_get(index)?),
        _ => Value::Text(row.try_get(index)?),
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn tls_cannot_be_declined_with_an_authority_or_off_this_machine() {
        let (folder, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        crate::Home::create(&folder.path().join("keys"), &["127.0.0.1".into()]).unwrap();
        let url = format!("postgresql://test@{}/test", listener.local_addr().unwrap());
        let goes_on_in_the_clear = |authority: Option<&Path>| {
            let server = Server::new(&url, authority).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| assert!(server.connect().is_err()));
                let mut socket = listener.accept().unwrap().0;
                socket.read_exact(&mut [0; 8]).and_then(|()| socket.write_all(b"N")).unwrap();
                socket.read_exact(&mut [0]).is_ok()
            })
        };
        assert!(goes_on_in_the_clear(None));
        assert!(!goes_on_in_the_clear(Some(&folder.path().join("keys/tls.pem"))));

        // These are only parsed.
        for (url, mode) in [
            ("postgresql://db.example/test", SslMode::Require),
            ("host=localhost,db.example", SslMode::Require),
            ("host=localhost hostaddr=192.0.2.1", SslMode::Require),
            ("host=db.example sslmode=disable", SslMode::Disable),
            ("host=/run/postgresql", SslMode::Prefer),
        ] {
            assert_eq!(Server::new(url, None).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }
}
