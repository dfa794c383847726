//! `cloister measure`.

use std::error::Error;
use std::path::{Path, PathBuf};

use cloister_builder::{Contents, Identity};
use cloister_manifest::{Manifest, Signer};
use cloister_signer::{Signed, Survey, is_signed};
use serde_json::{Value, json};

use crate::enclave::{self, contents};
use crate::progress::with_bar;
use crate::run::IMAGES;
use crate::{print, say, signer};

/// Print the measurement (MRENCLAVE) of an application's enclave
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cloister measure app.signed --signer release.key.pub")]
pub struct Options {
    /// A signed file, or a manifest to measure as this release would sign it
    file: PathBuf,
    /// Print JSON, with the rest of the enclave's identity
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    expected: signer::Expected,
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let (file, signer) = (&options.file, options.expected.signer.as_ref());
    let report = if signer.is_some() || is_signed(file) { of_signed(file, signer)? } else { of_manifest(file)? };
    let text =
        if options.json { format!("{report:#}") } else { report["mrenclave"].as_str().unwrap_or_default().into() };
    Ok(print(text + "\n")?)
}

/// It is computed afresh from the manifest, so a signer cannot show one manifest and have another measured.
pub fn of_signed(file: &Path, signer: Option<&Signer>) -> Result<Value, Box<dyn Error>> {
    let signed = Signed::open(file, signer)?;
    let enclave = signed.load_enclave()?;
    let contents = Contents { image: enclave.contents.image, ..contents(&signed.manifest, &signed.mounts)? };
    let (measurement, identity) = (contents.measurement()?, Identity::of(&enclave.sigstruct));
    if !identity.is_all_of(&enclave.sigstruct, measurement) || Ok(identity) != enclave::identity(&signed.manifest) {
        let file = file.display();
        return Err(format!("the enclave in {file} is not the one that its manifest describes; sign it again").into());
    }
    let mut report = describe(measurement, identity, &contents);
    report["mrsigner"] = hex::encode(cloister_builder::signer(&enclave.sigstruct)).into();
    Ok(report)
}

fn of_manifest(path: &Path) -> Result<Value, Box<dyn Error>> {
    let survey = Survey::of(&Manifest::read(path)?, &[])?;
    survey.notes().iter().for_each(say);
    let identity =
        enclave::identity(survey.manifest()).map_err(|why| format!("{} has no enclave: {why}", path.display()))?;
    let contents = contents(survey.manifest(), &with_bar(survey.bytes(), |progress| survey.mounts(progress))?)?;
    Ok(describe(contents.measurement()?, identity, &contents))
}

fn describe(measurement: [u8; 32], identity: Identity, contents: &Contents<'_>) -> Value {
    json!({
        "mrenclave": hex::encode(measurement),
        "mrsigner": null,
        "product_id": identity.product_id,
        "security_version": identity.security_version,
        "debug": identity.is_debug,
        "size": contents.size,
        "image_is_of_this_release": contents.image == IMAGES.enclave,
    })
}
