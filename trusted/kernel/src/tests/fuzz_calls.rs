//! System calls with random arguments neither panic nor hang the kernel. Nothing here can reach the real host.
//!
//! Each seed has a kernel of its own, whose first process makes the calls. The test's thread is the watchdog.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use cloister_abi::linux::{ioctl, net};
use cloister_abi::syscalls::{self, Argument, Content, Length, Names, Returns, Signature};
use cloister_abi::{Metadata, Timespec};
use cloister_platform::{Exit, Registers};
use fastrand::Rng;

use super::application::{TIME_LIMIT, USER};
use super::mock::Lie;
use super::prelude::*;
use super::{edge, seeds};
use crate::process::FIRST_PID;
use crate::signal::{SigInfo, Signal};

const CALLS_PER_SEED: usize = 500;
const CALLS_PER_CHILD: usize = 10;
/// What pointers point to: one page for each argument, and one for all that those point to.
const ARENA: usize = 0x1000_0000;
const ARENA_PAGES: usize = 7;
/// Where mappings come and go.
const PLAYGROUND: usize = 0x2000_0000;

const PATHS: &str = " . .. / file file/ new folder folder/ folder/.. folder/inner folder/inner/new link link/inner loop \
    fifo /host/first /host/file /tmp/file /tmp/new /dev/null /dev/zero /dev/ptmx /dev/pts/0 /dev/tty /dev/fd/4 /dev/new \
    /proc /proc/self/maps /proc/self/stat /proc/self/status /proc/self/fd /proc/self/cwd /proc/self/exe /proc/2/task \
    /proc/mounts /sys user.name trusted.name security.name";

/// What a seed has done so far.
#[derive(Default)]
struct Progress {
    calls: AtomicUsize,
    last: Mutex<(&'static str, [usize; 6])>,
    succeeded: Mutex<BTreeSet<&'static str>>,
}

struct Fuzzer<'a> {
    guest: &'a Guest<'a>,
    random: Rng,
    progress: Arc<Progress>,
    host_lies: bool,
}

