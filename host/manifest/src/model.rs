//! The keys. Their comments are the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use cloister_boot::volume::SealedTo;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Destination, Listen, Mount, Root, ServerIdentity, Signer, fields, network};

/// The newest version of the format, and the one that is written.
pub const VERSION: u32 = 1;

/// What an application runs, sees and may do. A relative path starts at the manifest's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[schemars(title = "Cloister manifest")]
#[schemars(extend("oneOf" = [{ "required": ["program"] }, { "required": ["name"], "not": { "required": ["program"] } }]))]
#[schemars(extend("dependentRequired" = { "groups": ["user"] }))]
pub struct Manifest {
    /// The version of this format.
    #[schemars(range(min = 1, max = VERSION))]
    pub version: u32,
    /// The name of a library or an application. A library has no program.
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// The path of the program to run.
    #[serde(default, deserialize_with = "fields::program")]
    pub program: Option<PathBuf>,
    /// The arguments after the program's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arguments: Vec<String>,
    /// Whether the command line may add arguments once the manifest is signed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_arguments: bool,
    /// The folder that the program starts in. By default that is the manifest's folder.
    #[serde(default, deserialize_with = "fields::some")]
    pub workdir: Option<PathBuf>,
    /// Who the program runs as: `USER[:GROUP]`, by name or number. By default that is whoever starts it.
    #[schemars(length(min = 1))]
    pub user: Option<String>,
    /// More groups for the user, by number.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(inner(range(max = u32::MAX - 1)))]
    pub groups: Vec<u32>,
    /// The name of the machine. By default that is the host's.
    #[serde(default, deserialize_with = "fields::hostname")]
    #[schemars(length(min = 1))]
    pub hostname: Option<String>,
    /// A number to raise with each fix for security, so that older releases can be refused.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = u32::MAX))]
    pub security_version: u32,
    /// The signal that the program gets when Cloister is sent SIGTERM.
    pub stop_signal: Option<StopSignal>,
    /// The program's variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub environment: Environment,
    /// The program's file tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Files,
    /// What the program may do on the host's network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    /// What the application as a whole may use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// What may be executed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Code,
    /// Encrypted volumes. Whoever runs the program gives their keys.
    #[serde(default, rename = "volume", skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    /// An encrypted volume that makes all that is read-only writable, and keeps the changes.
    pub layer: Option<Layer>,
    /// The enclave that runs it on SGX, once it is signed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enclave: Enclave,
    /// The key server that gives the enclave its secrets, once it has attested.
    pub key_server: Option<KeyServer>,
    /// A key and a certificate that the enclave makes, with its evidence in the certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attested_tls: AttestedTls,
    /// Files that are trusted by their publisher's signature.
    #[serde(default, rename = "library", skip_serializing_if = "is_default")]
    pub libraries: Vec<Library>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            version: VERSION,
            name: None,
            program: None,
            arguments: Vec::new(),
            more_arguments: false,
            workdir: None,
            user: None,
            groups: Vec::new(),
            hostname: None,
            security_version: 0,
            stop_signal: None,
            environment: Environment::default(),
            files: Files::default(),
            network: Network::default(),
            limits: Limits::default(),
            code: Code::default(),
            volumes: Vec::new(),
            layer: None,
            enclave: Enclave::default(),
            key_server: None,
            attested_tls: AttestedTls::default(),
            libraries: Vec::new(),
        }
    }
}

impl Manifest {
    /// The host files of the volumes and the layer, each with the key that names it.
    pub fn volume_files(&self) -> impl Iterator<Item = (&Path, &'static str)> {
        let volumes = self.volumes.iter().map(|volume| (&*volume.file, "volume.file"));
        volumes.chain(self.layer.iter().map(|layer| (&*layer.file, "layer.file")))
    }

    /// The same files, to be changed.
    pub fn volume_files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.volumes.iter_mut().map(|volume| &mut volume.file).chain(self.layer.iter_mut().map(|layer| &mut layer.file))
    }
}

/// `[environment]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    /// Variables and their values.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::variables")]
    pub set: BTreeMap<String, String>,
    /// Variables to take from the host, where it has them. They replace those in `set`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::variable_names")]
    pub pass: Vec<String>,
}

/// `[files]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Files {
    /// Read-only files and folders that signing hashes, and that are then checked as they are used.
    #[serde(skip_serializing_if = "is_default")]
    pub trusted: Vec<Mount>,
    /// Files and folders that the program may read. They are not checked.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: Vec<Mount>,
    /// Files and folders that the program may read and change. They are not checked.
    #[serde(skip_serializing_if = "is_default")]
    pub writable: Vec<Mount>,
    /// Where to put private, writable folders in memory, besides /tmp, /var/tmp and /dev/shm.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::list")]
    pub memory: Vec<PathBuf>,
    /// Symbolic links to make, and their targets. Those on the way to a listed path are made anyway.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::links")]
    pub links: BTreeMap<PathBuf, PathBuf>,
}

/// `[network]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Where others may reach the program: `[ADDR:]PORT`, on loopback unless ADDR is given.
    #[serde(
        skip_serializing_if = "is_default",
        serialize_with = "network::write_listen",
        deserialize_with = "fields::list"
    )]
    #[schemars(with = "Vec<String>")]
    pub listen: Vec<Listen>,
    /// What the program may reach: `HOST:PORT`, where HOST is a name, an address or a range.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::list")]
    #[schemars(with = "Vec<String>")]
    pub connect: Vec<Destination>,
    /// Whether it may use all of the network.
    #[serde(skip_serializing_if = "is_default")]
    pub all: bool,
}

