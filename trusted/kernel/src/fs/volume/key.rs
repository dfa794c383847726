//! Getting a volume's key, and the engine that it opens.

use cloister_abi::FileKind;
use cloister_boot::volume::{KEY_SIZE, KeySource, SealedTo};
use cloister_boot::{Boot, Content};
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Change, Flush};
use cloister_hostcall::streams::Position;
use cloister_release::{Secret, Witness};
use cloister_volume::{Access, Error, Key, New, Options, Root, Volume};
use zeroize::Zeroizing;

use super::disk::HostDisk;
use super::sealed::{KeyBytes, Sealed, Sealer};
use crate::attestation::Notary;
use crate::prelude::*;

/// An open volume, and what tells the key server of it, if that gave its key.
pub type Opened = (Volume, Option<Arc<Notary>>);

/// Opens the volume with this index. `released` has the key server's keys. A failure comes with its reason.
pub fn open_engine(
    kernel: &'static Kernel,
    boot: &Boot,
    index: usize,
    released: &BTreeMap<String, Secret>,
) -> Result<Opened, String> {
    let opener = Opener { kernel, boot, origin: &boot.volumes[index] };
    match &opener.origin.key {
        &KeySource::Pipe(pipe) => opener.open(&receive(kernel, pipe)?, None),
        &KeySource::Sealed { file, holder, import } => open_sealed(opener, index, (file, holder, import)),
        KeySource::Released(name) => {
            let (server, secret) =
                boot.attestation.key_server.as_ref().zip(released.get(name)).ok_or("it has no key server")?;
            let key = Zeroizing::new(secret.value[..].try_into().or(Err("the key server's key is malformed"))?);
            match (opener.progress()?, secret.is_unused) {
                (Progress::Empty | Progress::Unfinished, true) => opener.create(&key)?,
                (Progress::Empty, false) => {
                    return Err("it is missing or empty, and the key server has a root for it; restore it".into());
                }
                _ => {}
            }
            let notary = Notary::new(kernel, Witness::new(&server.application, name, &secret.value), opener.origin);
            opener.open(&key, Some(Arc::new(notary)))
        }
    }
}

/// How far the making of a volume has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Empty,
    /// A run began it, and failed or was killed.
    Unfinished,
    /// It is not for this run to make.
    Done,
}

#[derive(Clone, Copy)]
struct Opener<'a> {
    kernel: &'static Kernel,
    boot: &'a Boot,
    origin: &'a cloister_boot::volume::Volume,
}

impl Opener<'_> {
    fn progress(self) -> Result<Progress, String> {
        if !self.origin.writable {
            return Ok(Progress::Done);
        }
        let disk = HostDisk { kernel: self.kernel, file: self.origin.file, notary: None };
        Ok(match self.kernel.host.stat(disk.file.into()).map_err(unreadable)?.size {
            0 => Progress::Empty,
            size if Volume::is_unfinished(&disk, size, Options::default()) => Progress::Unfinished,
            _ => Progress::Done,
        })
    }

    fn create(self, key: &KeyBytes) -> Result<(), String> {
        let (disk, program) =
            (Arc::new(HostDisk { kernel: self.kernel, file: self.origin.file, notary: None }), &self.boot.program);
        let top = New { uid: program.uid, gid: program.gid, ..New::plain(FileKind::Directory, 0o755) };
        Volume::create(disk.clone(), disk, Key::new(key), top, Options::default()).map(drop).map_err(Error::explain)
    }

    fn open(self, key: &KeyBytes, notary: Option<Arc<Notary>>) -> Result<Opened, String> {
        let disk = Arc::new(HostDisk { kernel: self.kernel, file: self.origin.file, notary: notary.clone() });
        let options = Options { expected_root: self.origin.expected_root.map(Root), ..Options::default() };
        let access = if self.origin.writable { Access::Write } else { Access::Read };
        match Volume::open(disk.clone(), disk, Key::new(key), access, options) {
            Ok(engine) => Ok((engine, notary)),
            Err(Error::Unwitnessed) => Err(notary.and_then(|notary| notary.objection()).unwrap_or_default()),
            Err(error) => Err(error.explain()),
        }
    }
}

fn unreadable(error: Errno) -> String {
    format!("it or its .seal file cannot be read ({error}); check the disk")
}

fn open_sealed(
    opener: Opener<'_>,
    index: usize,
    (file, holder, import): (Handle, SealedTo, Option<Handle>),
) -> Result<Opened, String> {
    let Opener { kernel, boot, .. } = opener;
    let file = kernel.host.own(file);
    let is_its =
        |entry: &&cloister_boot::Entry| matches!(entry.content, Content::Volume { index: its } if its == index);
    let place = boot.tree.iter().find(is_its).map_or(&b"/"[..], |entry| &entry.path);
    let sealer =
        Sealer { identity: kernel.platform.identity().ok_or("only an enclave can seal its key")?, holder, place };
    if let Some(pipe) = import {
        let key = receive(kernel, pipe)?;
        return opener.open(&key, None).and_then(|engine| store(kernel, file.get(), sealer, &key).map(|()| engine));
    }

    let mut bytes = [0; size_of::<Sealed>() + 1];
    let length = kernel.host.read_all(file.get(), 0, &mut bytes).map_err(unreadable)?;
    let progress = opener.progress()?;
    let key = match (length, progress) {
        (0, Progress::Empty) => {
            let mut key = KeyBytes::default();
            kernel.platform.random(&mut *key);
            store(kernel, file.get(), sealer, &key).map(|()| key)?
        }
        // A run seals the key before it writes to the volume.
        (0, _) => return Err("it has no sealed key; restore its .seal file, or give --key-file once".into()),
        _ => sealer.unseal(&bytes[..length])?,
    };
    if progress != Progress::Done {
        opener.create(&key)?;
    }
    opener.open(&key, None)
}

fn receive(kernel: &Kernel, pipe: Handle) -> Result<KeyBytes, String> {
    let (pipe, mut key) = (kernel.host.own(pipe), Zeroizing::new([0; KEY_SIZE]));
    let count = kernel.host.read(pipe.get(), Position::Stream, &mut *key);
    let whole = count.and_then(|count| require(count == KEY_SIZE, Errno::EIO));
    whole.map(|()| key).map_err(|error| format!("its key did not arrive ({error})"))
}

/// Seals `key` in `file`, durably: nothing may be encrypted under a key that a crash could lose.
fn store(kernel: &Kernel, file: Handle, sealer: Sealer<'_>, key: &KeyBytes) -> Result<(), String> {
    let (host, mut name) = (kernel.host, [0; _]);
    kernel.platform.random(&mut name);
    let written = host.write_all(file, 0, sealer.seal(key, name)?.as_bytes());
    let written = written.and_then(|()| host.change(file.into(), Change::Size(size_of::<Sealed>() as u64)));
    written.and_then(|()| host.flush(file, Flush::File)).map_err(|error| {
        format!("its .seal file cannot be written ({error}); check the disk, and that the volume is not read-only")
    })
}
