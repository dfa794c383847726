//! `cloister pack`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use cloister_attestation::https::Replicas;
use cloister_launcher::{AttestationRequest, Platform};
use cloister_oci::pack::{Cluster, Order};
use cloister_signer::Signed;

use crate::{print, say, signer};

/// Where distributions keep the system's certificates.
const SYSTEM_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

const EXAMPLE: &str = "\
Example:
  cloister pack app.signed -o image --platform sgx --kubernetes --repository registry.example/app
  skopeo copy --preserve-digests oci:image docker://registry.example/app
  kubectl apply -f image/kubernetes.json";

/// Write an OCI image that runs a signed application, and print its digest
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Options {
    /// The signed file
    file: PathBuf,
    /// The folder to write the layout to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    expected: signer::Expected,
    /// What the container runs it on: direct, sgx or sgx-model
    #[arg(long, env = "CLOISTER_PLATFORM", default_value = "direct", value_parser = crate::run::parse_platform)]
    platform: Platform,
    /// The key server that the container asks. Repeat it for each replica
    #[arg(long, value_name = "URL")]
    key_server: Vec<String>,
    /// The PEM certificates that it trusts for that [default: this system's]
    #[arg(long, value_name = "FILE", requires = "key_server")]
    key_server_ca: Option<PathBuf>,
    /// Also write DIR/kubernetes.json, with a Deployment and a Service
    #[arg(long)]
    kubernetes: bool,
    /// Their name [default: the manifest's `name`, or else FILE's]
    #[arg(long, requires = "kubernetes")]
    name: Option<String>,
    /// Where the cluster will pull the image from [default: the name]
    #[arg(long, value_name = "IMAGE", requires = "kubernetes")]
    repository: Option<String>,
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let signed = Signed::open(&options.file, options.expected.signer.as_ref())?;
    check(options, &signed)?;
    let own_name =
        signed.manifest.name.clone().unwrap_or(options.file.file_stem().unwrap_or_default().display().to_string());
    let name = options.name.clone().unwrap_or(own_name.to_lowercase().replace([' ', '.', '_'], "-"));
    let system =
        SYSTEM_AUTHORITIES.into_iter().map(PathBuf::from).find(|file| file.exists() && !options.key_server.is_empty());
    let command = PathBuf::from("/proc/self/exe");
    let order = Order {
        signed: &signed,
        libraries: libraries(&command)
            .map_err(|error| format!("cannot list the libraries that Cloister needs: {error}"))?,
        command,
        platform: options.platform.name(),
        key_servers: &options.key_server,
        authority: options.key_server_ca.clone().or(system),
        kubernetes: options
            .kubernetes
            .then(|| Cluster { name: &name, repository: options.repository.as_ref().unwrap_or(&name) }),
    };
    let packed = order.write(&options.output)?;
    packed.notes.iter().for_each(say);
    Ok(print(format_args!("{}\n", packed.digest))?)
}

/// Finds now what would stop every container.
fn check(options: &Options, signed: &Signed) -> Result<(), Box<dyn Error>> {
    let manifest = &signed.manifest;
    manifest.program.as_ref().ok_or_else(|| cloister_launcher::Error::Library(options.file.clone()))?;
    let (secrets, tls_names) = (manifest.key_server.clone(), manifest.attested_tls.names.clone());
    AttestationRequest { key_servers: options.key_server.clone(), secrets, tls_names, ..Default::default() }
        .check(options.platform)?;
    Replicas::new(&options.key_server, options.key_server_ca.as_deref())?;
    let mut seals =
        manifest.volumes.iter().map(|volume| volume.seal).chain(manifest.layer.iter().map(|layer| layer.seal));
    match options.platform {
        Platform::Direct if seals.any(|seal| seal.is_some()) => {
            Err("a sealed volume takes an enclave; choose --platform sgx".into())
        }
        Platform::Direct => Ok(()),
        Platform::Sgx | Platform::SgxModel => Ok(signed.load_enclave().map(drop)?),
    }
}

/// What the dynamic linker loads for `command`, as `ldd` lists it: each name, and its file.
fn libraries(command: &Path) -> std::io::Result<Vec<(PathBuf, PathBuf)>> {
    let listing = Command::new(command).env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD").output()?.stdout;
    let entry = |line: &str| {
        let (entry, _address) = line.trim().rsplit_once(" (")?;
        let (name, file) = entry.split_once(" => ").unwrap_or((entry, entry));
        file.starts_with('/').then(|| (name.into(), file.into()))
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(entry).collect())
}
