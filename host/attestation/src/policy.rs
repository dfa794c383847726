//! Which enclaves to trust.

use serde::Deserialize;

use crate::Evidence;

const VERSION: i64 = 1;

/// The states that Intel may give a machine, but for `Revoked`, which nothing allows.
const STATUSES: [&str; 6] = [
    "UpToDate",
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];

/// One that has been read names a measurement or a signer.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Policy {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    mrenclave: Vec<Measurement>,
    mrsigner: Option<Measurement>,
    product_id: Option<u16>,
    #[serde(default)]
    lowest_version: u16,
    #[serde(default = "up_to_date")]
    tcb_status: Vec<String>,
    #[serde(default)]
    refused_advisories: Vec<String>,
    #[serde(default)]
    allow_debug: bool,
    /// Whether the model's quotes count.
    #[serde(default)]
    pub allow_model: bool,
}

fn up_to_date() -> Vec<String> {
    vec![STATUSES[0].into()]
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Measurement([u8; 32]);

impl TryFrom<String> for Measurement {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text)
            .map(Self)
            .or(Err("give 64 hexadecimal digits, as `cloister measure --json` prints them"))
    }
}

/// Why a policy does not take a genuine enclave.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Unwelcome {
    #[error(
        "it is a debug enclave, which its host can read; sign it without `enclave.debug`, or set `allow-debug = true`"
    )]
    Debug,
    #[error("its measurement is {0}, which the policy's `mrenclave` does not list")]
    Measurement(String),
    #[error("its signer is {0}, which is not the policy's `mrsigner`")]
    Signer(String),
    #[error("its product is {0}, and the policy's `product-id` is {1}")]
    Product(u16, u16),
    #[error("its security version is {0}, and the policy's `lowest-version` is {1}; run a newer release")]
    Version(u16, u16),
    #[error("its machine's TCB status is {0}, which the policy's `tcb-status` does not list; update the machine")]
    Status(String),
    #[error("its machine is open to {0}, which is among the policy's `refused-advisories`; update the machine")]
    Advisory(String),
}

impl Policy {
    /// Reads a policy's TOML. The error says where the fault is.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).or(Err("it is not UTF-8"))?;
        let explain = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.split('\n').count(), error.message().trim_end())
        };
        // A newer version may have any keys, so it is named first.
        match text.parse::<toml::Table>().map_err(explain)?.get("version").and_then(toml::Value::as_integer) {
            Some(version) if version == VERSION => {}
            Some(version) => return Err(format!("it has version {version}, and this Cloister reads {VERSION}")),
            None => return Err("`version` is missing; start the file with `version = 1`".into()),
        }
        let policy: Self = toml::from_str(text).map_err(explain)?;
        if let Some(status) = policy.tcb_status.iter().find(|status| !STATUSES.contains(&status.as_str())) {
            return Err(format!("`tcb-status` cannot allow {status:?}; choose from {}", STATUSES.join(", ")));
        }
        if policy.mrenclave.is_empty() && policy.mrsigner.is_none() {
            return Err("it would take any enclave; add `mrenclave` or `mrsigner`".into());
        }
        Ok(policy)
    }

    /// Fails unless the enclave meets every key.
    pub fn judge(&self, found: &Evidence) -> Result<(), Unwelcome> {
        // Otherwise any of the signer's applications would do.
        let product = self.product_id.or(self.mrenclave.is_empty().then_some(0));
        let is_refused =
            |advisory: &&String| self.refused_advisories.iter().any(|it| it.eq_ignore_ascii_case(advisory));
        Err(if found.debug && !self.allow_debug {
            Unwelcome::Debug
        } else if !self.mrenclave.is_empty() && !self.mrenclave.contains(&Measurement(found.mrenclave)) {
            Unwelcome::Measurement(hex::encode(found.mrenclave))
        } else if self.mrsigner.as_ref().is_some_and(|signer| signer.0 != found.mrsigner) {
            Unwelcome::Signer(hex::encode(found.mrsigner))
        } else if let Some(product) = product.filter(|&product| product != found.product_id) {
            Unwelcome::Product(found.product_id, product)
        } else if found.security_version < self.lowest_version {
            Unwelcome::Version(found.security_version, self.lowest_version)
        } else if !self.tcb_status.contains(&found.tcb_status) {
            Unwelcome::Status(found.tcb_status.clone())
        } else if let Some(advisory) = found.advisories.iter().find(is_refused) {
            Unwelcome::Advisory(advisory.clone())
        } else {
            return Ok(());
        })
    }
}
