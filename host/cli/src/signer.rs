//! `--signer`, for the commands that read a signed file.

use cloister_manifest::Signer;

#[derive(clap::Args)]
pub struct Expected {
    /// Refuse FILE unless this public key, or the one with this sha256:HEX fingerprint, signed it
    #[arg(long, value_name = "PUBLIC_KEY", value_parser = |text: &str| Signer::try_from(text.to_owned()))]
    pub signer: Option<Signer>,
}
