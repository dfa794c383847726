//! The administrator's side.

use std::path::Path;

use cloister_attestation::https::{Client, Url, complaint};
use cloister_release::check_name;
use serde_json::{Value, json};

use crate::Error;
use crate::admin::{Digits, VolumeTerms};
use crate::home::{read_key, read_token};

/// Each call returns once the server has committed it.
pub struct Administrator {
    client: Client,
    url: Url,
    token: String,
}

impl Administrator {
    /// For the server at `url`, whose certificate `authority` has signed, or else one that the system trusts.
    pub fn new(url: &str, authority: Option<&Path>, token: &Path) -> Result<Self, Error> {
        let both = Client::new(authority).and_then(|client| Ok((client, Url::parse(url)?)));
        let (client, url) = both.map_err(|error| Error(error.to_string()))?;
        Ok(Self { client, url, token: read_token(token)? })
    }

    /// Makes the application, or replaces its policy.
    pub fn set_policy(&self, application: &str, policy: &[u8]) -> Result<(), Error> {
        self.change("PUT", &[application], "", policy)
    }

    /// Adds or replaces a secret.
    pub fn set_secret(&self, application: &str, name: &str, value: &[u8]) -> Result<(), Error> {
        self.change("PUT", &[application, "secrets", name], "", value)
    }

    /// Adds a volume's key: the one in the file `key`, or else a new one that never leaves the server and the enclave.
    pub fn add_volume(
        &self,
        application: &str,
        name: &str,
        key: Option<&Path>,
        root: Option<[u8; 32]>,
    ) -> Result<(), Error> {
        let terms =
            VolumeTerms { key: key.map(read_key).transpose()?.map(|key| Digits(*key.0)), root: root.map(Digits) };
        self.change("PUT", &[application, "volumes", name], "", json!(terms).to_string().as_bytes())
    }

    /// Takes `root` as a volume's latest.
    pub fn set_root(&self, application: &str, name: &str, root: [u8; 32]) -> Result<(), Error> {
        self.change(
            "PUT",
            &[application, "volumes", name, "root"],
            "",
            json!({ "root": Digits(root) }).to_string().as_bytes(),
        )
    }

    /// Removes a secret, or with `force` a volume's key, or with no `name` an application that has neither.
    pub fn remove(&self, application: &str, name: Option<&str>, force: bool) -> Result<(), Error> {
        let parts = name.map_or(vec![application], |name| vec![application, "secrets", name]);
        self.change("DELETE", &parts, if force { "?force" } else { "" }, &[])
    }

    /// Every application, without the values of its secrets.
    pub fn applications(&self) -> Result<Value, Error> {
        self.send("GET", "/v1/applications", &[])
    }

    /// The next entries of the audit log whose `id` is above `after`. There are none at its end.
    pub fn audit(&self, after: i64) -> Result<Vec<Value>, Error> {
        Ok(self.send("GET", &format!("/v1/audit?after={after}"), &[])?.as_array().cloned().unwrap_or_default())
    }

    fn change(&self, method: &str, parts: &[&str], query: &str, body: &[u8]) -> Result<(), Error> {
        parts
            .iter()
            .try_for_each(|name| check_name(name).map_err(|rule| Error(format!("cannot use {name:?}: {rule}"))))?;
        self.send(method, &format!("/v1/applications/{}{query}", parts.join("/")), body).map(drop)
    }

    fn send(&self, method: &str, route: &str, body: &[u8]) -> Result<Value, Error> {
        let answer = self.client.send(method, &self.url.join(route), Some(&self.token), body);
        let answer = answer.map_err(|error| Error(format!("{error}; check --key-server and --key-server-ca")))?;
        let value = serde_json::from_slice(answer.body()).ok().filter(|_| answer.status() == 200);
        value.ok_or_else(|| Error(format!("the key server answered {}", complaint(&answer))))
    }
}
