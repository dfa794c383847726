//! A broker on a thread of the test, and a client that sends it whatever it likes.

mod files;
mod lanes;
mod network;

use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use cloister_abi::Errno;
use cloister_boot::broker::Mode;
use cloister_boot::network::Grants;
use cloister_boot::{Content, Entry};
use cloister_hostcall::Handle;
use cloister_hostcall::files::Place;
use cloister_linux::wire::{self, Answer, MAX_PAYLOAD, Outcome, REPLY_HEAD, Request};
use rustix::net::SendFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use tempfile::TempDir;

use crate::{Broker, Kept, Trusted};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The files that each test starts with. Each holds its own path.
const FILES: [&str; 6] =
    ["work/file", "work/.git/config", "work/a/b/file", "home/settings", "home/secret", "signed/lib"];

struct Fixture {
    top: TempDir,
    lanes: Vec<OwnedFd>,
    /// The tickets of the grants, in order.
    grants: Vec<Handle>,
    _lifeline: PipeWriter,
}

struct Response {
    answer: Answer,
    bytes: Vec<u8>,
    file: Option<OwnedFd>,
}

fn at(handle: Handle, name: &str) -> Place<'_> {
    Place { handle, name: name.as_bytes() }
}

impl Fixture {
    /// Grants each path, which is the same in the application's tree, and says whether it is writable.
    fn new(grants: &[(&str, bool)]) -> Self {
        Self::start(Mode::Brokered, grants, Grants::default())
    }

    fn start(mode: Mode, grants: &[(&str, bool)], network: Grants) -> Self {
        Self::start_with(mode, grants, network, None)
    }

    /// The same, with one of [`FILES`] in place of the SGX device.
    fn start_with(mode: Mode, grants: &[(&str, bool)], network: Grants, device: Option<&str>) -> Self {
        let top = TempDir::new().unwrap();
        for file in FILES {
            let path = top.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, file).unwrap();
        }
        let entry = |&(path, writable): &(&str, bool)| Entry {
            path: format!("/{path}").into(),
            content: Content::Host { folder: Handle(0), file: None, writable },
        };
        let tree: Vec<_> = grants.iter().map(entry).collect();
        let trusted =
            vec![Trusted { guest: "/signed".into(), host: top.path().canonicalize().unwrap().join("signed") }];
        let (mut broker, lanes) = Broker::new(mode, &tree, trusted, network).unwrap();
        broker.enclave_device = device.map(|file| top.path().join(file));
        let keep = |(&(path, writable), entry): (&(&str, bool), &Entry)| {
            let host = top.path().join(path);
            let file = host.is_file().then(|| host.file_name().unwrap().as_encoded_bytes().into());
            let folder = fs::File::open(if file.is_some() { host.parent().unwrap() } else { &host }).unwrap().into();
            Handle(broker.keep(Kept { path: &entry.path, folder, file, writable, has_devices: false }).0)
        };
        let grants = grants.iter().zip(&tree).map(keep).collect();
        for lane in &lanes {
            set_socket_timeout(lane, Timeout::Recv, Some(TIME_LIMIT)).unwrap();
            set_socket_timeout(lane, Timeout::Send, Some(TIME_LIMIT)).unwrap();
        }
        let (watched, lifeline) = io::pipe().unwrap();
        thread::spawn(move || broker.serve(rustix::process::getpid(), &watched));
        Self { top, lanes, grants, _lifeline: lifeline }
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.top.path().join(path)
    }

    fn post(&self, lane: usize, parts: [&[u8]; 2], files: &[BorrowedFd<'_>]) -> rustix::io::Result<()> {
        wire::send(self.lanes[lane].as_fd(), parts, files, SendFlags::empty())
    }

    fn collect(&self, lane: usize) -> Result<Response, Errno> {
        let (mut head, mut bytes) = ([0; REPLY_HEAD], vec![0; MAX_PAYLOAD]);
        let wire::Packet { length, files: [file, _], .. } =
            wire::receive(self.lanes[lane].as_fd(), [&mut head, &mut bytes]).unwrap();
        bytes.truncate(length.checked_sub(REPLY_HEAD).expect("the broker has closed the lane"));
        let answer = postcard::from_bytes::<Outcome>(&head).unwrap().map_err(Errno::from_raw)?;
        Ok(Response { answer, bytes, file })
    }

    fn ask_on(&self, lane: usize, request: &Request<'_>, files: &[BorrowedFd<'_>]) -> Result<Response, Errno> {
        self.post(lane, [&encode(request), &[]], files).unwrap();
        self.collect(lane)
    }

    fn ask(&self, request: Request<'_>) -> Result<Answer, Errno> {
        self.ask_on(0, &request, &[]).map(|response| response.answer)
    }

    /// Gives the new ticket and the descriptor.
    fn open(&self, place: Place<'_>, flags: u32) -> Result<(Handle, fs::File), Errno> {
        let response = self.ask_on(0, &Request::Open(place, flags, 0o644), &[])?;
        let Answer::Opened(_, Some(ticket)) = response.answer else { panic!("{:?}", response.answer) };
        Ok((Handle(ticket.0), response.file.unwrap().into()))
    }

    /// What a change to the files below `path` would alter.
    fn snapshot(&self, path: impl AsRef<Path>) -> Vec<String> {
        use std::os::unix::fs::MetadataExt;
        let path = self.path(path);
        let file = path.symlink_metadata().unwrap();
        let contents = file.is_file().then(|| fs::read(&path).ok());
        let facts = (file.ino(), file.mode(), file.nlink(), file.uid(), file.modified(), file.ctime_nsec(), contents);
        let below = file.is_dir().then(|| fs::read_dir(&path).unwrap()).into_iter().flatten();
        let mut lines: Vec<_> = below.flat_map(|entry| self.snapshot(entry.unwrap().path())).collect();
        lines.push(format!("{path:?} {facts:?}"));
        lines.sort();
        lines
    }
}

fn encode(request: &Request<'_>) -> Vec<u8> {
    postcard::to_allocvec(request).unwrap()
}
