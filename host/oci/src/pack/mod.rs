//! Packs a signed application, with Cloister itself, as an OCI layout. No clock, owner or order of the host's gets into it.

mod contents;
mod kubernetes;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use cloister_manifest::Manifest;
use cloister_signer::Signed;
use contents::{Contents, Item, Layer};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::draft::Draft;
use crate::{Digesting, Error, fault};

/// Places in the image.
const COMMAND: &str = "/usr/local/bin/cloister";
const LIBRARIES: &str = "/usr/local/lib/cloister";
const SIGNED: &str = "/etc/cloister/app.signed";
const AUTHORITY: &str = "/etc/cloister/key-server.pem";
const KEY: &str = "/run/secrets/cloister/key";
const STATE: &str = "/var/lib/cloister";
/// The user and the group that Cloister runs as.
const USER: u64 = 65532;

/// Marks a layout as one that may be replaced.
const ANNOTATION: &str = "cloister.signer";
const OBJECTS: &str = "kubernetes.json";

/// What to pack.
pub struct Order<'a> {
    /// The application.
    pub signed: &'a Signed,
    /// The `cloister` command.
    pub command: PathBuf,
    /// What that loads: the name by which it asks for each, and the host's file.
    pub libraries: Vec<(PathBuf, PathBuf)>,
    /// The platform's name.
    pub platform: &'a str,
    /// The URLs of the key server.
    pub key_servers: &'a [String],
    /// The certificates to trust for it.
    pub authority: Option<PathBuf>,
    /// The objects to write, if any.
    pub kubernetes: Option<Cluster<'a>>,
}

/// What a cluster calls the application.
pub struct Cluster<'a> {
    /// The objects' name.
    pub name: &'a str,
    /// Where the image will be pulled from.
    pub repository: &'a str,
}

/// What was written.
pub struct Packed {
    /// The digest of the image's manifest.
    pub digest: String,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl Order<'_> {
    /// Writes the layout to `output`, whole or not at all. It replaces only an earlier one of ours.
    pub fn write(&self, output: &Path) -> Result<Packed, Error> {
        self.try_write(output).map_err(|reason| Error(format!("cannot pack {}: {reason}", self.signed.path.display())))
    }

    fn try_write(&self, output: &Path) -> io::Result<Packed> {
        if output.symlink_metadata().is_ok() && !is_replaceable(output) {
            return fault(format!(
                "{} exists, and is not only what `cloister pack` wrote; choose another -o",
                output.display()
            ));
        }
        self.kubernetes.iter().try_for_each(Cluster::check)?;
        let mut contents = Contents::of(self)?;
        let draft = Draft::new(&std::path::absolute(output)?.with_file_name(""), ".packing")?;
        let blobs = Blobs(draft.path().join("new/blobs/sha256"));
        fs::create_dir_all(&blobs.0)?;

        let [runtime, application] =
            [Layer::Runtime, Layer::Application].map(|layer| blobs.layer(contents.items_of(layer)));
        let (layers, unpacked): (Vec<_>, Vec<_>) = [runtime?, application?].into_iter().unzip();
        let description = json!({
            "architecture": "amd64", "os": "linux", "config": self.config(&contents),
            "rootfs": { "type": "layers", "diff_ids": unpacked },
        });
        let config = blobs.json("application/vnd.oci.image.config.v1+json", &description)?;
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let mut manifest =
            blobs.json(kind, &json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers }))?;
        let digest = manifest["digest"].as_str().unwrap_or_default().to_owned();
        manifest["annotations"] =
            json!({ "org.opencontainers.image.ref.name": "latest", ANNOTATION: self.signed.signer.to_string() });

        let new = draft.path().join("new");
        let mut files = vec![
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
            (
                "index.json",
                json!({ "schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [manifest] }),
            ),
        ];
        files.extend(self.kubernetes.iter().map(|cluster| (OBJECTS, cluster.objects(self, &mut contents, &digest))));
        files.iter().try_for_each(|(name, value)| fs::write(new.join(name), format!("{value:#}\n")))?;
        if output.exists() {
            fs::rename(output, draft.path().join("old"))?;
        }
        fs::rename(new, output).map(|()| Packed { digest, notes: contents.notes })
    }

    fn manifest(&self) -> &Manifest {
        &self.signed.manifest
    }

    /// Whether a volume's key must be given.
    fn needs_key(&self) -> bool {
        let volumes = self.manifest().volumes.iter().map(|volume| (volume.seal, &volume.secret));
        volumes
            .chain(self.manifest().layer.iter().map(|layer| (layer.seal, &layer.secret)))
            .any(|sources| sources == (None, &None))
    }

    fn arguments(&self) -> Vec<String> {
        let signer = self.signed.signer.to_string();
        let mut flags = vec![("--manifest", SIGNED), ("--signer", &signer), ("--platform", self.platform)];
        flags.extend(self.key_servers.iter().map(|url| ("--key-server", &**url)));
        flags.extend(self.authority.iter().map(|_| ("--key-server-ca", AUTHORITY)));
        flags.extend(self.needs_key().then_some(("--key-file", KEY)));
        ["run"].into_iter().chain(flags.into_iter().flat_map(<[&str; 2]>::from)).map(String::from).collect()
    }

    fn config(&self, contents: &Contents) -> Value {
        let set = |keys: &mut dyn Iterator<Item = String>| Value::Object(keys.map(|key| (key, json!({}))).collect());
        json!({
            "Entrypoint": [COMMAND],
            "Cmd": self.arguments(),
            "Env": ["PATH=/usr/local/bin", format!("LD_LIBRARY_PATH={LIBRARIES}")],
            "User": format!("{USER}:{USER}"),
            "WorkingDir": "/",
            "ExposedPorts": set(&mut self.manifest().network.listen.iter().map(|listen| format!("{}/tcp", listen.port))),
            "Volumes": set(&mut contents.changing.iter().map(|folder| folder.display().to_string())),
        })
    }
}