impl Fuzzer<'_> {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    fn number(&mut self) -> usize {
        match self.random.u8(..10) {
            0..5 => self.random.usize(..5),
            5 | 6 => self.random.usize(..70),
            7 => PAGE_SIZE * self.random.usize(..8),
            8 => self.pick(&[usize::MAX, 8, 8, 16, 24, 64, 110, 128]),
            _ => edge(&mut self.random),
        }
    }

    /// Mostly a value whose every part has a name.
    fn flags(&mut self, names: &Names) -> usize {
        let mut value = 0;
        for _ in 0..self.pick(&[1, 30, 30, 30]) {
            let bit = 1 << self.random.u8(..32);
            value = match self.random.u8(..6) {
                0 | 1 => self.random.u32(..4) | bit & self.random.u32(..) | 1 << self.random.u8(..12) >> 1,
                2 | 3 => self.random.u32(..72) >> self.random.u8(..5),
                4 => self.pick(&[128, F_SETLEASE, ioctl::TCGETS, ioctl::TCGETS + 24]) + self.random.u32(..24),
                _ => self.pick(&[ioctl::TIOCGPTN, ioctl::TIOCSPTLCK, ioctl::TIOCGPTPEER, ioctl::FIOASYNC, 0]),
            };
            if !names.show(value.into()).to_string().contains("0x") {
                break;
            }
        }
        value.widen()
    }

    /// A word of a structure: two narrow fields, a number or a pointer.
    fn word(&mut self, content: Content) -> usize {
        match self.random.u8(..8) {
            0 => self.number() << 32 | self.number() & 0xffff_ffff,
            1 if content != Content::Time => self.random.usize(..) & 0x0003_0003_0003_0003,
            2 if content != Content::Time => ARENA + 6 * PAGE_SIZE + 8 * self.random.usize(..64),
            3..6 => 0,
            _ => self.number(),
        }
    }

    /// Fills the page at `page` with what an argument of this kind might point to.
    fn fill(&mut self, page: usize, kind: Argument) {
        let words: [usize; 32] = std::array::from_fn(|index| match kind {
            Argument::Memory(_, Length::Iovecs(_) | Length::Message | Length::Messages(_), _) if index % 2 == 0 => {
                ARENA + PAGE_SIZE * self.random.usize(..=ARENA_PAGES)
            }
            Argument::Memory(_, _, content) => self.word(content),
            _ => self.word(Content::Plain),
        });
        // An earlier call may have taken the page away.
        let _ = self.guest.space.write(page, words.as_bytes());
    }

    fn argument(&mut self, index: usize, kind: Argument) -> usize {
        let page = ARENA + index * PAGE_SIZE;
        match kind {
            _ if self.one_in(24) => edge(&mut self.random),
            Argument::DirFd if !self.one_in(3) => AT_FDCWD.cast_unsigned().widen(),
            Argument::Fd | Argument::DirFd => self.random.usize(..26),
            Argument::Flags(names) | Argument::LongFlags(names) => self.flags(names),
            Argument::Mode => self.random.usize(..1 << 16) >> self.pick(&[0, 4]),
            Argument::Signal => self.random.usize(..66),
            Argument::Address => PLAYGROUND + PAGE_SIZE * self.random.usize(..26),
            Argument::Path | Argument::Text => {
                let path =
                    self.pick(&PATHS.split(' ').collect::<Vec<_>>()).repeat(self.pick(&[1, 1, 1, 1, 1, 1, 2, 80]));
                let _ = self.guest.space.write(page, format!("{path}\0").as_bytes());
                page
            }
            Argument::Unused | Argument::I32 | Argument::U32 | Argument::I64 | Argument::U64 => self.number(),
            _ if self.one_in(8) => {
                let near_the_end = ARENA + ARENA_PAGES * PAGE_SIZE - self.random.usize(..32);
                self.pick(&[0, 0, page + 1, near_the_end])
            }
            _ => {
                self.fill(page, kind);
                page
            }
        }
    }

    fn arguments(&mut self, call: &Signature) -> [usize; 6] {
        let mut values = [0; 6];
        for index in 0..values.len() {
            let kind = call.resolve(&values).nth(index).unwrap_or(Argument::Unused);
            values[index] = self.argument(index, kind);
        }
        values
    }

    /// Has one host call lie until further notice, often with a reply that is well formed.
    fn choose_lie(&mut self) {
        let errors = [Errno::ESTALE, Errno::ENOENT, Errno::EEXIST, Errno::EMFILE, Errno::EAGAIN, Errno::EINTR];
        let changes: [fn(&mut Metadata); 7] = [
            |file| file.mode = S_IFDIR | 0o777,
            |file| file.mode = S_IFREG | 0o7777,
            |file| file.mode = S_IFLNK | 0o777,
            |file| file.mode = S_IFCHR | 0o777,
            |file| (file.inode, file.links) = (1, 0),
            |file| (file.size, file.blocks, file.links) = (u64::MAX / 2, u64::MAX / 2, u32::MAX),
            |file| (file.block_size, file.modified.seconds, file.changed.seconds) = (0, i64::MIN, i64::MAX),
        ];
        let any = self.random.choice(cloister_hostcall::calls().collect::<Vec<_>>()).unwrap().name;
        let (call, lie) = match self.random.u8(..8) {
            0 | 1 => (any, Lie::Error(self.pick(&errors))),
            2 | 3 => (any, Lie::Number(self.number() as u64)),
            4 | 5 => (self.pick(&["stat", "open"]), Lie::Attributes(self.pick(&changes))),
            6 => (self.pick(&["list", "inspect"]), Lie::Name(self.pick(&[b"..", b"/", b"link", b"file"]))),
            _ => ("clock", Lie::Time(Timespec { seconds: self.number().cast_signed() as i64, nanoseconds: 0 })),
        };
        self.guest.mock.host.lie(call, lie);
    }

    /// Makes calls, and pays no heed to where the kernel resumes it: in a handler, or in a new program.
    fn run(&mut self, count: usize) {
        let (progress, host_lies, seed) = (self.progress.clone(), self.host_lies, self.random.u64(..));
        let child = Guest::routine(self.guest.mock, __NR_exit, move |guest| {
            Fuzzer { guest, random: Rng::with_seed(seed), progress: progress.clone(), host_lies }
                .make_calls(CALLS_PER_CHILD, 0);
        });
        self.make_calls(count, child);
    }

    /// A new thread or process starts at `child`.
    fn make_calls(&mut self, count: usize, child: usize) {
        let calls: Vec<_> = crate::calls().map(|call| syscalls::lookup(call.number.widen()).unwrap()).collect();
        let rsp = self.guest.registers.get().rsp;
        for step in 0..count {
            if step % 16 == 0 {
                self.fill(ARENA + 6 * PAGE_SIZE, Argument::Opaque);
                self.guest.mock.host.confess();
            }
            if self.host_lies && step % 2 == 0 {
                self.choose_lie();
            }
            // Calls that take a command have many paths each, and some others end the seed early.
            let rich = ["ioctl", "fcntl", "prctl", "futex", "mmap", "mremap", "openat", "setsockopt", "epoll_ctl"];
            let name = self.one_in(4).then(|| self.pick(&rich));
            let call = calls.iter().copied().find(|call| Some(call.name) == name).unwrap_or_else(|| self.pick(&calls));
            if call.returns == Returns::Never && !self.one_in(8) {
                continue;
            }
            let arguments = self.arguments(call);
            *self.progress.last.lock() = (call.name, arguments);
            self.guest.registers.update(|old| Registers { rsp, ..old });
            self.guest.prepare(child, call.number, arguments);
            self.guest.switch(Exit::Syscall);
            self.progress.calls.fetch_add(1, SeqCst);
            if Errno::from_register(self.guest.registers.get().rax).is_none() {
                self.progress.succeeded.lock().insert(call.name);
            }
        }
    }
}

