//! A client and Linux, with a buffer between them that a test can tamper with.

extern crate std;

use core::cell::RefCell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::prelude::rust_2024::*;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;
use std::{thread, vec};

use cloister_abi::{Errno, Events};
use cloister_hostcall::files::{Change, Files, Place};
use cloister_hostcall::sockets::{Question, Sockets};
use cloister_hostcall::streams::{Interest, Position, Request, Streams, Watch};
use cloister_hostcall::system::{Account, Clock, System, ThreadId, Watched};
use cloister_hostcall::{Handle, MAX_TRANSFER};
use cloister_linux::LinuxHost;
use zerocopy::FromZeros;

use crate::wire::{Call, DATA, HEAD, MAX_MEMBERS};
use crate::{BUFFER_SIZE, Breach, Client, Exposed, Guard, Guarded, Queue, Sleep, Surroundings, Transport, serve};

const THREADS: usize = 4;

type Host = dyn Fn(&mut [u8]) + Send + Sync;

/// Everything outside the enclave.
struct Outside {
    queue: Queue,
    buffers: [Mutex<Vec<u8>>; THREADS],
    host: Box<Host>,
    exits: AtomicU64,
}

impl Outside {
    fn new(host: impl Fn(&mut [u8]) + Send + Sync + 'static) -> &'static Self {
        let buffers = [(); THREADS].map(|()| Mutex::new(vec![0; BUFFER_SIZE]));
        Box::leak(Box::new(Self { queue: Queue::new_zeroed(), buffers, host: Box::new(host), exits: 0.into() }))
    }

    fn honest() -> &'static Self {
        Self::new(|buffer| guarded(&Fickle::new(buffer, false)).unwrap())
    }

    fn client(&'static self, thread: usize) -> Client<Thread> {
        Client::new(Thread(self, thread))
    }
}

impl Sleep for Outside {
    /// A clock that runs slowly, so that even on a busy machine the calls seem to come thick and fast.
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed() / 200
    }

    fn wait(&self, _: &AtomicU64, _: u32) {
        thread::sleep(Duration::from_micros(50));
    }

    fn wake(&self, _: &AtomicU64) {}
}

impl Surroundings for Outside {
    fn serve(&self, ticket: u64) {
        (self.host)(&mut self.buffers[usize::try_from(ticket / 8).unwrap()].lock().unwrap());
    }

    fn give_way(&self) {}
}

struct Thread(&'static Outside, usize);

impl Transport for Thread {
    fn put(&self, offset: usize, bytes: &[u8]) {
        self.0.buffers[self.1].lock().unwrap()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn get(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.0.buffers[self.1].lock().unwrap()[offset..][..bytes.len()]);
    }

    fn ticket(&self) -> u64 {
        self.1 as u64 * 8
    }

    fn queue(&self) -> &Queue {
        &self.0.queue
    }

    fn exit(&self, missed: bool) {
        self.0.exits.fetch_add(1, SeqCst);
        if missed {
            self.0.queue.note_miss(self.0);
        }
        self.0.serve(self.ticket());
    }

    fn wait(&self, word: &AtomicU64, expected: u32) {
        self.0.wait(word, expected);
    }
}

/// A buffer that, if it `changes`, makes noise of each byte once that has been read.
struct Fickle<'a> {
    bytes: RefCell<&'a mut [u8]>,
    changes: bool,
}

impl<'a> Fickle<'a> {
    fn new(bytes: &'a mut [u8], changes: bool) -> Self {
        Self { bytes: bytes.into(), changes }
    }
}

impl Exposed for Fickle<'_> {
    fn get(&self, offset: usize, bytes: &mut [u8]) {
        let source = &mut self.bytes.borrow_mut()[offset..][..bytes.len()];
        bytes.copy_from_slice(source);
        source.iter_mut().filter(|_| self.changes).for_each(|byte| *byte ^= 0x55);
    }

    fn put(&self, offset: usize, bytes: &[u8]) {
        self.bytes.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

const RESERVED: Handle = Handle(1 << 30);

impl Guard for Fickle<'_> {
    fn is_reserved(&self, handle: Handle) -> bool {
        handle == RESERVED
    }

    fn ring(&self, _: ThreadId) -> bool {
        false
    }
}

fn guarded(buffer: &Fickle<'_>) -> Result<(), Breach> {
    Guarded::default().serve(&LinuxHost, buffer, buffer)
}

fn handle(stream: &UnixStream) -> Handle {
    Handle(stream.as_raw_fd().cast_unsigned())
}

