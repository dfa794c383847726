//! Each host call tells each lie, while a program does things that need them all. It gets the truth or an error.

use std::net::{Ipv6Addr, SocketAddr};

use cloister_abi::Timespec;
use cloister_boot::{Boot, Content, Entry, Signed};
use cloister_signed::{Builder, Kind};

use super::mock::Lie;
use super::prelude::*;
use crate::socket::net::{AF_INET, SOCK_DGRAM, SOCK_STREAM, SOL_TCP, TCP_NODELAY};

/// `struct sockaddr_in` for 192.0.2.1:7, which only the mock ever hears of.
const PEER: [usize; 2] = [0x0102_00c0_0700_0002, 0];
/// The same for 0.0.0.0:2000.
const DOOR: [usize; 2] = [0xd007_0002, 0];

/// Something that a program does, and what it should then have seen.
type Step = (&'static str, fn(&Scene) -> Result<String>, &'static str);

const STEPS: &[Step] = &[
    ("read", |scene| scene.guest.read(scene.open("file")?), "text"),
    ("write", |scene| shown(sys!(scene.guest, pwrite64(scene.open("file")?, "text", 4, 0))), "4"),
    ("stat", |scene| scene.word(6, |out| sys!(scene.guest, stat("file", out))), "4"),
    ("statfs", |scene| scene.word(1, |out| sys!(scene.guest, statfs("file", out))), "4096"),
    ("list", |scene| Ok(scene.guest.list("folder")?.join(" ")), ". .."),
    ("readlink", |scene| scene.guest.text(|out, size| sys!(scene.guest, readlink("link", out, size))), "file"),
    ("seek", |scene| shown(sys!(scene.guest, lseek(scene.open("file")?, 0, SEEK_HOLE))), "4"),
    ("chmod", |scene| shown(sys!(scene.guest, chmod("file", 0o755))), "0"),
    ("fsync", |scene| shown(sys!(scene.guest, fsync(scene.open("file")?))), "0"),
    ("trusted read", |scene| scene.guest.read(sys!(scene.guest, open("/trusted", O_RDONLY))?), "signed"),
    ("trusted mapping", trusted_mapping, "signed"),
    ("names", names, "0"),
    ("unread", |scene| scene.word(0, |out| sys!(scene.guest, ioctl(0, 0x541b, out))), "0"),
    ("epoll", epoll, "1"),
    ("time", time, "true"),
    ("usage", |scene| scene.word(0, |out| sys!(scene.guest, getrusage(RUSAGE_SELF, out))), "0"),
    ("stream", stream, "ping from 2"),
    ("datagram", datagram, "ping from 2"),
    ("accept", accept, "2"),
];

/// The guest that takes the steps.
struct Scene<'a> {
    guest: &'a Guest<'a>,
    /// A page for what calls fill in.
    page: usize,
}

impl Scene<'_> {
    fn open(&self, path: &str) -> SysResult {
        sys!(self.guest, open(path, O_RDWR))
    }

    fn socket(&self, kind: u32) -> SysResult {
        sys!(self.guest, socket(AF_INET, kind | O_NONBLOCK, 0))
    }

    /// One word of the structure that `call` fills in.
    fn word(&self, index: usize, call: impl FnOnce(usize) -> SysResult) -> Result<String> {
        self.guest.store(self.page, &[0_usize; 32]);
        call(self.page).map(|_| self.guest.load::<usize>(self.page + 8 * index).to_string())
    }

    /// The family of the address that `call` fills in, given where it and its length go.
    fn family(&self, call: impl FnOnce(usize, usize) -> SysResult) -> Result<u16> {
        let (address, length) = (self.page + 1024, self.page + 2048);
        self.guest.store(length, &128_u32);
        call(address, length).map(|_| self.guest.load(address))
    }

    fn take(&self, (_, step, _): &Step) -> Result<String> {
        let outcome = step(self);
        sys!(self.guest, close_range(3, u32::MAX, 0)).unwrap();
        outcome
    }
}

fn shown(result: SysResult) -> Result<String> {
    result.map(|number| number.to_string())
}

fn names(Scene { guest, .. }: &Scene) -> Result<String> {
    // An earlier try may have left either behind.
    let _ = (sys!(guest, rmdir("old")), sys!(guest, rmdir("new")));
    sys!(guest, mkdir("old", 0o755))?;
    sys!(guest, rename("old", "new"))?;
    shown(sys!(guest, rmdir("new")))
}

fn trusted_mapping(Scene { guest, .. }: &Scene) -> Result<String> {
    let start = sys!(guest, mmap(0, 6, PROT_READ, MAP_PRIVATE, sys!(guest, open("/trusted", O_RDONLY))?, 0))?;
    let text = String::from_utf8_lossy(&guest.load_bytes(start, 6)).into();
    sys!(guest, munmap(start, 6)).map(|_| text)
}

/// Adds /trusted. It has one chunk, so the signed file is never read: a lie about that stops the application.
fn trust_a_file(application: Application, boot: &mut Boot) {
    application.host.put(application.folder, "trusted", b"signed");
    let mut builder = Builder::new(Vec::new());
    let kind = Kind::File(builder.contents(b"signed"));
    let content = Content::Trusted { signed: 0, node: builder.node(0o644, kind) };
    boot.tree.push(Entry { path: "/trusted".into(), content });
    boot.signed.push(Signed { file: application.host.new_stream(), name: "app.signed".into(), ..Signed::default() });
    // With so few handles the kernel keeps no file open, so each step asks the host again.
    boot.machine.handles = 15;
}