/// Whether `folder` is empty, or holds one image that we wrote and nothing else.
fn is_replaceable(folder: &Path) -> bool {
    let Ok(entries) = fs::read_dir(folder) else { return false };
    let names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
    let index: Value = fs::read(folder.join("index.json"))
        .ok()
        .and_then(|text| serde_json::from_slice(&text).ok())
        .unwrap_or_default();
    let is_ours = index["manifests"][0]["annotations"][ANNOTATION].is_string() && index["manifests"][1].is_null();
    names.is_empty()
        || is_ours
            && names.iter().all(|name| ["blobs", "index.json", "oci-layout", OBJECTS].iter().any(|ours| name == *ours))
}

/// The folder of blobs.
struct Blobs(PathBuf);

impl Blobs {
    /// Keeps what `fill` writes, and returns its descriptor.
    fn add(&self, kind: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Value> {
        let mut file = Digesting::new(BufWriter::new(File::create(self.0.join("next"))?));
        fill(&mut file).and_then(|()| file.flush())?;
        fs::rename(self.0.join("next"), self.0.join(file.digest().trim_start_matches("sha256:")))?;
        Ok(json!({ "mediaType": kind, "digest": file.digest(), "size": file.size }))
    }

    fn json(&self, kind: &str, value: &Value) -> io::Result<Value> {
        self.add(kind, |file| write!(file, "{value}"))
    }

    /// Returns its descriptor, and the digest of the archive inside.
    fn layer<'a>(&self, items: impl Iterator<Item = (&'a Path, &'a Item)>) -> io::Result<(Value, String)> {
        let mut unpacked = String::new();
        let descriptor = self.add("application/vnd.oci.image.layer.v1.tar+gzip", |file| {
            let mut archive = tar::Builder::new(Digesting::new(GzEncoder::new(file, Compression::fast())));
            for (path, item) in items {
                append(&mut archive, path, item)
                    .or_else(|error| fault(format!("cannot add {}: {error}", path.display())))?;
            }
            let archive = archive.into_inner()?;
            unpacked = archive.digest();
            archive.inner.finish().map(drop)
        })?;
        Ok((descriptor, unpacked))
    }
}

fn append(archive: &mut tar::Builder<impl Write>, path: &Path, item: &Item) -> io::Result<()> {
    let (kind, mode, owner) = match item {
        Item::Folder => (EntryType::Directory, 0o755, 0),
        Item::Writable { is_folder: true } => (EntryType::Directory, 0o755, USER),
        Item::Writable { is_folder: false } => (EntryType::Regular, 0o644, USER),
        Item::Empty | Item::File(_) => (EntryType::Regular, 0o644, 0),
        Item::Program(_) => (EntryType::Regular, 0o755, 0),
        Item::Link(_) => (EntryType::Symlink, 0o777, 0),
    };
    let (mut header, path) = (Header::new_gnu(), path.strip_prefix("/").unwrap_or(path));
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner);
    header.set_gid(owner);
    header.set_size(0);
    match item {
        Item::File(source) | Item::Program(source) => {
            let file = File::open(source)?;
            header.set_size(file.metadata()?.len());
            let mut contents = file.take(header.size()?);
            archive.append_data(&mut header, path, &mut contents)?;
            if contents.limit() == 0 { Ok(()) } else { fault("it changed meanwhile") }
        }
        Item::Link(target) => archive.append_link(&mut header, path, target),
        Item::Folder | Item::Writable { .. } | Item::Empty => archive.append_data(&mut header, path, io::empty()),
    }
}
