//! A system call reaches the host only when it needs a host resource.

use super::prelude::*;

/// The host calls that `work` makes, other than to sleep and wake.
fn host_calls(Application { host, service, .. }: Application, work: impl FnOnce()) -> Vec<&'static str> {
    // The service thread reads the clock as it starts.
    while !host.is_asleep(service) {
        std::thread::sleep(Duration::from_millis(1));
    }
    host.take_calls();
    work();
    host.take_calls().into_keys().filter(|call| !["park", "unpark"].contains(call)).collect()
}

fn use_a_file(guest: &Guest, path: &str) {
    let fd = guest.create(path, "text");
    assert_eq!(guest.read(fd).unwrap(), "text");
    let page = guest.map(1, MAP_PRIVATE, fd);
    assert_eq!(guest.load::<[u8; 4]>(page), *b"text");
    sys!(guest, munmap(page, 1)).unwrap();
    sys!(guest, flock(fd, LOCK_EX)).unwrap();
    sys!(guest, unlink(path)).unwrap();
    sys!(guest, close(fd)).unwrap();
}

#[test]
fn a_file_in_tmp_needs_only_the_clock() {
    run(|guest, application| {
        let on_host = host_calls(application, || use_a_file(guest, "/host/file"));
        assert!(["open", "write", "read", "remove", "close"].iter().all(|call| on_host.contains(call)), "{on_host:?}");
        assert_eq!(host_calls(application, || use_a_file(guest, "/tmp/file")), ["clock"]);
    });
}

#[test]
fn ids_memory_descriptors_futexes_and_signals_need_nothing() {
    run(|guest, application| {
        let calls = host_calls(application, || {
            let page = guest.map(1, ANONYMOUS, -1);
            guest.on_signal(SIGUSR1, 0, move |guest| guest.store(page, &1_u32));
            sys!(guest, kill(sys!(guest, getpid()).unwrap(), SIGUSR1)).unwrap();
            assert_eq!(sys!(guest, futex(page, FUTEX_WAIT, 0)), Err(Errno::EAGAIN));
            assert_eq!(sys!(guest, futex(page, FUTEX_WAKE, 1)), Ok(0));
            sys!(guest, uname(page)).unwrap();
            sys!(guest, getcwd(page, PAGE_SIZE)).unwrap();
            sys!(guest, getrandom(page, 16, 0)).unwrap();
            sys!(guest, munmap(page, PAGE_SIZE)).unwrap();
            sys!(guest, close(sys!(guest, dup(1)).unwrap())).unwrap();
            assert_eq!(sys!(guest, getppid()), Ok(1));
        });
        assert_eq!(calls, [""; 0]);
    });
}

#[test]
fn pipes_counters_and_waiting_for_them_need_at_most_the_clock() {
    run(|guest, application| {
        let mut calls = host_calls(application, || {
            let ([reader, writer], set) = (guest.pipe(), sys!(guest, epoll_create1(0)).unwrap());
            let counter = sys!(guest, eventfd2(1, 0)).unwrap();
            sys!(guest, write(writer, "text", 4)).unwrap();
            for fd in [reader, counter] {
                sys!(guest, epoll_ctl(set, EPOLL_CTL_ADD, fd, [EPOLLIN.widen(), 0])).unwrap();
                assert_eq!(sys!(guest, poll([fd | POLLIN.widen() << 32], 1, -1)), Ok(1));
            }
            assert_eq!(sys!(guest, epoll_wait(set, [0; 3], 2, -1)), Ok(2));
            assert_eq!(guest.read(reader).unwrap(), "text");
        });
        calls.retain(|&call| call != "clock");
        assert_eq!(calls, [""; 0]);
    });
}