fn epoll(Scene { guest, page }: &Scene) -> Result<String> {
    let set = sys!(guest, epoll_create1(0))?;
    sys!(guest, epoll_ctl(set, EPOLL_CTL_ADD, 0, [EPOLLIN.widen(), 0]))?;
    sys!(guest, epoll_ctl(set, EPOLL_CTL_ADD, 1, [EPOLLOUT.widen(), 0]))?;
    // The host may keep an event back, but only one is true.
    shown(sys!(guest, epoll_wait(set, *page, 8, 0)).map(|count| count.max(1)))
}

fn time(scene @ Scene { guest, .. }: &Scene) -> Result<String> {
    let now = || scene.word(0, |out| sys!(guest, clock_gettime(CLOCK_MONOTONIC, out))).map(|text| text.parse::<u64>());
    let before = now()?.unwrap();
    sys!(guest, poll([POLLIN.widen() << 32], 1, 0)).map(|ready| assert_eq!(ready, 0))?;
    Ok((before > 0 && now()?.unwrap() >= before).to_string())
}

fn stream(scene @ Scene { guest, .. }: &Scene) -> Result<String> {
    let socket = scene.socket(SOCK_STREAM)?;
    sys!(guest, connect(socket, PEER, 16))?;
    sys!(guest, setsockopt(socket, SOL_TCP, TCP_NODELAY, [1], 4))?;
    sys!(guest, write(socket, "ping", 4))?;
    let family = scene.family(|address, length| sys!(guest, getsockname(socket, address, length)))?;
    Ok(format!("{} from {family}", guest.read(socket)?))
}

fn datagram(scene @ Scene { guest, page }: &Scene) -> Result<String> {
    let socket = scene.socket(SOCK_DGRAM)?;
    sys!(guest, sendto(socket, "ping", 4, 0, PEER, 16))?;
    let family = scene.family(|address, length| sys!(guest, recvfrom(socket, *page, 4, 0, address, length)))?;
    Ok(format!("{} from {family}", String::from_utf8_lossy(&guest.load_bytes(*page, 4))))
}

fn accept(scene @ Scene { guest, .. }: &Scene) -> Result<String> {
    let door = scene.socket(SOCK_STREAM)?;
    sys!(guest, bind(door, DOOR, 16))?;
    sys!(guest, listen(door, 1))?;
    guest.mock.host.call_in();
    Ok(scene.family(|address, length| sys!(guest, accept(door, address, length)))?.to_string())
}

/// Replies that no honest host gives, and errors that one might. A false reply that is well formed cannot be told from
/// a true one: the calls that can give one are classed as unsafe.
fn lies(application: Application) -> Vec<Lie> {
    let errors = [Errno::EINTR, Errno::ERESTARTSYS, Errno::EFAULT, Errno::from_raw(0), Errno::ENOMEM, Errno::EPERM];
    let forgeries = [
        Lie::Number(u64::MAX),
        Lie::Name(b"nul\0byte"),
        Lie::Attributes(|file| file.size = u64::MAX),
        Lie::Handle(application.stdio[1]),
        Lie::Handle(application.folder),
        Lie::Address(SocketAddr::new(Ipv6Addr::LOCALHOST.into(), 7)),
        Lie::Time(Timespec::default()),
        Lie::Events(Events::PRI),
        Lie::Idle,
    ];
    errors.map(Lie::Error).into_iter().chain(forgeries).collect()
}

#[test]
fn every_host_call_lies_and_the_program_gets_the_truth_or_an_error() {
    // These two have no reply. Ignoring them stalls the program, which `lies.rs` tests.
    for call in cloister_hostcall::calls().map(|call| call.name).filter(|name| !["exit", "unpark"].contains(name)) {
        let mut application = Application::new(false);
        application.is_online = true;
        let script = move |guest: &Guest, application: Application| {
            let scene = Scene { guest, page: guest.map(1, ANONYMOUS, -1) };
            guest.create("file", "text");
            sys!(guest, symlink("file", "link")).and_then(|_| sys!(guest, mkdir("folder", 0o755))).unwrap();
            let mut told = 0;
            for (lie, step @ (name, _, truth)) in
                lies(application).into_iter().flat_map(|lie| STEPS.iter().map(move |step| (lie, step)))
            {
                application.host.lie(call, lie);
                let outcome = scene.take(step);
                told += application.host.confess();
                let is_sound = match &outcome {
                    Ok(seen) => seen == truth,
                    Err(error) => ![Errno::EINTR, Errno::EFAULT].contains(error) && (1..512).contains(&error.raw()),
                };
                assert!(is_sound, "{name} gave {outcome:?} when `{call}` told {lie:?}");
                assert_eq!(scene.take(step).as_deref(), Ok(*truth), "{name} after `{call}` told {lie:?}");
            }
            assert!(told > 0, "`{call}` never lied: add a step that needs it");
        };
        application.start_with(|boot| trust_a_file(application, boot), script);
        assert_eq!(application.finish(), Ok(0));
    }
}
