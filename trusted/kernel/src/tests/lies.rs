//! When the host lies, the program gets the truth or an error.

use std::fmt::Debug;

use cloister_abi::{FileKind, Metadata, Timespec};
use cloister_hostcall::files::{Files, Place};
use cloister_hostcall::streams::{Position, Streams};
use cloister_hostcall::system::{Clock, System, Watched};

use super::mock::Lie;
use super::prelude::*;

/// What `work` gives while the host call `call` tells `lie`, which it must do at least once.
#[track_caller]
fn under<T>(guest: &Guest, call: &'static str, lie: Lie, work: impl FnOnce() -> T) -> T {
    guest.mock.host.lie(call, lie);
    let result = work();
    assert!(guest.mock.host.confess() > 0, "`{call}` never told {lie:?}");
    result
}

/// Checks that `work` gives `EIO` under the lie, and succeeds without it.
#[track_caller]
fn refused<T: Debug>(guest: &Guest, call: &'static str, lie: Lie, work: impl Fn() -> Result<T>) {
    assert_eq!(under(guest, call, lie, &work).err(), Some(Errno::EIO), "`{call}` told {lie:?}");
    work().unwrap();
}

fn now(guest: &Guest, clock: u32) -> Duration {
    let time = guest.push(&Timespec::default());
    sys!(guest, clock_gettime(clock, time)).unwrap();
    guest.load::<Timespec>(time).to_duration().unwrap()
}

fn poll(guest: &Guest, fd: usize, events: u32, milliseconds: i32) -> u32 {
    let entry = guest.push(&(fd | events.widen() << 32));
    sys!(guest, poll(entry, 1, milliseconds)).unwrap();
    guest.load::<u16>(entry + 6).into()
}

#[test]
fn without_the_checks_each_lie_gets_through() {
    let Application { host, folder, stdio: [stream, ..], .. } = Application::new(false);
    host.lie("write", Lie::Number(5));
    assert_eq!(host.write(stream, Position::Stream, b"four").check(Some), Ok(Ok(5)));
    host.lie("read", Lie::Error(Errno::ERESTARTSYS));
    assert_eq!(host.read(stream, Position::Stream, &mut [0]).check(Some), Ok(Err(Errno::ERESTARTSYS)));
    host.lie("stat", Lie::Attributes(|metadata| metadata.mode = S_IFLNK));
    assert_eq!(host.stat(Place::from(folder)).check(Result::ok).unwrap().kind(), FileKind::Symlink);

    let mut listing = [0; 64];
    host.lie("list", Lie::Name(b"../up"));
    let length = host.list(folder, None, &mut listing).check(Result::ok).unwrap();
    assert!(listing[..length].ends_with(b"../up"));
    host.lie("clock", Lie::Time(Timespec::default()));
    assert_eq!(host.clock(Clock::Monotonic).check(Some), Ok(Timespec::default()));
    let mut watched = [Watched::new(stream, Events::IN)];
    host.lie("park", Lie::Events(Events::PRI));
    host.park(cloister_platform::ThreadId(0), None, &mut watched);
    assert_eq!(watched[0].ready.check(Some), Ok(Events::PRI));
    host.lie("open", Lie::Handle(stream));
    assert_eq!(host.open(Place::from(folder), O_PATH, 0).check(Result::ok).unwrap().0, stream);
    assert_eq!(host.confess(), 7);
}

#[test]
fn a_count_longer_than_the_buffer_is_refused() {
    run(|guest, _| {
        let (fd, buffer) = (guest.create("file", "text"), guest.push(b"........"));
        sys!(guest, symlink("file", "link")).unwrap();
        for count in [5, 1 << 20, u64::MAX] {
            assert_eq!(under(guest, "read", Lie::Number(count), || sys!(guest, read(fd, buffer, 4))), Err(Errno::EIO));
            assert_eq!(guest.load_bytes(buffer, 8), b"........");
            refused(guest, "write", Lie::Number(count), || sys!(guest, pwrite64(fd, "text", 4, 0)));
            refused(guest, "write", Lie::Number(count), || sys!(guest, write(1, "text", 4)));
            refused(guest, "read", Lie::Number(count), || sys!(guest, pread64(fd, [0], 4, 0)));
            refused(guest, "list", Lie::Number(count), || guest.list("."));
        }
        // Nothing reads ahead of a mapping that allows no access.
        let page = sys!(guest, mmap(0, 4, PROT_NONE, MAP_PRIVATE, fd, 0)).unwrap();
        sys!(guest, mprotect(page, 4, PROT_READ)).unwrap();
        assert_eq!(under(guest, "read", Lie::Number(5), || sys!(guest, write(1, page, 4))), Err(Errno::EFAULT));
        refused(guest, "inspect", Lie::Number(1 << 20), || sys!(guest, readlink("link", buffer, 8)));
        refused(guest, "find", Lie::Number(0), || sys!(guest, lseek(fd, 1, SEEK_HOLE)));
        refused(guest, "control", Lie::Number(1 << 31), || sys!(guest, ioctl(0, 0x541b, buffer)));
    });
}

