//! Trusted files. The host's own folder is at /host, so a test can show the same fault getting through there.

mod mappings;
mod names;
mod reads;

use cloister_boot::{Boot, Content, Signed};
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Files, Place};
use cloister_signed::{Builder, Entry, Kind, Node};

use super::prelude::*;

/// The length of a block, in a file as small as the mock's.
const BLOCK: usize = 16 << 10;
/// The length of /signed/large. It takes two blocks of hashes, and ends within a page.
const LARGE: usize = 60 * BLOCK + 100;
const SMALL: &[u8] = b"a small file";

/// The contents of /signed/large. No byte is zero, and no two pages are alike.
fn large() -> Vec<u8> {
    (0..LARGE).map(|index| u8::try_from((index + index / PAGE_SIZE * 7) % 251).unwrap() + 1).collect()
}

/// An application that trusts /signed.
#[derive(Clone, Copy)]
struct Trusting {
    application: Application,
    log: Handle,
    top: &'static Node,
}

impl Trusting {
    /// /signed holds `small`, `large`, `empty`, a `link` to `small`, and `more`.
    fn new(more: &[(&str, &[u8])]) -> Self {
        Self::with(Application::new(false), more)
    }

    fn with(application: Application, more: &[(&str, &[u8])]) -> Self {
        let (mut builder, large, mut entries) = (Builder::new(Vec::new()), large(), Vec::new());
        for &(name, bytes) in [("large", &large[..]), ("small", SMALL), ("empty", b"")].iter().chain(more) {
            application.host.put(application.folder, name, bytes);
            let contents = builder.contents(bytes);
            entries.push(Entry { name: name.into(), node: builder.node(0o755, Kind::File(contents)) });
        }
        entries.push(Entry { name: "link".into(), node: builder.node(0o777, Kind::Link("small".into())) });
        let folder = builder.folder(entries);
        let top = Box::leak(Box::new(builder.node(0o755, Kind::Folder(folder))));
        application.host.put(application.folder, "app.signed", &builder.into_heap());
        Self { application, log: application.host.new_stream(), top }
    }

    /// Runs `script` as the first process, and gives the exit status.
    fn start(
        self,
        amend: impl FnOnce(&mut Boot),
        script: impl Fn(&Guest, Self) + Send + Sync + 'static,
    ) -> Result<u8, &'static str> {
        let opened = self.application.host.open(self.place("app.signed"), O_RDONLY, 0);
        let signed =
            Signed { file: opened.accept(&[], Some).unwrap().0, name: "app.signed".into(), ..Signed::default() };
        let amend = |boot: &mut Boot| {
            // With no second processor nothing is read ahead, so a test knows when each block is read.
            (boot.log, boot.signed, boot.machine.processors) = (self.log, vec![signed], 1);
            boot.tree.push(self.entry("/signed"));
            amend(boot);
        };
        self.application.start_with(amend, move |guest, _| script(guest, self));
        self.application.finish()
    }

    fn entry(self, path: &str) -> cloister_boot::Entry {
        cloister_boot::Entry { path: path.into(), content: Content::Trusted { signed: 0, node: self.top.clone() } }
    }

    fn place(self, name: &str) -> Place<'_> {
        Place { handle: self.application.folder, name: name.as_bytes() }
    }

    fn get(self, name: &str) -> Vec<u8> {
        self.application.host.get(self.application.folder, name).unwrap()
    }

    fn put(self, name: &str, bytes: &[u8]) {
        self.application.host.put(self.application.folder, name, bytes);
    }

    fn remove(self, name: &str) {
        self.application.host.remove(self.place(name), false).accept(&[], Some).unwrap();
    }

    /// Changes one byte of a host file, or changes it back.
    fn flip(self, name: &str, offset: usize) {
        let mut bytes = self.get(name);
        bytes[offset] ^= 0xff;
        self.put(name, &bytes);
    }

    /// What Cloister has said since the last time.
    fn said(self) -> String {
        String::from_utf8(self.application.host.drain(self.log)).unwrap()
    }

    /// Checks that Cloister has said one line, which refuses `name` for this `reason`.
    #[track_caller]
    fn assert_refused(self, name: &str, reason: &str) {
        let (said, start) = (self.said(), format!("cloister: refused the trusted file /signed/{name}: {reason}"));
        assert!(said.starts_with(&start) && said.lines().count() == 1, "{said}");
    }
}

fn trusting(script: impl Fn(&Guest, Trusting) + Send + Sync + 'static) {
    assert_eq!(Trusting::new(&[]).start(|_| {}, script), Ok(0));
}

fn open(guest: &Guest, path: &str) -> usize {
    sys!(guest, open(path, O_RDONLY)).unwrap()
}

/// What `pread` gives. It checks that nothing else is stored.
fn read_at(guest: &Guest, fd: usize, offset: usize, length: usize) -> Result<Vec<u8>> {
    let pages = length / PAGE_SIZE + 1;
    let buffer = guest.map(pages, ANONYMOUS, -1);
    let count = sys!(guest, pread64(fd, buffer, length, offset));
    let mut bytes = guest.load_bytes(buffer, pages * PAGE_SIZE);
    assert!(bytes.split_off(count.unwrap_or(0)).iter().all(|&byte| byte == 0));
    sys!(guest, munmap(buffer, pages * PAGE_SIZE)).unwrap();
    count.map(|_| bytes)
}
