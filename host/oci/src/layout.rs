//! The files of an OCI layout, in a folder or in a tar archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Digesting, fault};

const MAX_JSON: u64 = 4 << 20;
const MAX_MEMBERS: usize = 100_000;
const ADVICE: &str =
    "give an OCI layout or an uncompressed OCI archive, as `skopeo copy` writes for oci: and oci-archive:";

/// Names a blob.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    pub platform: Option<Platform>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
}

impl Platform {
    pub fn is_ours(&self) -> bool {
        (&*self.os, &*self.architecture) == ("linux", "amd64")
    }
}

impl Descriptor {
    /// The digest's digits. They become a file's name.
    pub fn digits(&self) -> io::Result<&str> {
        let is_plain =
            |digits: &&str| digits.len() == 64 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        self.digest
            .strip_prefix("sha256:")
            .filter(is_plain)
            .map_or_else(|| fault(format!("{:?} is not a SHA-256 digest", self.digest)), Ok)
    }
}

pub enum Layout {
    Folder(PathBuf),
    /// The archive, and where each member lies in it.
    Archive(PathBuf, BTreeMap<PathBuf, Range<u64>>),
}

impl Layout {
    pub fn open(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        let (file, _) = open_regular(path).or_else(|error| fault(format!("{error}; {ADVICE}")))?;
        let (mut archive, mut members) = (tar::Archive::new(file), BTreeMap::new());
        // A layout's names are short, so the extensions for long ones are passed over unread.
        for entry in archive.entries_with_seek()?.raw(true).take(MAX_MEMBERS) {
            let entry = entry.or_else(|_| fault(format!("it is not a tar archive; {ADVICE}")))?;
            let (name, start) = (entry.path()?, entry.raw_file_position());
            members.insert(name.strip_prefix(".").unwrap_or(&name).into(), start..start.saturating_add(entry.size()));
        }
        Ok(Self::Archive(path.into(), members))
    }

    fn member(&self, name: &str) -> io::Result<Take<File>> {
        match self {
            Self::Folder(folder) => open_regular(&folder.join(name)).map(|(file, size)| file.take(size)),
            Self::Archive(path, members) => {
                let (range, mut file) =
                    (members.get(Path::new(name)).ok_or(io::ErrorKind::NotFound)?, File::open(path)?);
                file.seek(SeekFrom::Start(range.start)).map(|_| file.take(range.end - range.start))
            }
        }
    }

    pub fn index<T: DeserializeOwned>(&self) -> io::Result<T> {
        let file = self
            .member("index.json")
            .or_else(|error| fault(format!("its index.json cannot be read ({error}); {ADVICE}")))?;
        parse("index.json", file)
    }

    pub fn json<T: DeserializeOwned>(&self, blob: &Descriptor) -> io::Result<T> {
        parse(&blob.digest, self.blob(blob, MAX_JSON)?)
    }

    /// A blob that has the size and the digest which its descriptor states.
    pub fn blob(&self, blob: &Descriptor, limit: u64) -> io::Result<Take<File>> {
        let Descriptor { digest, size, .. } = blob;
        let name = format!("blobs/sha256/{}", blob.digits()?);
        let open = || {
            self.member(&name)
                .or_else(|error| fault(format!("{digest} cannot be read ({error}); copy the image again")))
        };
        let mut file = Digesting::new(open()?);
        if file.inner.limit() != *size {
            return fault(format!(
                "{digest} has {} bytes, and is stated to have {size}; copy the image again",
                file.inner.limit()
            ));
        }
        if *size > limit {
            return fault(format!("{digest} has {size} bytes, which is past the limit of {limit}; see --image-limit"));
        }
        io::copy(&mut file, &mut io::sink())?;
        if file.digest() == *digest {
            open()
        } else {
            fault(format!("{digest} does not match its digest; copy the image again"))
        }
    }
}

/// A file and its size. A FIFO must not keep us waiting.
fn open_regular(path: &Path) -> io::Result<(File, u64)> {
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata.len())) } else { fault("it is not a regular file") }
}

fn parse<T: DeserializeOwned>(name: &str, file: Take<File>) -> io::Result<T> {
    serde_json::from_reader(io::BufReader::new(file.take(MAX_JSON)))
        .or_else(|error| fault(format!("{name} is malformed: {error}")))
}
