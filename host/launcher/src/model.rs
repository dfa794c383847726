//! The machine that the SGX model plays.

use std::env;
use std::fs::DirBuilder;
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cloister_sgx_model::Settings;
use cloister_volumes::{KeySource, create_key};
use rustix::process::{dumpable_behavior, set_dumpable_behavior};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::Error;
use crate::error::Step;

/// What the user asks of the model.
#[derive(Clone, Debug, Default)]
pub struct ModelRequest {
    /// The file that holds the machine's secret, in place of the user's usual one.
    pub secret_file: Option<PathBuf>,
    /// All but the secret.
    pub settings: Settings,
}

impl ModelRequest {
    /// A user with no home to keep a secret in gets a new machine for each run, unless the run `seals` a volume's key.
    pub fn settings(&self, seals: bool) -> Result<Settings, Error> {
        let secret = match (&self.secret_file, usual_file()) {
            (Some(path), _) => secret(path)?,
            (None, Some(path)) if seals || path.exists() => secret(&path)?,
            (None, None) if seals => return Err(Error::NoModelSecret),
            (None, path) => path.and_then(|path| secret(&path).ok()).map_or_else(passing_secret, Ok)?,
        };
        Ok(Settings { secret, ..self.settings })
    }
}

/// Makes the file's folder, but never the home folder.
fn usual_file() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home = || Some(folder("HOME").filter(|home| home.is_dir())?.join(".local/state"));
    let folder = folder("XDG_STATE_HOME").or_else(in_home)?.join("cloister");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    Some(folder.join("model-secret"))
}

/// Reads a file in the format of a volume's key, which it makes if need be.
fn secret(path: &Path) -> Result<[u8; 32], Error> {
    if !path.exists() {
        let before = dumpable_behavior();
        let made = create_key(path);
        // The child of a process that cannot be dumped may not set up its own user namespace.
        before.and_then(set_dumpable_behavior).step("make the model's secret")?;
        // Another run may have made it meanwhile.
        made.or_else(|error| if path.exists() { Ok(()) } else { Err(Error::ModelSecret(error)) })?;
    }
    let mut secret = [0; _];
    for mut pipe in KeySource::File(path.into()).send(1).map_err(Error::ModelSecret)? {
        pipe.read_exact(&mut secret).step("read the model's secret")?;
    }
    Ok(secret)
}

fn passing_secret() -> Result<[u8; 32], Error> {
    let mut secret = [0; 32];
    getrandom(&mut secret, GetRandomFlags::empty()).step("make the model's secret")?;
    Ok(secret)
}
