//! The folder that makes a server what it is. Its replicas each have a copy.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cloister_attestation::read_file;
use cloister_certificate::{host_names, issue, pem};
use cloister_manifest::ServerIdentity;
use cloister_release::{Key, KeyPair};
use cloister_volumes::KeySource;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, random};

const MASTER_KEY: &str = "master.key";
const TOKEN: &str = "admin.token";
const TLS_KEY: &str = "tls.key";
const CERTIFICATE: &str = "tls.pem";
/// A shorter token could be guessed.
const SHORTEST_TOKEN: usize = 32;

/// An open folder.
pub struct Home {
    folder: PathBuf,
    master: Key,
}

impl Home {
    /// Makes the folder, with a certificate for these host `names`. It replaces nothing.
    pub fn create(folder: &Path, names: &[String]) -> Result<Self, Error> {
        let failed =
            |error: io::Error| Error(format!("cannot make {}: {error}; choose a new folder", folder.display()));
        let key = cloister_certificate::Key::new(&random()?);
        let own = ("Cloister key server", &key);
        let certificate = pem("CERTIFICATE", &issue(own, own, &[host_names(names)]));
        let token = hex::encode(random()?) + "\n";

        DirBuilder::new().mode(0o700).create(folder).map_err(failed)?;
        cloister_volumes::create_key(&folder.join(MASTER_KEY)).map_err(|error| Error(error.to_string()))?;
        for (name, mode, text) in
            [(TOKEN, 0o600, &token), (TLS_KEY, 0o600, &*key.to_pem()), (CERTIFICATE, 0o644, &certificate)]
        {
            let mut file =
                File::options().write(true).create_new(true).mode(mode).open(folder.join(name)).map_err(failed)?;
            file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(failed)?;
        }
        for changed in [folder.into(), folder.join("..")] {
            File::open(changed).map_or(Ok(()), |changed| changed.sync_all()).map_err(failed)?;
        }
        Self::open(folder)
    }

    /// Reads the master key.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(MASTER_KEY);
        if !path.exists() {
            return Err(Error(format!(
                "{} has no {MASTER_KEY}; `cloister keyserver init` makes such a folder",
                folder.display()
            )));
        }
        Ok(Self { folder: folder.into(), master: read_key(&path)? })
    }

    /// What a manifest knows the server by.
    pub fn identity(&self) -> ServerIdentity {
        ServerIdentity(self.key_pair().public)
    }

    pub(crate) fn key_pair(&self) -> KeyPair {
        KeyPair::new(*self.key_for("identity").0)
    }

    pub(crate) fn key_for(&self, purpose: &str) -> Key {
        Key::derive(&*self.master.0, purpose.as_bytes())
    }

    pub(crate) fn token(&self) -> Result<String, Error> {
        read_token(&self.folder.join(TOKEN))
    }

    pub(crate) fn usual_database(&self) -> PathBuf {
        self.folder.join("store.db")
    }

    pub(crate) fn tls(&self) -> Result<ServerConfig, Error> {
        let [chain, key] = [CERTIFICATE, TLS_KEY].map(|name| read_file(&self.folder.join(name)).map_err(Error));
        let (chain, key) = (chain?, key?);
        let build = || -> Result<_, Box<dyn std::error::Error>> {
            let config = ServerConfig::builder_with_provider(cloister_attestation::tls::provider());
            let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
            let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
            Ok(config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(&key)?)?)
        };
        build().map_err(|error| {
            Error(format!(
                "cannot use {CERTIFICATE} and {TLS_KEY} in {}: {error}; give a PEM chain and its key",
                self.folder.display()
            ))
        })
    }
}

/// Reads a file in the format of a volume's key.
pub fn read_key(path: &Path) -> Result<Key, Error> {
    KeySource::File(path.into()).read_bytes().map(Key).map_err(|error| Error(error.to_string()))
}

pub fn read_token(path: &Path) -> Result<String, Error> {
    let token = String::from_utf8_lossy(read_file(path).map_err(Error)?.trim_ascii()).into_owned();
    let is_fit = token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_fit.then_some(token).ok_or_else(|| {
        Error(format!(
            "{} is not a token; that is one word of {SHORTEST_TOKEN} or more ASCII characters",
            path.display()
        ))
    })
}