/// `[limits]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The memory of all processes together, such as "512M" or "4G".
    #[serde(skip_serializing_if = "is_default", with = "fields::memory")]
    #[schemars(with = "String")]
    pub memory: Option<u64>,
    /// The threads of all processes together.
    #[schemars(range(max = u32::MAX))]
    pub threads: Option<NonZeroU32>,
}

/// `[code]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Code {
    /// Whether every process must be a domain, which cannot reach another's memory or the kernel's.
    #[serde(skip_serializing_if = "is_default")]
    pub domains_only: bool,
    /// Whether memory that the program wrote, or a file that is not trusted, may be executed.
    #[serde(skip_serializing_if = "is_default")]
    pub generate: bool,
    /// The programs that `execve` may start, besides `program`. A folder stands for all that is in it.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::list")]
    pub programs: Vec<PathBuf>,
}

/// An encrypted volume, and where the program sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[schemars(extend("dependentSchemas" = {
    "root": { "required": ["read-only"], "properties": { "read-only": { "const": true } } }
}))]
pub struct Volume {
    /// The host's file, which `cloister volume create` makes.
    #[serde(deserialize_with = "fields::one")]
    pub file: PathBuf,
    /// Where the program sees it.
    #[serde(deserialize_with = "fields::one")]
    pub folder: PathBuf,
    /// Whether the program may only read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// The root that a read-only volume must have, which fixes all that is in it.
    #[serde(default, deserialize_with = "fields::some")]
    #[schemars(with = "Option<String>")]
    pub root: Option<Root>,
    /// Whom the enclave seals its key to. Then no one gives a key, and the first run makes the volume.
    pub seal: Option<Seal>,
    /// The name of its key on the key server, which then keeps its latest root too.
    #[serde(default, deserialize_with = "fields::some_name")]
    pub secret: Option<String>,
}

/// `[layer]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    /// The host's file, which `cloister volume create` makes.
    #[serde(deserialize_with = "fields::one")]
    pub file: PathBuf,
    /// Whom the enclave seals its key to. Then no one gives a key, and the first run makes the volume.
    pub seal: Option<Seal>,
    /// The name of its key on the key server, which then keeps its latest root too.
    #[serde(default, deserialize_with = "fields::some_name")]
    pub secret: Option<String>,
}

/// Who can unseal a key: "enclave" or "signer".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "comments would make the schema a list of choices")]
pub enum Seal {
    Enclave,
    Signer,
}

impl From<Seal> for SealedTo {
    fn from(seal: Seal) -> Self {
        match seal {
            Seal::Enclave => Self::Enclave,
            Seal::Signer => Self::Signer,
        }
    }
}

/// `[enclave]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Enclave {
    /// Which of the signer's products it is. Enclaves share what is sealed to their signer only within a product.
    #[serde(skip_serializing_if = "is_default")]
    pub product_id: u16,
    /// Whether the host may read and write its memory.
    #[serde(skip_serializing_if = "is_default")]
    pub debug: bool,
    /// Whether a host may confine it by a protection key. The host can then learn which of its pages hold the bytes of WRPKRU.
    #[serde(skip_serializing_if = "is_default")]
    pub inspector: bool,
    /// The size of each process's range of addresses: a power of two from "256M" to "64T", which is the default.
    #[serde(skip_serializing_if = "is_default", serialize_with = "fields::memory::serialize")]
    #[serde(deserialize_with = "fields::enclave_size")]
    #[schemars(with = "String")]
    pub size: Option<u64>,
}

/// `[key-server]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyServer {
    /// The server's public key, as `cloister keyserver init` prints it. The enclave takes secrets from no other.
    #[serde(deserialize_with = "fields::one")]
    #[schemars(with = "String")]
    pub identity: ServerIdentity,
    /// The application's name on the server.
    #[serde(deserialize_with = "fields::name")]
    pub application: String,
    /// The secrets that become files in /dev/secrets.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "fields::names")]
    pub files: Vec<String>,
    /// Variables, each with the name of the secret that is its value.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "fields::secret_variables")]
    pub variables: BTreeMap<String, String>,
}

/// `[attested-tls]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttestedTls {
    /// The host names and addresses in /dev/tls/certificate.pem, whose key is /dev/tls/key.pem.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "fields::tls_names")]
    pub names: Vec<String>,
}

/// A signal that asks a program to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs, reason = "comments would make the schema a list of choices")]
pub enum StopSignal {
    SigHup = 1,
    SigInt = 2,
    SigQuit = 3,
    SigUsr1 = 10,
    SigUsr2 = 12,
    SigTerm = 15,
    SigWinch = 28,
}

impl StopSignal {
    /// Reads a number, or a name with or without `SIG`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let all =
            [Self::SigHup, Self::SigInt, Self::SigQuit, Self::SigUsr1, Self::SigUsr2, Self::SigTerm, Self::SigWinch];
        let is_it = |signal: &Self| {
            let name = format!("{signal:?}");
            text.parse() == Ok(*signal as u8) || [&name, &name[3..]].iter().any(|name| name.eq_ignore_ascii_case(text))
        };
        all.into_iter().find(is_it).ok_or("give SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2 or SIGWINCH")
    }
}

/// A library that its publisher signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Library {
    /// The name in the library's own manifest.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The library's signed file.
    #[serde(deserialize_with = "fields::one")]
    pub signed: PathBuf,
    /// The publisher's public key: a file, or its fingerprint as `sha256:HEX`.
    #[schemars(with = "String")]
    pub signer: Signer,
    /// The lowest security version to accept.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    pub lowest_version: u32,
    /// The folder that all of the library's files must lie in.
    #[serde(deserialize_with = "fields::one")]
    pub folder: PathBuf,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
