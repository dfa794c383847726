//! The flags that give a program volumes.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use cloister_launcher::{PerVolume, VolumeRequest};
use cloister_manifest::{Mount, Root, Seal, Volume};
use cloister_volumes::KeySource;

#[derive(Args)]
pub struct VolumeFlags {
    /// Show an encrypted volume as the folder GUEST
    #[arg(long, value_name = "FILE:GUEST", value_parser = volume(false))]
    volume: Vec<Volume>,
    /// The same, read-only. Several runs can then share it
    #[arg(long, value_name = "FILE:GUEST", value_parser = volume(true))]
    ro_volume: Vec<Volume>,
    /// Make all that is read-only writable, and keep the changes in this volume
    #[arg(long, value_name = "FILE")]
    layer: Option<PathBuf>,
    /// The key of the volume at GUEST (/ is the layer), or else of all that have no other
    #[arg(long, value_name = "KEY[:GUEST]", value_parser = per_volume(|path| Ok(KeySource::File(path))))]
    key_file: Vec<PerVolume<KeySource>>,
    /// Read such a key from this descriptor instead
    #[arg(long, value_name = "NUMBER[:GUEST]", value_parser = per_volume(descriptor))]
    key_fd: Vec<PerVolume<KeySource>>,
    /// On SGX, keep the volume's key in FILE.seal, sealed to this `enclave` or to its `signer`. The first run makes both files
    #[arg(long, value_name = "enclave|signer[:GUEST]", value_parser = per_volume(seal))]
    seal: Vec<PerVolume<Seal>>,
    /// Refuse the volume unless it has this root. Nothing else detects an old copy
    #[arg(long, value_name = "ROOT[:GUEST]", value_parser = per_volume(|text| Root::parse(&text.to_string_lossy())))]
    expect_root: Vec<PerVolume<Root>>,
    /// Write the volume's root to this file when the program has ended
    #[arg(long, value_name = "FILE[:GUEST]", value_parser = per_volume(Ok))]
    root_file: Vec<PerVolume<PathBuf>>,
}

impl From<VolumeFlags> for VolumeRequest {
    fn from(flags: VolumeFlags) -> Self {
        Self {
            volumes: [flags.volume, flags.ro_volume].concat(),
            layer: flags.layer,
            layer_secret: None,
            keys: [flags.key_file, flags.key_fd].concat(),
            seals: flags.seal,
            expected_roots: flags.expect_root,
            root_files: flags.root_file,
        }
    }
}

fn volume(read_only: bool) -> impl TypedValueParser<Value = Volume> {
    OsStringValueParser::new().try_map(move |text| match Mount::parse(&text) {
        Ok(Mount { host, guest: Some(folder) }) => {
            Ok(Volume { file: host, folder, read_only, root: None, seal: None, secret: None })
        }
        _ => Err("give the volume's file and then its folder, which starts with /, as in data.vol:/data"),
    })
}

fn per_volume<T: Clone + Send + Sync + 'static>(
    read: fn(PathBuf) -> Result<T, &'static str>,
) -> impl TypedValueParser<Value = PerVolume<T>> {
    OsStringValueParser::new().try_map(move |text| PerVolume::parse(&text, read))
}

fn descriptor(text: PathBuf) -> Result<KeySource, &'static str> {
    text.to_string_lossy().parse().map(KeySource::Descriptor).or(Err("a descriptor is a number from 0 to 65535"))
}

fn seal(text: PathBuf) -> Result<Seal, &'static str> {
    match text.to_str() {
        Some("enclave") => Ok(Seal::Enclave),
        Some("signer") => Ok(Seal::Signer),
        _ => Err("a key is sealed to `enclave` or to `signer`"),
    }
}
