//! Clients that break the protocol.

use std::collections::HashSet;
use std::net::{TcpListener, TcpStream};

use cloister_abi::linux::general::O_PATH;
use cloister_boot::network::{Connect, Subnet};
use cloister_hostcall::files::{Change, Detail};
use cloister_linux::wire::{ATTACHED, MAX_REQUEST, SocketRequest};
use rustix::net::{self, AddressFamily, Shutdown, SocketType};

use super::files::{changes, edits};
use super::*;

#[test]
fn a_client_that_never_reads_loses_only_its_lane() {
    let broker = Fixture::new(&[("work", false)]);
    let request = Request::Stat(at(broker.grants[0], "file"));
    let ending = (0..1_000_000).find_map(|_| broker.post(1, [&encode(&request), &[]], &[]).err());
    assert!(matches!(ending, Some(rustix::io::Errno::PIPE | rustix::io::Errno::CONNRESET)), "{ending:?}");
    assert!(broker.ask(request).is_ok());
}

#[test]
fn a_request_that_blocks_or_is_abandoned_holds_up_no_other() {
    // Once its queue is full, this server leaves a blocking `connect` waiting.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    net::listen(&server, 0).unwrap();
    let address = server.local_addr().unwrap();
    let _queued = TcpStream::connect(address).unwrap();
    let connect = vec![Connect { subnet: Subnet::single(address.ip()), port: address.port() }];
    let broker = Fixture::start(Mode::Brokered, &[("work", false)], Grants { connect, ..Grants::default() });
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    let request = Request::Socket(SocketRequest::Connect(address.into()));
    broker.post(1, [&encode(&request), &[]], &[socket.as_fd()]).unwrap();
    net::shutdown(&broker.lanes[1], Shutdown::Both).unwrap();
    for _ in 0..100 {
        assert!(broker.ask(Request::Stat(at(broker.grants[0], "file"))).is_ok());
    }
}

#[test]
fn only_the_applications_threads_have_their_time_told() {
    let (process, thread) = (rustix::process::getpid(), rustix::thread::gettid());
    let [process, thread] = [process, thread].map(|id| id.as_raw_pid().unsigned_abs());
    let mut other = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let elsewhere = crate::threads::Threads::new(rustix::process::Pid::from_child(&other));
    for thread in [Some(thread), None] {
        assert!(matches!(Fixture::new(&[]).ask(Request::Time { process, thread }), Ok(Answer::Time(_))));
        assert_eq!(elsewhere.time(process, thread), None);
    }
    other.wait().unwrap();
}

fn seeds() -> std::ops::Range<u64> {
    let text = std::env::var("CLOISTER_FUZZ_SEEDS").unwrap_or("8".into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.u8(..3) {
        let place = random.usize(..bytes.len());
        match random.u8(..40) {
            0 => bytes.resize(MAX_REQUEST + random.usize(..2), random.u8(..)),
            1..5 => bytes.truncate(place + 1),
            5..10 => bytes.insert(place, random.u8(..)),
            10..20 => bytes[place] = random.u8(..),
            _ => bytes[place] ^= 1 << random.u8(..8),
        }
    }
}

/// No socket comes with these requests and no network is granted, so they can reach only the test's files.
#[test]
fn damaged_requests_get_replies_and_change_only_what_is_writable() {
    for seed in seeds() {
        let random = &mut fastrand::Rng::with_seed(seed);
        let broker = Fixture::new(&[("work/a", true), ("work/a/b", false), ("home/settings", false), ("work", false)]);
        let guarded = || ["home", "signed", "work/.git", "work/file", "work/a/b"].map(|path| broker.snapshot(path));
        let before = guarded();
        let files = ["home/secret", "home"].map(|path| fs::File::open(broker.path(path)).unwrap());
        let mut handles = [&broker.grants[..], &ATTACHED].concat();
        let mut outcomes = HashSet::new();
        for _ in 0..2000 {
            let handle = *random.choice(&handles).unwrap();
            let names = ["", ".", "..", "a", "b", ".git", "file", "folder", "symlink", "settings", "secret", "config"];
            let place = at(handle, random.choice(names).unwrap());
            let others = vec![
                Request::Stat(place),
                Request::Open(place, O_PATH, 0),
                Request::OpenTrusted(b"/signed/lib"),
                Request::Inspect(place, Detail::AttributeNames, random.usize(..)),
                Request::Change(place, Change::SetAttribute { name: b"user.a", value: b"b", flags: 0 }),
                Request::Rename(place, at(broker.grants[0], "file"), random.u32(..4)),
                Request::Socket(SocketRequest::Witness),
            ];
            let mut bytes = encode(&random.choice([changes(place), edits(handle), others].concat()).unwrap());
            damage(&mut bytes, random);
            broker.post(0, [&bytes, &[]], &files.each_ref().map(AsFd::as_fd)[..random.usize(..3)]).unwrap();
            if bytes.len() <= MAX_REQUEST && matches!(postcard::from_bytes(&bytes), Ok(Request::Release(_))) {
                continue;
            }
            let outcome = broker.collect(0).map(|response| response.answer);
            if let (Ok(Answer::Opened(_, Some(ticket))), ..32) = (outcome, handles.len()) {
                handles.push(Handle(ticket.0));
            }
            outcomes.insert(outcome.err().map(Errno::raw));
        }
        // The folder on the way to a guarded one may have lost its permissions.
        rustix::fs::chmod(broker.path("work/a"), rustix::fs::Mode::RWXU).unwrap();
        assert_eq!(guarded(), before, "seed {seed}");
        let expected = [Errno::EINVAL, Errno::EACCES, Errno::EROFS, Errno::EBADF].map(|error| Some(error.raw()));
        assert!(outcomes.contains(&None) && expected.iter().all(|it| outcomes.contains(it)), "seed {seed}");
    }
}

#[test]
fn only_an_application_of_enclaves_gets_the_device_and_each_time_afresh() {
    assert_eq!(Fixture::new(&[]).ask(Request::EnclaveDevice), Err(Errno::EPERM));
    let broker = Fixture::start_with(Mode::Brokered, &[], Grants::default(), Some("home/secret"));
    for _ in 0..2 {
        let device = broker.ask_on(0, &Request::EnclaveDevice, &[]).unwrap().file.unwrap();
        assert_eq!(io::read_to_string(fs::File::from(device)).unwrap(), "home/secret");
    }
}
