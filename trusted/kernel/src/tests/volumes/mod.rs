//! Programs on a volume, whose host loses power, fills up, fails and lies.

mod domains;
mod faults;
mod model;
mod opening;
mod power;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cloister_abi::{FileKind, Timespec};
use cloister_boot::volume::{KeySource, Volume as Origin};
use cloister_boot::{Content, Entry, STATUS_FAILED};
use cloister_hostcall::Handle;
use cloister_volume::{Access, Disk, Key, Machine, New, Options, TOP_FOLDER, Volume};
use fastrand::Rng;

use super::mock::Lie;
use super::prelude::*;

const KEY: [u8; 32] = [7; 32];
const MIB: usize = 1 << 20;
/// So little that the cache and the mapped pages take 2 MiB each.
const MEMORY: u64 = 4 << 20;

/// A volume's file, for the engine alone.
#[derive(Default)]
struct Image(Mutex<Vec<u8>>);

impl Disk for Image {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.fill(0);
        std::io::Read::read(&mut self.0.lock().get(offset.widen()..).unwrap_or_default(), buffer).unwrap();
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.allocate(offset..offset + bytes.len() as u64)?;
        self.0.lock()[offset.widen()..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn allocate(&self, range: core::ops::Range<u64>) -> Result<()> {
        let mut image = self.0.lock();
        let length = image.len().max(range.end.widen());
        image.resize(length, 0);
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

impl Machine for Image {
    fn random(&self, buffer: &mut [u8]) {
        static SEED: AtomicU64 = AtomicU64::new(1);
        Rng::with_seed(SEED.fetch_add(1, Relaxed)).fill(buffer);
    }

    fn now(&self) -> Timespec {
        Timespec::default()
    }
}

/// A new volume that holds these files.
fn image_with(files: &[(&str, &[u8])]) -> Vec<u8> {
    let (image, top) = (Arc::new(Image::default()), New::plain(FileKind::Directory, 0o777));
    let options = Options { log_blocks: 32, ..Options::default() };
    let volume = Volume::create(image.clone(), image.clone(), Key::new(&KEY), top, options).unwrap();
    for (name, contents) in files {
        let file = volume.make(TOP_FOLDER, name.as_bytes(), New::plain(FileKind::Regular, 0o777)).unwrap();
        assert_eq!(volume.write(file.inode, 0, contents), Ok(contents.len()));
    }
    volume.close().unwrap();
    image.0.lock().clone()
}

/// Opens a volume with the engine alone.
fn inspect(image: Vec<u8>) -> Volume {
    let image = Arc::new(Image(Mutex::new(image)));
    Volume::open(image.clone(), image, Key::new(&KEY), Access::Read, Options::default()).unwrap()
}

fn stored(volume: &Volume, name: &str) -> Option<Vec<u8>> {
    let file = volume.lookup(TOP_FOLDER, name.as_bytes()).ok()?;
    let mut contents = vec![0; file.size.widen()];
    assert_eq!(volume.read(file.inode, 0, &mut contents), Ok(contents.len()));
    Some(contents)
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// An application with a volume at /vol.
#[derive(Clone, Copy)]
struct Setup {
    application: Application,
    file: Handle,
    final_root: Handle,
    log: Handle,
}

impl Setup {
    fn new(image: &[u8], capacity: usize) -> Self {
        let application = Application::new(false);
        let host = application.host;
        Self {
            application,
            file: host.new_disk(image, capacity),
            final_root: host.new_disk(b"", 32),
            log: host.new_stream(),
        }
    }

    fn run(self, script: impl Fn(&Guest, Self) + Send + Sync + 'static) -> Result<u8, &'static str> {
        self.run_with(&KEY, |_| {}, script)
    }

    fn run_with(
        self,
        key: &[u8],
        amend: impl FnOnce(&mut Origin),
        script: impl Fn(&Guest, Self) + Send + Sync + 'static,
    ) -> Result<u8, &'static str> {
        self.run_amended(key, |boot| amend(&mut boot.volumes[0]), script)
    }

    fn run_amended(
        self,
        key: &[u8],
        amend: impl FnOnce(&mut cloister_boot::Boot),
        script: impl Fn(&Guest, Self) + Send + Sync + 'static,
    ) -> Result<u8, &'static str> {
        let pipe = self.application.host.new_stream();
        self.application.host.feed(pipe, key);
        let (file, name, key) = (self.file, b"data.vol".into(), KeySource::Pipe(pipe));
        let origin = Origin { file, name, writable: true, expected_root: None, key, final_root: Some(self.final_root) };
        let add_volume = |boot: &mut cloister_boot::Boot| {
            boot.volumes.push(origin);
            boot.tree.push(Entry { path: b"/vol".into(), content: Content::Volume { index: 0 } });
            (boot.log, boot.machine.memory) = (self.log, MEMORY);
            amend(boot);
        };
        self.application.start_with(add_volume, move |guest, _| script(guest, self));
        self.application.finish()
    }

    fn contents_of(self, file: Handle) -> Vec<u8> {
        self.application.host.with_disk(file, |_, contents| contents.clone())
    }

    fn image(self) -> Vec<u8> {
        self.contents_of(self.file)
    }

    /// What the kernel has told the user since the last time.
    fn said(self) -> String {
        String::from_utf8(self.application.host.drain(self.log)).unwrap()
    }
}

fn open(guest: &Guest, name: &str, flags: u32) -> usize {
    sys!(guest, open(format!("/vol/{name}").as_str(), flags, 0o644)).unwrap()
}

/// Lends `work` fresh guest memory.
fn with_buffer<T>(guest: &Guest, length: usize, work: impl FnOnce(usize) -> T) -> T {
    let pages = length / PAGE_SIZE + 1;
    let buffer = guest.map(pages, ANONYMOUS, -1);
    let result = work(buffer);
    sys!(guest, munmap(buffer, pages * PAGE_SIZE)).unwrap();
    result
}

fn write_at(guest: &Guest, fd: usize, offset: usize, bytes: &[u8]) -> SysResult {
    with_buffer(guest, bytes.len(), |buffer| {
        guest.store(buffer, bytes);
        sys!(guest, pwrite64(fd, buffer, bytes.len(), offset))
    })
}

fn read_at(guest: &Guest, fd: usize, offset: usize, length: usize) -> Result<Vec<u8>> {
    with_buffer(guest, length, |buffer| {
        sys!(guest, pread64(fd, buffer, length, offset)).map(|count| guest.load_bytes(buffer, count))
    })
}
