//! The keys of Guardians and of those who adapt programs for them: Ed25519, in PEM files as OpenSSL writes them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use cloister_guardian_format::{SigningKey, VerifyingKey};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes};

use crate::Error;
use crate::file::{self, Old};

/// The most that is read of a key file.
const MAX_FILE: usize = 16 << 10;

/// What a key is for.
#[derive(Clone, Copy)]
pub enum Role {
    /// It opens adapted programs.
    Guardian,
    /// It signs them.
    Signer,
}

impl Role {
    /// The private key in the file that is named, or else the user's own, which is made on first use.
    pub fn private(self, path: Option<&Path>) -> Result<SigningKey, Error> {
        let path = path.map_or_else(|| self.own_key(), |path| Ok(path.into()))?;
        SigningKey::from_pkcs8_pem(&text(&path)?).map_err(|_| Error::Key { path, kind: "a private" })
    }

    /// The same, for a public key.
    pub fn public(self, path: Option<&Path>) -> Result<VerifyingKey, Error> {
        let Some(path) = path else { return Ok(self.private(None)?.verifying_key()) };
        let key = VerifyingKey::from_public_key_pem(&text(path)?).ok().filter(|key| !key.is_weak());
        key.ok_or_else(|| Error::Key { path: path.into(), kind: "a public" })
    }

    fn own_key(self) -> Result<PathBuf, Error> {
        let under = |name, rest| Some(Path::new(&env::var_os(name).filter(|value| !value.is_empty())?).join(rest));
        let folder = under("XDG_CONFIG_HOME", "cloister").filter(|folder| folder.is_absolute());
        let folder = folder.or_else(|| under("HOME", ".config/cloister")).ok_or(Error::NoHome)?;
        let path = folder.join(match self {
            Self::Guardian => "guardian.key",
            Self::Signer => "guardian-signer.key",
        });
        if !path.exists() {
            fs::create_dir_all(&folder).map_err(|cause| Error::at(&folder, cause))?;
            // Another command may be quicker.
            create(&path).map(drop).or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
        }
        Ok(path)
    }
}

/// Writes a new key to `path`, and its public half to the path that this gives. It replaces nothing.
pub fn create(path: &Path) -> Result<PathBuf, Error> {
    let public_path = path.with_added_extension("pub");
    if let Some(taken) = [path, &public_path].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::at(taken, io::Error::other("it already exists, and a key replaces nothing")));
    }
    let key = KeypairBytes { secret_key: random()?, public_key: None };
    let private = key.to_pkcs8_pem(LineEnding::LF).ok();
    let public = SigningKey::from_bytes(&key.secret_key).verifying_key().to_public_key_pem(LineEnding::LF).ok();
    let (private, public) = private.zip(public).ok_or_else(|| Error::at(path, io::ErrorKind::InvalidData.into()))?;
    file::write(path, private.as_bytes(), 0o600, Old::Keep)?;
    file::write(&public_path, public.as_bytes(), 0o666, Old::Keep).map(|()| public_path)
}

/// Fresh random bytes.
pub fn random() -> Result<[u8; 32], Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(Error::Random)
}

fn text(path: &Path) -> Result<String, Error> {
    let bytes = file::read(path, file::open(path), MAX_FILE)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned())
}
