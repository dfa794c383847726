//! Remote attestation: quotes, secrets from a key server, and a certificate with a quote in it.
//!
//! Locks, from first taken to last:
//!   a volume's journal
//!     `Notary::latest`
//!       `Courier::line`

mod courier;
mod notary;

use cloister_boot::Boot;
use cloister_boot::attestation::KeyServer;
use cloister_boot::volume::KeySource;
use cloister_certificate::{Key, evidence, pem};
use cloister_release::{Kind, Order, Quoter, Secret, printable};
pub use courier::Courier;
pub use notary::Notary;
use zeroize::Zeroizing;

use crate::prelude::*;

/// What an application starts with that the host has never seen.
#[derive(Default)]
pub struct Secrets {
    /// The volumes' keys, by their names.
    pub keys: BTreeMap<String, Secret>,
    /// Files, by their paths.
    pub files: Vec<(String, Zeroizing<Vec<u8>>)>,
    /// Variables, each as `NAME=VALUE`.
    pub variables: Vec<Vec<u8>>,
}

impl Secrets {
    /// Gets or makes all that `boot` asks for. A failure comes with its reason.
    pub fn obtain(kernel: &Kernel, boot: &Boot) -> Result<Self, String> {
        let mut secrets = Self::default();
        if let Some(server) = &boot.attestation.key_server {
            secrets.fetch(kernel, boot, server).map_err(|reason| format!("cannot get the secrets: {reason}"))?;
        }
        if !boot.attestation.tls_names.is_empty() {
            let made = secrets.certify(kernel, &boot.attestation.tls_names);
            made.map_err(|reason| format!("cannot make the certificate: {}", printable(&reason)))?;
        }
        Ok(secrets)
    }

    fn fetch(&mut self, kernel: &Kernel, boot: &Boot, server: &KeyServer) -> Result<(), String> {
        let keys = boot.volumes.iter().filter_map(|volume| match &volume.key {
            KeySource::Released(name) => Some(name),
            KeySource::Pipe(_) | KeySource::Sealed { .. } => None,
        });
        let values = server.files.iter().chain(server.variables.iter().map(|(_, name)| name));
        let wanted = keys.clone().map(|name| (name.clone(), Kind::Volume));
        let wanted = wanted.chain(values.map(|name| (name.clone(), Kind::Value)));
        let order =
            Order { server: server.identity, application: server.application.clone(), secrets: wanted.collect() };
        let released = cloister_release::fetch(kernel.courier()?, &order).map_err(|failure| format!("{failure}"))?;

        let mut released = released.into_iter();
        self.keys.extend(keys.cloned().zip(&mut released));
        let files = server.files.iter().zip(&mut released);
        self.files.extend(files.map(|(name, secret)| (format!("/dev/secrets/{name}"), secret.value)));
        for ((variable, name), Secret { value, .. }) in server.variables.iter().zip(released) {
            if value.contains(&0) {
                return Err(format!("{name} holds a NUL, which no variable can; list it in `key-server.files`"));
            }
            self.variables.push([variable, &b"="[..], &value].concat());
        }
        Ok(())
    }

    fn certify(&mut self, kernel: &Kernel, names: &[String]) -> Result<(), String> {
        let mut seed = Zeroizing::new([0; 32]);
        kernel.platform.random(&mut *seed);
        let key = Key::new(&*seed);
        let certificate = evidence::certify(&key, names, |data| kernel.courier()?.quote(data))?;
        self.files.push(("/dev/tls/key.pem".into(), key.to_pem().as_bytes().to_vec().into()));
        self.files.push(("/dev/tls/certificate.pem".into(), pem("CERTIFICATE", &certificate).into_bytes().into()));
        Ok(())
    }
}

/// `old` with `new` added. Each is `NAME=VALUE`, and no name is left with two values.
pub fn merge_variables(old: &[Vec<u8>], new: &[Vec<u8>]) -> Vec<Vec<u8>> {
    fn name(variable: &[u8]) -> Option<&[u8]> {
        variable.split(|&byte| byte == b'=').next()
    }
    old.iter().filter(|old| new.iter().all(|new| name(new) != name(old))).chain(new).cloned().collect()
}
