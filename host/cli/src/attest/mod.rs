//! `cloister attest`.

mod connect;
mod judge;

use std::error::Error;
use std::path::{Path, PathBuf};

use cloister_attestation::certificate::{self, Attested};
use cloister_attestation::{model, read_file};
use cloister_manifest::Signer;
pub use judge::CollateralFlags;
use judge::{Check, Judge};
use serde_json::json;

use crate::{print, say, signer};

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
        #[command(flatten)]
        expected: signer::Expected,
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

/// Returns the status to exit with.
pub fn run(action: Action) -> Result<u8, Box<dyn Error>> {
    match action {
        Action::Verify { file, report_data, check } => return verify(&file, report_data, &Judge::new(&check)?),
        Action::Connect(options) => return connect::run(&options),
        Action::Policy { file, expected, by_signer, allow_model } => {
            print(policy(&file, expected.signer.as_ref(), by_signer, allow_model)?)?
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