fn reply(buffer: &mut [u8], head: &[u8]) {
    buffer[..HEAD].copy_from_slice(&head.len().to_le_bytes());
    buffer[HEAD..][..head.len()].copy_from_slice(head);
}

#[test]
fn bytes_events_and_errors_arrive_as_linux_gave_them() {
    let client = Outside::honest().client(0);
    let (near, far) = UnixStream::pair().unwrap();
    far.set_nonblocking(true).unwrap();
    let set = client.watch(Watch::Create).accept(&[], Some).unwrap();
    let interest = Interest { events: Events::IN, edge: false };
    client.watch(Watch::Add(set, handle(&far), interest)).accept(&[], Some).unwrap();
    assert_eq!(client.write(handle(&near), Position::Stream, b"hello").accept(&[], Some), Ok(5));

    let mut ready = [(set, Events::empty()); 3];
    assert_eq!(client.harvest(set, &mut ready).accept(&[], Some), Ok(1));
    assert_eq!(ready[0], (handle(&far), Events::IN));

    let mut buffer = [b'.'; 8];
    let mut read = || client.read(handle(&far), Position::Stream, &mut buffer).accept(&[Errno::EAGAIN], Some);
    assert_eq!([read(), read()], [Ok(5), Err(Errno::EAGAIN)]);
    assert_eq!(&buffer, b"hello...");
    client.close(set);
}

#[test]
fn a_thread_can_watch_more_handles_than_one_call_carries() {
    // Linux limits a poll to as many handles as a process may hold, so this host answers by itself.
    let client = Outside::new(|buffer| {
        for member in buffer[DATA..].chunks_mut(8) {
            let events = if member[..4] == 7_u32.to_le_bytes() { Events::IN } else { Events::empty() };
            member[4..].copy_from_slice(&events.bits().to_le_bytes());
        }
    })
    .client(0);
    let mut watched = vec![Watched::new(Handle(5), Events::IN); MAX_MEMBERS + 1];
    watched[MAX_MEMBERS].handle = Handle(7);
    client.park(ThreadId(1), None, &mut watched);
    let ready: Vec<_> = watched.iter().map(|watched| watched.ready.check(Some).unwrap()).collect();
    assert_eq!(ready.iter().position(|events| !events.is_empty()), Some(MAX_MEMBERS));
}

#[test]
fn waking_a_thread_that_is_awake_takes_no_exit_and_is_not_lost() {
    let outside = Outside::honest();
    let client = outside.client(0);
    client.unpark(ThreadId(2));
    client.park(ThreadId(2), Some(Duration::from_secs(20)), &mut []);
    assert_eq!(outside.exits.load(SeqCst), 0);
    client.park(ThreadId(2), Some(Duration::from_millis(1)), &mut []);
    assert_eq!(outside.exits.load(SeqCst), 1);
}

#[test]
fn a_count_never_covers_bytes_that_the_host_did_not_supply() {
    let lying = |count: usize| {
        Outside::new(move |buffer| reply(buffer, &postcard::to_allocvec(&Ok::<_, Errno>(count)).unwrap())).client(0)
    };
    let mut buffer = vec![b's'; MAX_TRANSFER + 1];
    assert_eq!(lying(4).read(Handle(9), Position::At(0), &mut buffer).accept(&[], Some), Ok(4));
    assert_eq!(&buffer[..5], b"\0\0\0\0s");
    let too_many = lying(MAX_TRANSFER + 1).read(Handle(9), Position::At(0), &mut buffer);
    assert_eq!(too_many.accept(&[], Some), Err(Errno::EIO));
}

#[test]
fn noise_in_place_of_a_reply_is_an_error_or_a_value() {
    let noise = Mutex::new(fastrand::Rng::with_seed(6));
    let client = Outside::new(move |buffer| {
        let mut noise = noise.lock().unwrap();
        // Small bytes are often valid tags, so they lead deeper into a reply.
        let head: Vec<_> = (0..noise.usize(..300)).map(|_| noise.u8(..) >> (7 * noise.u8(..4).min(1))).collect();
        reply(buffer, &head);
        buffer[HEAD - 1] = u8::from(noise.u8(..) == 0) << 7;
    })
    .client(0);
    let (file, mut opened) = (Handle(9), 0);
    for _ in 0..2000 {
        opened += usize::from(client.open(file.into(), 0, 0).accept(&[], Some).is_ok());
        let _ = (client.accept(file), client.inquire(file, Question::Statistics), client.clock(Clock::Realtime));
        let _ = (client.control(file, Request::Settings), client.usage(Account::Space(ThreadId(0))));
        let _ = client.list(file, None, &mut [0; 9]);
        let _ = client.harvest(file, &mut [(file, Events::IN); 2]);
    }
    assert!((1..2000).contains(&opened), "{opened} of the replies were well formed");
}

