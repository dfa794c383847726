//! From a quote to what it proves. `dcap-qvl` checks the signatures, the dates and the revocation lists.

use dcap_qvl::quote::Quote;
use dcap_qvl::verify::QuoteVerifier;
use serde::Serialize;

use crate::{Collateral, Source, model};

/// The bit of the attributes' first byte that lets the host read and write an enclave.
const DEBUG: u8 = 2;

/// What a genuine quote says. Holding it proves nothing of when the quote was made, or that the enclave is a good one.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs, reason = "docs/attestation.md describes each field")]
pub struct Evidence {
    #[serde(with = "hex")]
    pub mrenclave: [u8; 32],
    #[serde(with = "hex")]
    pub mrsigner: [u8; 32],
    pub product_id: u16,
    pub security_version: u16,
    pub debug: bool,
    pub model: bool,
    pub tcb_status: String,
    pub advisories: Vec<String>,
    #[serde(serialize_with = "hex::serialize")]
    pub report_data: [u8; 64],
}

/// Why a quote proves nothing.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// It cannot be read.
    #[error("it is not a DCAP quote of an SGX enclave ({0})")]
    Malformed(String),
    /// It is under the model's root.
    #[error("it is from sgx-model, whose quotes anyone can make; for a test, set `allow-model = true` in the policy")]
    Model,
    /// There is nothing to check it against. That is no fault of the quote's.
    #[error("there is no collateral for it: {0}")]
    NoCollateral(String),
    /// Intel's statements are out of date.
    #[error("the collateral has expired ({0}); get it afresh, and check the clock")]
    Expired(String),
    /// Intel has withdrawn its word for the machine.
    #[error("the machine, or its level of security, has been revoked ({0}); use another, or update its firmware")]
    Revoked(String),
    /// Anything else.
    #[error("it is not genuine, or the collateral is not for it ({0})")]
    Forged(String),
}

/// Checks quotes. Any number of threads may share one.
#[derive(Default)]
pub struct Verifier {
    /// Where the collateral comes from. The model's quotes need none.
    pub source: Option<Source>,
}

impl Verifier {
    /// What `quote` proves at the time `now`.
    pub fn verify(&self, quote: &[u8], allow_model: bool, now: u64) -> Result<Evidence, Refusal> {
        let parsed = parse(quote)?;
        let is_model = model::has_issued(&parsed);
        if is_model && !allow_model {
            return Err(Refusal::Model);
        }
        let verifier = if is_model { QuoteVerifier::new(model::root()) } else { QuoteVerifier::new_prod() };
        let collateral = self.collateral_of(&parsed, now)?;
        // The policy decides about debugging.
        let verified = verifier
            .allow_debug(true)
            .verify(quote, &collateral, now)
            .map_err(|error| classify(format!("{error:#}")))?;
        let report = verified.report.as_sgx().ok_or_else(not_sgx)?;
        Ok(Evidence {
            mrenclave: report.mr_enclave,
            mrsigner: report.mr_signer,
            product_id: report.isv_prod_id,
            security_version: report.isv_svn,
            debug: report.attributes[0] & DEBUG != 0,
            model: is_model,
            report_data: report.report_data,
            tcb_status: verified.status,
            advisories: verified.advisory_ids,
        })
    }

    /// What [`Verifier::verify`] would check `quote` against.
    pub fn collateral(&self, quote: &[u8], now: u64) -> Result<Collateral, Refusal> {
        self.collateral_of(&parse(quote)?, now)
    }

    fn collateral_of(&self, quote: &Quote, now: u64) -> Result<Collateral, Refusal> {
        match &self.source {
            Some(Source::Fixed(collateral)) => Ok(*collateral.clone()),
            _ if model::has_issued(quote) => Ok(model::collateral(&model::Standing::at(now))),
            Some(Source::Service(service)) => service.get(quote).map_err(Refusal::NoCollateral),
            None => Err(Refusal::NoCollateral("give --pccs URL or --collateral FILE".into())),
        }
    }
}

fn parse(quote: &[u8]) -> Result<Quote, Refusal> {
    let quote =
        Quote::parse(quote).map_err(|error| Refusal::Malformed(format!("{error:#}").replace(['\n', '\t'], " ")))?;
    if quote.report.is_sgx() { Ok(quote) } else { Err(not_sgx()) }
}

fn not_sgx() -> Refusal {
    Refusal::Malformed("it is a TDX quote".into())
}

/// The library's errors are only words. They choose our advice here, and never the verdict.
fn classify(reason: String) -> Refusal {
    match reason.to_lowercase() {
        words if words.contains("expired") => Refusal::Expired(reason),
        words if words.contains("revoked") => Refusal::Revoked(reason),
        _ => Refusal::Forged(reason),
    }
}
