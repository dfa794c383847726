//! `cloister sign`.

use std::error::Error;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use cloister_builder::Identity;
use cloister_manifest::{Enclave, Manifest};
use cloister_signer::{Draft, Output, PrivateKey, PublicKey, Survey, is_signed};
use indicatif::HumanBytes;

use crate::progress::with_bar;
use crate::{enclave, say};

const EXAMPLES: &str = "Example:
  cloister sign app.toml --key release.key -o app.signed

Example, with an outside signer such as an HSM:
  cloister sign app.toml --public-key hsm.pub --to-sign app.bytes -o app.draft
  openssl dgst -sha256 -sign hsm.key -out app.signature app.bytes
  cloister sign app.draft --signature app.signature -o app.signed";

/// Hash a manifest's trusted files, and sign them with it
#[derive(clap::Args)]
#[command(group = ArgGroup::new("signer").required(true), after_help = EXAMPLES)]
pub struct Options {
    /// The manifest, or with --signature the draft
    file: PathBuf,
    /// Where to write the signed file, or with --public-key the draft
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The private key to sign with
    #[arg(long, group = "signer")]
    key: Option<PathBuf>,
    /// Sign this security version in place of the manifest's
    #[arg(long, value_name = "NUMBER", conflicts_with = "signature")]
    security_version: Option<u32>,
    /// Write a draft for the outside signer that has this public key
    #[arg(long, value_name = "KEY", group = "signer", requires = "to_sign")]
    public_key: Option<PathBuf>,
    /// Where to write the bytes that the outside signer must sign
    #[arg(long, value_name = "FILE", conflicts_with_all = ["key", "signature"])]
    to_sign: Option<PathBuf>,
    /// Check the outside signer's signature in this file, and attach it to the draft
    #[arg(long, value_name = "FILE", group = "signer")]
    signature: Option<PathBuf>,
    /// Leave out the enclave, so that the file is smaller and runs only on the direct platform
    #[arg(long, conflicts_with_all = ["signature", "enclave_to_sign"])]
    no_enclave: bool,
    /// Give the draft an enclave, and write here what the outside signer must sign for it
    #[arg(long, value_name = "FILE", requires = "public_key")]
    enclave_to_sign: Option<PathBuf>,
    /// The outside signer's signature for the enclave
    #[arg(long, value_name = "FILE", requires = "signature")]
    enclave_signature: Option<PathBuf>,
}

/// Signs, or does one of the two steps around an outside signer.
pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    if let Some(key) = &options.key {
        sign(options, key)?;
    } else if let Some((key, to_sign)) = options.public_key.as_ref().zip(options.to_sign.as_ref()) {
        prepare(options, key, to_sign)?;
    } else if let Some(signature) = &options.signature {
        attach(options, signature)?;
    }
    Ok(())
}

fn sign(options: &Options, key_path: &Path) -> Result<(), Box<dyn Error>> {
    let (key, output) = (PrivateKey::read(key_path)?, Output::replacing(&options.output, &[&options.file])?);
    let unwanted = (key_path, "the private key, which is not safe among a program's files");
    let (draft, summary) = draft(options, key.public(), &output, unwanted)?;
    draft.sign(&key, &output)?;
    say(format_args!("wrote {}: {summary}, signed by {}", options.output.display(), key.public().fingerprint()));
    Ok(())
}

fn prepare(options: &Options, key_path: &Path, to_sign: &Path) -> Result<(), Box<dyn Error>> {
    let (key, output) = (PublicKey::read(key_path)?, Output::replacing(&options.output, &[&options.file])?);
    let request = Output::replacing(to_sign, &[&options.file, &options.output])?;
    let (draft, summary) = draft(options, &key, &output, (request.path(), "the output"))?;
    if let Some((path, message)) = options.enclave_to_sign.as_ref().zip(draft.enclave_message()) {
        Output::replacing(path, &[&options.file, &options.output, to_sign])?.write(message)?;
    }
    draft.write_unsigned(&output)?;
    request.write(draft.message())?;
    let (draft, to_sign) = (options.output.display(), to_sign.display());
    say(format_args!("wrote {draft}: {summary}; have {to_sign} signed, then attach the result with --signature"));
    Ok(())
}

fn attach(options: &Options, signature: &Path) -> Result<(), Box<dyn Error>> {
    let draft = Draft::open(&options.file)?;
    let of_enclave = options.enclave_signature.as_deref();
    let inputs: Vec<_> = [signature].into_iter().chain(of_enclave).collect();
    draft.attach(signature, of_enclave, &Output::replacing(&options.output, &inputs)?)?;
    say(format_args!("wrote {}, signed by {}", options.output.display(), draft.signer().fingerprint()));
    Ok(())
}

/// Hashes the manifest's files, without the output and `unwanted`. Returns a few words on them too.
fn draft(
    options: &Options,
    key: &PublicKey,
    output: &Output,
    unwanted: (&Path, &'static str),
) -> Result<(Draft, String), Box<dyn Error>> {
    if is_signed(&options.file) {
        return Err(cloister_signer::Error::NotManifest(options.file.clone()).into());
    }
    let mut manifest = Manifest::read(&options.file)?;
    manifest.security_version = options.security_version.unwrap_or(manifest.security_version);
    let survey = Survey::of(&manifest, &[(output.path(), "the output"), unwanted])?;
    survey.notes().iter().for_each(say);
    let (files, bytes, version) = (survey.files(), survey.bytes(), manifest.security_version);
    let plural = if files == 1 { "" } else { "s" };
    let summary = format!("{files} file{plural}, {}, security version {version}", HumanBytes(bytes));
    let identity = enclave_identity(options, key, survey.manifest())?;
    let mut draft = with_bar(bytes, |progress| survey.hash(key, output, progress))?;
    if let Some(identity) = identity {
        draft.add_enclave(enclave::contents(survey.manifest(), draft.mounts())?, identity)?;
    }
    Ok((draft, summary))
}

/// An application gets an enclave unless the user declines. If it cannot, that is an error only where one was asked for.
fn enclave_identity(options: &Options, key: &PublicKey, manifest: &Manifest) -> Result<Option<Identity>, String> {
    let is_asked = options.enclave_to_sign.is_some() || manifest.enclave != Enclave::default();
    if options.no_enclave || manifest.program.is_none() && !is_asked {
        return Ok(None);
    }
    let identity = if key.exponent() != 3 {
        Err("SGX takes only a key with the exponent 3, as `cloister key new --signing` makes")
    } else if options.public_key.is_some() && options.enclave_to_sign.is_none() {
        Err("an outside signer must sign that too; add --enclave-to-sign")
    } else {
        enclave::identity(manifest)
    };
    match identity {
        Ok(identity) => Ok(Some(identity)),
        Err(why) if is_asked => Err(format!("cannot give {} an enclave: {why}", options.file.display())),
        Err(why) => {
            say(format_args!("the file gets no enclave, and so runs only on the direct platform: {why}"));
            Ok(None)
        }
    }
}
