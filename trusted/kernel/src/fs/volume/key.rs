//! Getting a volume's key, and the engine that it opens.

use cloister_abi::FileKind;
use cloister_boot::volume::{KEY_SIZE, KeySource};
use cloister_boot::{Boot, Content};
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Change, Flush};
use cloister_hostcall::streams::Position;
use cloister_volume::{Access, Error, Key, New, Options, Root, Volume};
use zeroize::Zeroizing;

use super::disk::HostDisk;
use super::sealed::{KeyBytes, Sealed, Sealer};
use crate::prelude::*;

/// Opens the volume with this index. A failure comes with its reason.
pub fn open_engine(kernel: &'static Kernel, boot: &Boot, index: usize) -> Result<Volume, String> {
    let origin = &boot.volumes[index];
    let disk = Arc::new(HostDisk { kernel, file: origin.file });
    let options = Options { expected_root: origin.expected_root.map(Root), ..Options::default() };
    let access = if origin.writable { Access::Write } else { Access::Read };
    let open = |key: &KeyBytes| {
        Volume::open(disk.clone(), disk.clone(), Key::new(key), access, options).map_err(Error::explain)
    };

    let (file, holder, import) = match origin.key {
        KeySource::Pipe(pipe) => return open(&receive(kernel, pipe)?),
        KeySource::Sealed { file, holder, import } => (kernel.host.own(file), holder, import),
    };
    let is_its =
        |entry: &&cloister_boot::Entry| matches!(entry.content, Content::Volume { index: its } if its == index);
    let place = boot.tree.iter().find(is_its).map_or(&b"/"[..], |entry| &entry.path);
    let sealer =
        Sealer { identity: kernel.platform.identity().ok_or("only an enclave can seal its key")?, holder, place };
    if let Some(pipe) = import {
        let key = receive(kernel, pipe)?;
        return open(&key).and_then(|engine| store(kernel, file.get(), sealer, &key).map(|()| engine));
    }

    let unreadable = |error| format!("it or its .seal file cannot be read ({error}); check the disk");
    let mut bytes = [0; size_of::<Sealed>() + 1];
    let length = kernel.host.read_all(file.get(), 0, &mut bytes).map_err(unreadable)?;
    let is_new = origin.writable && kernel.host.stat(origin.file.into()).map_err(unreadable)?.size == 0;
    let key = match (length, is_new) {
        (0, false) => return Err("it has no sealed key; restore its .seal file, or give --key-file once".into()),
        (0, true) => {
            let mut key = KeyBytes::default();
            kernel.platform.random(&mut *key);
            store(kernel, file.get(), sealer, &key).map(|()| key)?
        }
        _ => sealer.unseal(&bytes[..length])?,
    };
    if is_new {
        let top = New { uid: boot.program.uid, gid: boot.program.gid, ..New::plain(FileKind::Directory, 0o755) };
        Volume::create(disk.clone(), disk.clone(), Key::new(&key), top, Options::default()).map_err(Error::explain)?;
    }
    open(&key)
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
