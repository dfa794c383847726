//! Judges evidence by a policy, and says the verdict.

use std::error::Error;
use std::path::PathBuf;

use cloister_attestation::certificate::Attested;
use cloister_attestation::{Evidence, Policy, Refusal, Source, Verifier, read_file};
use jiff::Timestamp;
use serde_json::json;

use crate::{print, say};

/// The status for evidence that is refused.
const REFUSED: u8 = 1;

#[derive(clap::Args)]
pub struct CollateralFlags {
    /// Get Intel's collateral from this PCCS, or from https://api.trustedservices.intel.com
    #[arg(long, env = "CLOISTER_PCCS", value_name = "URL")]
    pccs: Option<String>,
    /// Trust these PEM certificates for the PCCS, in place of the system's
    #[arg(long, value_name = "FILE")]
    pccs_ca: Option<PathBuf>,
    /// Use the collateral in this file instead
    #[arg(long, value_name = "FILE")]
    collateral: Option<PathBuf>,
}

impl CollateralFlags {
    pub fn verifier(&self) -> Result<Verifier, Box<dyn Error>> {
        let source = match (&self.collateral, &self.pccs) {
            (Some(file), _) => Some(Source::file(file)?),
            (None, url) => url.as_ref().map(|url| Source::service(url, self.pccs_ca.as_deref())).transpose()?,
        };
        Ok(Verifier { source })
    }
}

#[derive(clap::Args)]
pub struct Check {
    /// Which enclaves to take
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    #[command(flatten)]
    source: CollateralFlags,
    /// Check as of this time, such as 2025-06-20T00:00:00Z
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// Print the verdict and the evidence as JSON
    #[arg(long)]
    json: bool,
}

/// A [`Check`] whose files have been read.
pub struct Judge {
    policy: Policy,
    verifier: Verifier,
    now: u64,
    json: bool,
}

/// What a quote proved, if anything, and why it is refused, if it is.
pub struct Verdict {
    evidence: Option<Evidence>,
    pub objection: Option<String>,
}

impl Verdict {
    pub fn against(reason: impl ToString) -> Self {
        Self { evidence: None, objection: Some(reason.to_string()) }
    }
}

impl Judge {
    pub fn new(check: &Check) -> Result<Self, Box<dyn Error>> {
        let policy = Policy::parse(&read_file(&check.policy)?);
        let policy = policy.map_err(|reason| format!("cannot use the policy {}: {reason}", check.policy.display()))?;
        let now =
            check.at.map_or_else(cloister_attestation::now, |time| time.as_second().try_into().unwrap_or_default());
        Ok(Self { policy, verifier: check.source.verifier()?, now, json: check.json })
    }

    /// `is_bound` checks the quote's data.
    pub fn quote(
        &self,
        quote: &[u8],
        is_bound: impl FnOnce(&Evidence) -> Result<(), String>,
    ) -> Result<Verdict, String> {
        match self.verifier.verify(quote, self.policy.allow_model, self.now) {
            Err(lack @ Refusal::NoCollateral(_)) => Err(format!("cannot check the quote: {lack}")),
            Err(refusal) => Ok(Verdict::against(refusal)),
            Ok(evidence) => {
                let judged =
                    is_bound(&evidence).and_then(|()| self.policy.judge(&evidence).map_err(|it| it.to_string()));
                Ok(Verdict { objection: judged.err(), evidence: Some(evidence) })
            }
        }
    }

    pub fn certificate(&self, certificate: &[u8]) -> Result<Verdict, String> {
        match Attested::read(certificate) {
            Ok(attested) => {
                self.quote(&attested.quote, |evidence| attested.check(evidence).map_err(|it| it.to_string()))
            }
            Err(fault) => Ok(Verdict::against(fault)),
        }
    }

    /// Tells the user the verdict on `subject`, and returns the status.
    pub fn announce(&self, subject: &str, Verdict { evidence, objection }: &Verdict) -> Result<u8, Box<dyn Error>> {
        match (evidence, objection) {
            _ if self.json => print(format_args!(
                "{:#}\n",
                json!({ "accepted": objection.is_none(), "reason": objection, "evidence": evidence })
            ))?,
            (Some(found), None) => {
                let kind = if found.debug { "a debug enclave" } else { "an enclave" };
                let place = if found.model { "sgx-model, which proves nothing" } else { "SGX" };
                let (measurement, version, status) =
                    (hex::encode(found.mrenclave), found.security_version, &found.tcb_status);
                say(format_args!(
                    "accepted {subject}: {kind} on {place}; measurement {measurement}, version {version}, TCB {status}"
                ));
            }
            _ => say(format_args!("refused {subject}: {}", objection.as_deref().unwrap_or_default())),
        }
        Ok(if objection.is_none() { 0 } else { REFUSED })
    }
}