/// Gives the process one of everything, so that calls get past their first checks.
fn furnish(guest: &Guest, folder: &str) {
    for top in ["/host", "/tmp", folder] {
        sys!(guest, chdir(top)).unwrap();
        guest.create("file", "#!file\n");
    }
    let shared = sys!(guest, memfd_create("name", MFD_ALLOW_SEALING)).unwrap();
    guest.pipe();
    let results = [
        sys!(guest, mkdir("folder", 0o755)),
        sys!(guest, mkdir("folder/inner", 0o755)),
        sys!(guest, symlink("folder", "link")),
        sys!(guest, symlink("loop", "loop")),
        sys!(guest, mknod("fifo", S_IFIFO | 0o644, 0)),
        sys!(guest, open("folder", O_RDONLY)),
        sys!(guest, open("folder/inner", O_PATH)),
        sys!(guest, open("/dev/ptmx", O_RDWR)).and_then(|master| sys!(guest, ioctl(master, ioctl::TIOCSPTLCK, [0]))),
        sys!(guest, open("/dev/pts/0", O_RDWR)),
        sys!(guest, open("/proc/self/maps", O_RDONLY)),
        sys!(guest, eventfd2(1, 0)),
        sys!(guest, epoll_create1(0)),
        sys!(guest, timerfd_create(CLOCK_MONOTONIC, 0)),
        sys!(guest, inotify_init()),
        sys!(guest, socketpair(net::AF_UNIX, net::SOCK_STREAM, 0, [0])),
        sys!(guest, socketpair(net::AF_UNIX, net::SOCK_DGRAM, 0, [0])),
        sys!(guest, socket(net::AF_INET, net::SOCK_STREAM, 0)),
        sys!(guest, socket(net::AF_INET, net::SOCK_DGRAM, 0)),
        sys!(guest, timer_create(CLOCK_MONOTONIC, 0, [0])),
        sys!(guest, shmget(1, PAGE_SIZE, 0o1600)),
        sys!(guest, semget(1, 4, 0o1600)),
        sys!(guest, msgget(1, 0o1600)),
        sys!(guest, ftruncate(shared, 4 * PAGE_SIZE)),
        sys!(guest, mmap(ARENA, ARENA_PAGES * PAGE_SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0)),
        sys!(guest, mmap(PLAYGROUND, 8 * PAGE_SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0)),
        sys!(guest, mmap(PLAYGROUND + 8 * PAGE_SIZE, 8 * PAGE_SIZE, READ_WRITE, MAP_SHARED | MAP_FIXED, shared, 0)),
    ];
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    // The handler is never returned from, so it must not block its own signal. A new child may run it, and ends.
    let action = [Guest::routine(guest.mock, __NR_exit, |_| {}), (SA_NODEFER | SA_RESTORER).widen(), 0, 0];
    for signal in (1..=64).filter(|signal| ![SIGKILL, SIGSTOP, SIGSEGV].contains(signal)) {
        sys!(guest, rt_sigaction(signal, action, 0, 8)).unwrap();
    }
}

