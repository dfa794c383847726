//! `cloister attest`.

mod connect;

use std::error::Error;
use std::path::{Path, PathBuf};

use cloister_attestation::certificate::{self, Attested};
use cloister_attestation::{Evidence, Policy, Refusal, Source, Verifier, model, read_file};
use cloister_manifest::Signer;
use jiff::Timestamp;
use serde_json::json;

use crate::{print, say};

/// The status for evidence that is refused.
const REFUSED: u8 = 1;

const EXAMPLE: &str = "\
The status is 0 if the evidence is accepted, 1 if it is refused, and 125 if it could not be checked.

Examples:
  cloister attest policy app.signed > policy.toml
  cloister attest verify quote.bin --policy policy.toml --pccs https://pccs.example:8081
  cloister attest connect db.example:443 --policy policy.toml --collateral collateral.json";

/// Check an enclave's evidence
#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLE)]
pub enum Action {
    /// Check a quote, or a certificate with one in it, against a policy
    #[command(after_help = EXAMPLE)]
    Verify {
        /// The quote, or the certificate in PEM or DER
        file: PathBuf,
        /// Require the quote's data to be these hexadecimal digits and then zeros. Nothing else shows that it is fresh
        #[arg(long, value_name = "HEX", value_parser = parse_report_data)]
        report_data: Option<[u8; 64]>,
        #[command(flatten)]
        check: Check,
    },
    /// Connect to a TLS server, and check the evidence in its certificate
    #[command(after_help = EXAMPLE)]
    Connect(connect::Options),
    /// Print a policy that takes a signed application
    #[command(after_help = EXAMPLE)]
    Policy {
        /// The signed file
        file: PathBuf,
        /// Refuse FILE unless this public key, or the one with this sha256:HEX fingerprint, signed it
        #[arg(long, value_name = "PUBLIC_KEY", value_parser = |text: &str| Signer::try_from(text.to_owned()))]
        signer: Option<Signer>,
        /// Take its signer's later releases of the product too, and not only this measurement
        #[arg(long)]
        by_signer: bool,
        /// Take sgx-model's quotes, which anyone can make
        #[arg(long)]
        allow_model: bool,
    },
    /// Print the collateral for a quote or a certificate, to check it with later or elsewhere
    #[command(after_help = EXAMPLE)]
    Collateral {
        /// The quote or the certificate
        file: PathBuf,
        #[command(flatten)]
        source: CollateralFlags,
    },
    /// Print the root certificate of sgx-model's quotes, for another verifier's tests
    #[command(after_help = "Example:\n  cloister attest model-root > root.pem")]
    ModelRoot,
}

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
struct Judge {
    policy: Policy,
    verifier: Verifier,
    now: u64,
    json: bool,
}

/// What a quote proved, if anything, and why it is refused, if it is.
struct Verdict {
    evidence: Option<Evidence>,
    objection: Option<String>,
}

impl Verdict {
    fn against(reason: impl ToString) -> Self {
        Self { evidence: None, objection: Some(reason.to_string()) }
    }
}

impl Judge {
    fn new(check: &Check) -> Result<Self, Box<dyn Error>> {
        let policy = Policy::parse(&read_file(&check.policy)?);
        let policy = policy.map_err(|reason| format!("cannot use the policy {}: {reason}", check.policy.display()))?;
        let now =
            check.at.map_or_else(cloister_attestation::now, |time| time.as_second().try_into().unwrap_or_default());
        Ok(Self { policy, verifier: check.source.verifier()?, now, json: check.json })
    }

    /// `is_bound` checks the quote's data.
    fn quote(&self, quote: &[u8], is_bound: impl FnOnce(&Evidence) -> Result<(), String>) -> Result<Verdict, String> {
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

    fn certificate(&self, certificate: &[u8]) -> Result<Verdict, String> {
        match Attested::read(certificate) {
            Ok(attested) => {
                self.quote(&attested.quote, |evidence| attested.check(evidence).map_err(|it| it.to_string()))
            }
            Err(fault) => Ok(Verdict::against(fault)),
        }
    }

    /// Tells the user the verdict on `subject`, and returns the status.
    fn announce(&self, subject: &str, Verdict { evidence, objection }: &Verdict) -> Result<u8, Box<dyn Error>> {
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

/// Returns the status to exit with.
pub fn run(action: Action) -> Result<u8, Box<dyn Error>> {
    match action {
        Action::Verify { file, report_data, check } => return verify(&file, report_data, &Judge::new(&check)?),
        Action::Connect(options) => return connect::run(&options),
        Action::Policy { file, signer, by_signer, allow_model } => {
            print(policy(&file, signer.as_ref(), by_signer, allow_model)?)?
        }
        Action::Collateral { file, source } => {
            let bytes = read_file(&file)?;
            let quote =
                certificate::find(&bytes).map_or(Ok(bytes), |found| Attested::read(&found).map(|it| it.quote))?;
            let collateral = source.verifier()?.collateral(&quote, cloister_attestation::now());
            print(format_args!(
                "{:#}\n",
                json!(collateral.map_err(|fault| format!("cannot use {}: {fault}", file.display()))?)
            ))?;
        }
        Action::ModelRoot => print(cloister_certificate::pem("CERTIFICATE", &model::root()))?,
    }
    Ok(0)
}

fn verify(file: &Path, report_data: Option<[u8; 64]>, judge: &Judge) -> Result<u8, Box<dyn Error>> {
    let bytes = read_file(file)?;
    let verdict = match certificate::find(&bytes) {
        Some(_) if report_data.is_some() => {
            return Err("a certificate's quote vouches for its key; leave --report-data out".into());
        }
        Some(certificate) => judge.certificate(&certificate)?,
        None => judge.quote(&bytes, |evidence| match report_data {
            Some(expected) if expected != evidence.report_data => {
                Err("its data is not that of --report-data, so it may be replayed".into())
            }
            _ => Ok(()),
        })?,
    };
    judge.announce(&file.display().to_string(), &verdict)
}

fn policy(file: &Path, signer: Option<&Signer>, by_signer: bool, allow_model: bool) -> Result<String, Box<dyn Error>> {
    let it = crate::measure::of_signed(file, signer)?;
    if it["debug"] == true {
        say("it is a debug enclave, which this policy refuses until you set `allow-debug = true`");
    }
    let measurement = if by_signer { String::new() } else { format!("mrenclave = [{}]\n", it["mrenclave"]) };
    Ok(format!(
        "version = 1\n{measurement}mrsigner = {}\nproduct-id = {}\nlowest-version = {}\n\
         tcb-status = [\"UpToDate\"]\nallow-debug = false\nallow-model = {allow_model}\n",
        it["mrsigner"], it["product_id"], it["security_version"]
    ))
}

fn parse_report_data(text: &str) -> Result<[u8; 64], &'static str> {
    let padded = Some(format!("{text:0<128}")).filter(|_| !text.is_empty() && text.len().is_multiple_of(2));
    padded.and_then(|digits| hex::FromHex::from_hex(digits).ok()).ok_or("give from 1 to 64 bytes, in hexadecimal")
}