#[test]
fn an_error_that_the_call_cannot_have_is_refused() {
    run(|guest, _| {
        let fd = guest.create("file", "text");
        let impossible =
            [Errno::EINTR, Errno::ERESTARTNOINTR, Errno::EFAULT, Errno::from_raw(0), Errno::from_raw(5000)];
        for lie in impossible.map(Lie::Error) {
            refused(guest, "read", lie, || sys!(guest, pread64(fd, [0], 4, 0)));
            refused(guest, "write", lie, || sys!(guest, write(1, "text", 4)));
            refused(guest, "open", lie, || sys!(guest, open("file", O_RDONLY)));
            refused(guest, "stat", lie, || sys!(guest, fstat(fd, [0; 18])));
            refused(guest, "stat_fs", lie, || sys!(guest, fstatfs(fd, [0; 15])));
            refused(guest, "list", lie, || guest.list("."));
            refused(guest, "change", lie, || sys!(guest, ftruncate(fd, 4)));
            refused(guest, "flush", lie, || sys!(guest, fsync(fd)));
            refused(guest, "make", lie, || sys!(guest, mkdir("old", 0o755)));
            refused(guest, "rename", lie, || sys!(guest, rename("old", "new")));
            refused(guest, "remove", lie, || sys!(guest, rmdir("new")));
        }
        let full = under(guest, "write", Lie::Error(Errno::ENOSPC), || sys!(guest, write(fd, "text", 4)));
        assert_eq!(full, Err(Errno::ENOSPC));
    });
}

#[test]
fn an_error_that_asks_for_another_try_does_not_hang_the_kernel() {
    run(|guest, _| {
        let fd = guest.create("file", "text");
        for (call, error) in [("open", Errno::ESTALE), ("open", Errno::EMFILE), ("open", Errno::EEXIST)] {
            assert!(under(guest, call, Lie::Error(error), || sys!(guest, open("new", O_CREAT, 0o644))).is_err());
        }
        assert!(under(guest, "stat", Lie::Error(Errno::ESTALE), || sys!(guest, stat("file", [0; 18]))).is_err());
        assert!(under(guest, "read", Lie::Error(Errno::EAGAIN), || guest.read(fd)).is_err());
    });
}

#[test]
fn a_name_that_no_file_could_have_is_refused() {
    run(|guest, _| {
        sys!(guest, symlink("file", "link")).unwrap();
        for name in [&b""[..], b"../../etc/passwd", b"nul\0byte"] {
            refused(guest, "list", Lie::Name(name), || guest.list("."));
        }
        refused(guest, "inspect", Lie::Name(b"nul\0byte"), || sys!(guest, readlink("link", [0; 2], 16)));
        // The host chooses its names, so one that is well formed is believed.
        assert_eq!(under(guest, "list", Lie::Name(b"invented"), || guest.list(".")).unwrap()[0], "invented");
    });
}

#[test]
fn a_file_of_the_wrong_kind_or_size_is_refused() {
    run(|guest, _| {
        let fd = guest.create("file", "text");
        let malformed: [fn(&mut Metadata); 3] =
            [|file| file.mode |= S_IFMT, |file| file.size = u64::MAX, |file| file.changed.nanoseconds = -1];
        for lie in malformed.map(Lie::Attributes) {
            refused(guest, "stat", lie, || sys!(guest, fstat(fd, [0; 18])));
            refused(guest, "open", lie, || sys!(guest, open("file", O_RDONLY)));
        }
        refused(guest, "open", Lie::Attributes(|file| file.mode = S_IFREG), || sys!(guest, open(".", O_DIRECTORY)));
        refused(guest, "open", Lie::Attributes(|file| file.mode = S_IFLNK), || sys!(guest, open("file", O_RDONLY)));

        let handles = guest.mock.host.handles();
        let create = || sys!(guest, open("new", O_CREAT | O_RDWR, 0o644));
        assert_eq!(under(guest, "open", Lie::Attributes(|file| file.mode = S_IFDIR), create), Err(Errno::EIO));
        assert_eq!(guest.mock.host.handles(), handles);
    });
}

#[test]
fn a_handle_that_is_in_use_is_refused_and_stays_open() {
    run(|guest, Application { host, stdio: [_, output, _], .. }| {
        guest.create("file", "text");
        refused(guest, "open", Lie::Handle(output), || sys!(guest, open("file", O_RDWR)));
        sys!(guest, write(1, "text", 4)).unwrap();
        assert_eq!(host.drain(output), b"text");
    });
}

#[test]
fn a_program_does_not_go_on_after_an_ignored_exit() {
    let application = Application::new(false);
    application.host.lie("exit", Lie::Idle);
    application.start(|guest, _| {
        let _ = sys!(guest, exit_group(0));
        guest.mock.host.end(Err("the program went on"));
    });
    while !application.host.take_calls().contains_key("exit") {
        assert_eq!(application.host.outcome(Duration::from_millis(1)), None);
    }
    assert_eq!((application.host.outcome(Duration::from_millis(50)), application.host.confess()), (None, 1));
    application.host.end(Ok(0));
}

