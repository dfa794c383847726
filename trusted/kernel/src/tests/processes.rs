//! Threads, futexes and new programs, through the task loop.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::executable::{BASE, DATA};
use super::prelude::*;
use crate::file::{File, OpenFile, anonymous_metadata};
use crate::memory::Memory;
use crate::process::CloneRequest;

#[test]
fn the_first_process_gives_the_application_its_status() {
    let application = Application::new(false);
    application.start(|guest, _| _ = sys!(guest, exit_group(7)));
    assert_eq!(application.finish(), Ok(7));
}

#[test]
fn threads_share_memory_and_wake_each_other() {
    run(|guest, _| {
        let word = guest.map(1, ANONYMOUS, -1);
        let thread = guest.start_thread(move |guest| {
            assert_eq!(sys!(guest, futex(word, FUTEX_WAIT_PRIVATE, 0)), Ok(0));
            guest.store(word, &1_u32);
        });
        guest.await_sleep(guest.load::<u32>(thread).widen());
        assert_eq!(sys!(guest, futex(word, FUTEX_WAKE_PRIVATE, 9)), Ok(1));
        guest.join(thread);
        assert_eq!(guest.load::<u32>(word), 1);
    });
}

#[test]
fn a_shared_futex_is_known_by_its_page_and_not_by_its_address() {
    run(|guest, _| {
        let fd = guest.create("/tmp/file", "\0\0\0\0");
        let [one, other, private] = [MAP_SHARED, MAP_SHARED, MAP_PRIVATE].map(|flags| guest.map(1, flags, fd));
        let waiters = [one, private].map(|word| guest.fork(move |guest| _ = sys!(guest, futex(word, FUTEX_WAIT, 0))));
        waiters.iter().for_each(|&waiter| guest.await_sleep(waiter));
        assert_eq!(sys!(guest, futex(private, FUTEX_WAKE, 9)), Ok(0));
        assert_eq!(sys!(guest, futex(other, FUTEX_WAKE, 9)), Ok(1));
        assert_eq!(guest.wait(waiters[0]), 0);
    });
}

#[test]
fn exec_starts_afresh_in_the_same_address_space() {
    run(|guest, application| {
        let ([reader, writer], old) = (guest.pipe(), guest.map(1, ANONYMOUS | MAP_32BIT, -1));
        sys!(guest, fcntl(reader, F_SETFD, FD_CLOEXEC)).unwrap();
        application.install("next", move |guest| {
            let [count, _, argument] = guest.load::<[usize; 3]>(guest.registers.get().rsp);
            assert_eq!((count, guest.load::<[u8; 6]>(argument), guest.xmm0.get()), (2, *b"hello\0", 0));
            assert_eq!(guest.load_bytes(BASE + PAGE_SIZE, DATA.len() + 8), [DATA, &[0; 8]].concat());
            assert!(guest.space.read(old, &mut [0]).is_err() && guest.space.write(BASE, &[0]).is_err());
            assert_eq!(sys!(guest, close(reader)), Err(Errno::EBADF));
            sys!(guest, write(writer, "ran", 3)).unwrap();
        });
        let child = guest.fork(|guest| {
            guest.start_thread(|guest| guest.spin_until(|| false));
            guest.store(BASE + PAGE_SIZE, b"changed");
            guest.xmm0.set(1);
            sys!(guest, execve("next", [guest.push(b"next\0"), guest.push(b"hello\0"), 0], 0)).unwrap();
        });
        assert_eq!((guest.wait(child), guest.read(reader).unwrap()), (0, "ran".into()));
        assert_eq!(application.mock.spaces.load(SeqCst), 2);
    });
}

#[test]
fn exec_after_vfork_leaves_the_parent_its_memory() {
    run(|guest, application| {
        application.install("next", |guest| _ = sys!(guest, exit_group(3)));
        sys!(guest, close(guest.create("/tmp/script", "#!/host/next\n"))).unwrap();
        let word = guest.push(&0_u32);
        let child = guest.spawn(CLONE_VM | CLONE_VFORK, move |guest| {
            guest.store(word, &1_u32);
            sys!(guest, execve("/tmp/script", 0, 0)).unwrap();
        });
        assert_eq!((guest.load::<u32>(word), guest.wait(child)), (1, 3 << 8));
    });
}

#[test]
fn a_failed_fork_closes_the_childs_files_with_the_memory_unlocked() {
    struct Probe(Arc<Memory>, Arc<AtomicUsize>);

    impl File for Probe {
        fn stat(&self, _: &Task) -> Result<cloister_abi::Metadata> {
            Ok(anonymous_metadata())
        }

        fn descriptor_closed(&self, _: usize) {
            // This never returns if the memory is locked.
            self.0.sizes();
            self.1.fetch_add(1, SeqCst);
        }
    }

    let application = Application::new(false);
    application.mock.refuses_forks.store(true, SeqCst);
    let outcome = application.with_task(|task| {
        let closes = Arc::<AtomicUsize>::default();
        task.install(OpenFile::new(Probe(Arc::clone(&task.memory), closes.clone()), O_RDONLY), false).unwrap();
        task.deliver_signals(None);
        assert_eq!(task.spawn(&CloneRequest::default(), |_| Ok(())), Err(Errno::EAGAIN));
        assert_eq!(closes.load(SeqCst), 1);
    });
    assert_eq!(outcome, Ok(0));
}
