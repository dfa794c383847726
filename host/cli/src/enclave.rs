//! The enclave that a manifest describes.

use cloister_builder::{Contents, Identity};
use cloister_enclave_abi::DEFAULT_SIZE;
use cloister_launcher::measured_bytes;
use cloister_manifest::Manifest;
use cloister_signed::Mount;

use crate::run::IMAGES;

/// What SIGSTRUCT says of a manifest's enclave, or why it can have none.
pub fn identity(manifest: &Manifest) -> Result<Identity, &'static str> {
    manifest.program.as_ref().ok_or("it is a library, which runs in its application's")?;
    let security_version =
        manifest.security_version.try_into().or(Err("SGX takes no `security-version` above 65535; lower it"))?;
    Ok(Identity { product_id: manifest.enclave.product_id, security_version, is_debug: manifest.enclave.debug })
}

/// The enclave that this release makes of a canonical manifest.
pub fn contents(manifest: &Manifest, mounts: &[Mount]) -> Result<Contents<'static>, cloister_launcher::Error> {
    let size = manifest.enclave.size.map_or(DEFAULT_SIZE, |size| size.try_into().unwrap_or(usize::MAX));
    let contents = Contents::new(IMAGES.enclave, measured_bytes(manifest, mounts)?, size);
    Ok(Contents { has_inspector: manifest.enclave.inspector, ..contents })
}