#[test]
fn monotonic_time_never_goes_backwards() {
    run(|guest, _| {
        for clock in [CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME] {
            for (seconds, nanoseconds) in [(1, 0), (-1, 0), (i64::MAX, 0), (5000, 1_000_000_000)] {
                let before = now(guest, clock);
                let during = under(guest, "clock", Lie::Time(Timespec { seconds, nanoseconds }), || now(guest, clock));
                assert!(before <= during && during <= now(guest, clock), "clock {clock}: {before:?}, {during:?}");
            }
        }
        // The date may be set back.
        let date = Timespec { seconds: 1, nanoseconds: 0 };
        assert_eq!(under(guest, "clock", Lie::Time(date), || now(guest, CLOCK_REALTIME)), Duration::from_secs(1));
    });
}

#[test]
fn a_false_wake_up_ends_no_wait() {
    const WAIT: [usize; 2] = [0, 5_000_000];
    run(|guest, _| {
        let [reader, writer] = guest.pipe();
        let waits: [(&dyn Fn() -> SysResult, SysResult); 4] = [
            (&|| sys!(guest, nanosleep(WAIT, 0)), Ok(0)),
            (&|| sys!(guest, futex([0], FUTEX_WAIT, 0, WAIT)), Err(Errno::ETIMEDOUT)),
            (&|| sys!(guest, ppoll([reader | POLLIN.widen() << 32], 1, WAIT, 0, 8)), Ok(0)),
            (&|| sys!(guest, rt_sigtimedwait([1], 0, WAIT, 8)), Err(Errno::EAGAIN)),
        ];
        under(guest, "park", Lie::Idle, || {
            for (wait, result) in waits {
                let start = now(guest, CLOCK_MONOTONIC);
                assert_eq!(wait(), result);
                assert!(now(guest, CLOCK_MONOTONIC) - start >= Duration::from_nanos(WAIT[1] as u64));
            }
            let child = guest.fork(move |guest| {
                sys!(guest, nanosleep(WAIT, 0)).unwrap();
                sys!(guest, write(writer, "late", 4)).unwrap();
            });
            assert_eq!((guest.read(reader).unwrap(), guest.wait(child)), ("late".into(), 0));
        });
    });
}

#[test]
fn a_dropped_unpark_delays_a_wait_until_its_timeout() {
    run(|guest, _| {
        let [reader, writer] = guest.pipe();
        // On a busy machine a wait can time out before the parent acts, so the child starts another.
        let child = guest.fork(move |guest| {
            while poll(guest, reader, POLLIN, 50) != POLLIN {}
            assert_eq!(guest.read(reader).unwrap(), "text");
        });
        guest.await_sleep(child);
        guest.mock.host.lie("unpark", Lie::Idle);
        sys!(guest, write(writer, "text", 4)).unwrap();
        while sys!(guest, wait4(child, 0, WNOHANG)) == Ok(0) {
            sys!(guest, nanosleep([0, 1_000_000], 0)).unwrap();
        }

        // A futex's waker has counted the waiter as woken, so the waiter must not report a timeout.
        let word = guest.map(1, MAP_SHARED | MAP_ANONYMOUS, -1);
        let child =
            guest.fork(
                move |guest| {
                    while sys!(guest, futex(word, FUTEX_WAIT, 0, [0, 50_000_000])) == Err(Errno::ETIMEDOUT) {}
                },
            );
        while sys!(guest, futex(word, FUTEX_WAKE, 1)) == Ok(0) {}
        assert!(guest.mock.host.confess() > 0);
        assert_eq!(guest.wait(child), 0);
    });
}

#[test]
fn events_that_were_not_asked_for_are_dropped() {
    const UNWANTED: Events = Events::PRI.union(Events::OUT).union(Events::NVAL);
    run(|guest, Application { host, stdio, .. }| {
        let (set, events) = (sys!(guest, epoll_create1(0)).unwrap(), guest.push(&[0_u32; 24]));
        sys!(guest, epoll_ctl(set, EPOLL_CTL_ADD, 0, [EPOLLIN.widen(), 0])).unwrap();
        let epoll = || (sys!(guest, epoll_wait(set, events, 8, 0)).unwrap(), guest.load::<u32>(events));
        assert_eq!(under(guest, "park", Lie::Events(UNWANTED), || poll(guest, 0, POLLIN, 2)), 0);
        assert_eq!(under(guest, "harvest", Lie::Events(UNWANTED), epoll), (0, 0));
        assert_eq!(under(guest, "harvest", Lie::Number(1 << 20), epoll), (0, 0));

        // A false event that was asked for is believed, and costs only a read that fails.
        assert_eq!(under(guest, "park", Lie::Events(UNWANTED | Events::IN), || poll(guest, 0, POLLIN, 0)), POLLIN);
        assert_eq!(under(guest, "harvest", Lie::Events(UNWANTED | Events::IN), epoll), (1, EPOLLIN));
        sys!(guest, fcntl(0, F_SETFL, O_NONBLOCK)).unwrap();
        assert_eq!(guest.read(0), Err(Errno::EAGAIN));
        host.feed(stdio[0], b"true");
        assert_eq!(guest.read(0).unwrap(), "true");
    });
}