/// Gets the application out of calls that block, and kills it if that stops working. Gives how it ended.
fn watch(application: Application, progress: &Progress) -> Result<u8, &'static str> {
    let (kernel, start, mut seen, mut stalls) = (application.kernel(), Instant::now(), 0, 0);
    let mut polls = 0_u32;
    while application.host.outcome(Duration::from_micros(300)).is_none() && start.elapsed() < TIME_LIMIT {
        let calls = progress.calls.load(SeqCst);
        (stalls, polls) = if std::mem::replace(&mut seen, calls) == calls { (stalls, polls + 1) } else { (0, 1) };
        // On a clock that stands still, a short wait goes on for ever and is hardly ever asleep.
        let is_stuck = application.mock.is_idle() || polls.is_multiple_of(100);
        if is_stuck && !progress.last.lock().0.is_empty() {
            stalls += 1;
            let signals = if stalls > 64 { [9, 9] } else { [SIGCONT, 34 + stalls % 30] };
            for signal in signals.map(|number| Signal::new(number).unwrap()) {
                let _ = kernel.processes.process(FIRST_PID).unwrap().send(kernel, SigInfo::kernel(signal));
            }
        }
    }
    application.host.end(Err("it hung"));
    application.finish()
}

fn fuzz(user: u32, host_lies: bool) {
    let (mut succeeded, mut calls, mut count) = (BTreeSet::new(), 0, 0);
    for seed in seeds(20) {
        let (mut application, progress) = (Application::new(seed % 4 < 2), Arc::<Progress>::default());
        application.user = user;
        let shared = progress.clone();
        application.start(move |guest, _| {
            furnish(guest, if host_lies || seed % 2 == 0 { "/host" } else { "/tmp" });
            let random = Rng::with_seed(seed << 16 | u64::from(user) << 1 | u64::from(host_lies));
            Fuzzer { guest, random, progress: shared.clone(), host_lies }.run(CALLS_PER_SEED);
        });
        if let Err(failure) = watch(application, &progress) {
            panic!("{failure}, after {:x?}", progress.last.lock());
        }
        succeeded.append(&mut progress.succeeded.lock());
        (calls, count) = (calls + progress.calls.load(SeqCst), count + 1);
    }
    println!("{calls} calls, and {} of {} kinds succeeded", succeeded.len(), crate::calls().count());
    // One seed can be unlucky.
    if count >= 20 {
        assert!(calls > count * CALLS_PER_SEED / 4 && succeeded.len() > crate::calls().count() / 2);
    }
}

#[test]
fn as_root() {
    fuzz(0, false);
}

#[test]
fn as_an_ordinary_user() {
    fuzz(USER, false);
}

#[test]
fn on_a_host_that_lies() {
    fuzz(0, true);
}
