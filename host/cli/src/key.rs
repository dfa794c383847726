//! `cloister key`.

use std::error::Error;
use std::path::PathBuf;

use cloister_signer::PrivateKey;

use crate::say;

/// Make keys
#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLE)]
pub enum Action {
    /// Make a key. It never replaces a file
    #[command(after_help = EXAMPLE)]
    New(Kind),
}

const EXAMPLE: &str = "Example:\n  cloister key new --signing release.key\n  cloister key new --volume data.key";

/// Exactly one of these is given.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Kind {
    /// Write a private key for `cloister sign` to KEY, and its public half to KEY.pub
    #[arg(long, value_name = "KEY")]
    signing: Option<PathBuf>,
    /// Write a key for `cloister volume` to KEY
    #[arg(long, value_name = "KEY")]
    volume: Option<PathBuf>,
    /// Write a private key for `cloister guardian` to KEY, and its public half to KEY.pub
    #[arg(long, value_name = "KEY")]
    guardian: Option<PathBuf>,
}

/// Makes the key.
pub fn run(Action::New(kind): Action) -> Result<(), Box<dyn Error>> {
    if let Some(path) = kind.signing {
        let (public, public_path) = PrivateKey::create(&path)?;
        let (private, public, fingerprint) = (path.display(), public_path.display(), public.fingerprint());
        say(format_args!("wrote {private}, which is secret, and {public}, which has the fingerprint {fingerprint}"));
    }
    if let Some(path) = kind.volume {
        cloister_volumes::create_key(&path)?;
        say(format_args!(
            "wrote {}, which is secret; keep a copy, since nothing else opens its volumes",
            path.display()
        ));
    }
    if let Some(path) = kind.guardian {
        let public = cloister_guardian_adapter::keys::create(&path)?;
        say(format_args!("wrote {}, which is secret, and {}", path.display(), public.display()));
    }
    Ok(())
}