#[test]
fn a_malformed_call_gets_an_empty_reply() {
    let too_long = postcard::to_allocvec(&Call::Read(Handle(u32::MAX), Position::Stream, MAX_TRANSFER + 1)).unwrap();
    for head in [&too_long[..], &[200, 1], &[]] {
        let mut buffer = vec![0; BUFFER_SIZE];
        reply(&mut buffer, head);
        serve(&LinuxHost, &mut buffer);
        assert_eq!(buffer[..HEAD], [0; HEAD]);
    }
    serve(&LinuxHost, &mut [0xff; DATA]);
}

#[test]
fn a_guarded_host_reads_each_byte_of_a_call_once() {
    let client = Outside::new(|buffer| guarded(&Fickle::new(buffer, true)).unwrap()).client(0);
    let (near, mut far) = UnixStream::pair().unwrap();
    assert_eq!(client.write(handle(&near), Position::Stream, b"hello").accept(&[], Some), Ok(5));
    let mut found = [0; 5];
    far.read_exact(&mut found).unwrap();
    assert_eq!(&found, b"hello");
}

#[test]
fn a_guarded_host_refuses_what_no_honest_enclave_asks() {
    let judge = |head: &[u8], excess: u8| {
        let mut buffer = vec![0; BUFFER_SIZE];
        reply(&mut buffer, head);
        buffer[HEAD - 1] = excess;
        guarded(&Fickle::new(&mut buffer, false))
    };
    let call = |call: Call<'_>| judge(&postcard::to_allocvec(&call).unwrap(), 0);
    let unused = Handle(RESERVED.0 + 1);
    for (handle, expected) in [(unused, Ok(())), (RESERVED, Err(Breach::Reserved))] {
        assert_eq!(call(Call::Read(handle, Position::Stream, MAX_TRANSFER)), expected);
        assert_eq!(call(Call::Rename(unused.into(), handle.into(), 0)), expected);
        assert_eq!(call(Call::Watch(Watch::Remove(unused, handle))), expected);
    }
    let too_long = [Call::Write(unused, Position::Stream, MAX_TRANSFER + 1), Call::Harvest(unused, usize::MAX)];
    assert_eq!(too_long.map(call), [Err(Breach::Malformed); 2]);
    assert_eq!([judge(&[200, 1], 0), judge(&[], 0), judge(&[27, 0], 0xff)], [Err(Breach::Malformed); 3]);
}

#[test]
fn the_largest_attribute_fits_in_a_call() {
    let value = vec![7; 1 << 16];
    let client = Outside::new(|buffer| {
        let Ok(Call::Change(_, Change::SetAttribute { value, .. })) = postcard::from_bytes(&buffer[HEAD..]) else {
            return;
        };
        let is_whole = value == [7; 1 << 16];
        reply(buffer, if is_whole { &[0] } else { &[] });
    })
    .client(0);
    let change = Change::SetAttribute { name: b"user.a", value: &value, flags: 0 };
    assert_eq!(client.change(Place::from(Handle(9)), change).accept(&[], Some), Ok(()));
}

#[test]
fn under_load_workers_take_calls_and_each_is_made_once() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let outside = Outside::honest();
    thread::spawn(|| {
        while !DONE.load(SeqCst) {
            outside.queue.work(outside, outside);
        }
    });
    let (calls, deadline) = (AtomicU64::new(0), Instant::now() + Duration::from_secs(60));
    let queued = || calls.load(SeqCst).saturating_sub(outside.exits.load(SeqCst));
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (client, calls) = (outside.client(thread), &calls);
            scope.spawn(move || {
                let (mut near, far) = UnixStream::pair().unwrap();
                for round in (0_u64..).take_while(|_| queued() < 200 && Instant::now() < deadline) {
                    // A read that was made twice would take the next round's number.
                    near.write_all(&[2 * round, 2 * round + 1].map(u64::to_le_bytes).concat()).unwrap();
                    for expected in [2 * round, 2 * round + 1] {
                        let mut number = [0; 8];
                        assert_eq!(client.read(handle(&far), Position::Stream, &mut number).accept(&[], Some), Ok(8));
                        assert_eq!(u64::from_le_bytes(number), expected);
                        calls.fetch_add(1, SeqCst);
                    }
                }
            });
        }
    });
    DONE.store(true, SeqCst);
    assert!(queued() >= 100 || thread::available_parallelism().unwrap().get() == 1, "{} calls were queued", queued());
}
