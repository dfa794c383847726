//! The kernel's side and the stub, together.

mod mock;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cloister_abi::linux::general as linux;
use cloister_abi::{Errno, PAGE_SIZE};
use cloister_hostcall::system::Account;
use cloister_paging::Pages;
use cloister_platform::{Cpu, Exit, Fault, Protection, Registers, Segments, ThreadId};
use zerocopy::IntoBytes;

use self::mock::{CALL, COUNT, Enclave, Host, LOOP, eventually};
use crate::{Remotes, Runtime};

const BASE: usize = 0x10000;
const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

/// A kernel with one process enclave.
#[derive(Clone)]
struct Rig {
    host: &'static Host,
    kernel: Enclave,
    remotes: &'static Remotes<Enclave>,
    pages: Arc<dyn Pages>,
}

/// A thread that a test started.
struct Started(ThreadId, mpsc::Receiver<()>);

impl Started {
    fn join(self) {
        self.1.recv_timeout(Duration::from_secs(60)).expect("the thread failed");
    }
}

impl Rig {
    fn new() -> Self {
        let host = Box::leak(Box::default());
        let kernel = Enclave::new(host);
        let remotes = Box::leak(Box::new(Remotes::new(kernel.clone())));
        Self { host, kernel, remotes, pages: remotes.new_enclave().unwrap() }
    }

    /// The same, with one page at `BASE`.
    fn with_page() -> Self {
        let rig = Self::new();
        rig.pages.add(BASE..BASE + PAGE_SIZE, READ_WRITE, None);
        rig
    }

    fn child(&self) -> &'static Enclave {
        self.host.enclaves.lock().unwrap()[0]
    }

    fn start(&self, body: impl FnOnce(&Self, &mut dyn Cpu) + Send + 'static) -> Started {
        let (rig, thread, (done, is_done)) = (self.clone(), self.kernel.reserve_thread().unwrap(), mpsc::channel());
        let body = move |mut cpu: Box<dyn Cpu>| {
            assert_eq!(cpu.run(&mut Registers::default()), Exit::Interrupted);
            body(&rig, &mut *cpu);
            done.send(()).unwrap();
        };
        self.pages.start(thread, Box::new(body)).unwrap();
        Started(thread, is_done)
    }

    fn round_trips(&self, work: impl FnOnce()) -> usize {
        let before = self.host.messages.load(SeqCst);
        work();
        (self.host.messages.load(SeqCst) - before) / 2
    }

    fn read(&self, address: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.pages.read(address, &mut bytes);
        bytes[..count].to_vec()
    }

    /// Runs `body` on a thread that is not the enclave's only one.
    fn in_company(&self, body: impl FnOnce(&Self, &mut dyn Cpu) + Send + 'static) {
        let other = self.start(|_, cpu| _ = cpu.run(&mut at(LOOP, 0)));
        eventually(|| self.child().is_looping.load(SeqCst));
        self.start(body).join();
        self.remotes.interrupt(other.0);
        other.join();
    }
}

fn at(rip: usize, rdi: usize) -> Registers {
    Registers { rip, rdi, ..Registers::default() }
}

fn call(cpu: &mut dyn Cpu, number: u32, rsi: usize, rdx: usize) {
    assert_eq!(cpu.run(&mut Registers { rax: number as usize, rsi, rdx, ..at(CALL, 1) }), Exit::Syscall);
}

/// Does the same random things to the process enclave and to a local one, from this thread and from others.
fn compare_with_local(rig: &Rig, mut cpu: Option<&mut dyn Cpu>) {
    const PAGES: usize = 48;
    let (local, mut random) = (Enclave::new(rig.host), fastrand::Rng::with_seed(1));
    let mut table = [None; PAGES];
    for _ in 0..1500 {
        let first = random.usize(..PAGES);
        let state = table[first];
        let alike = table[first..].iter().take_while(|&&other| other == state).count();
        let count = random.usize(1..=alike);
        let range = BASE + first * PAGE_SIZE..BASE + (first + count) * PAGE_SIZE;
        let address = range.start + 4 * random.usize(..3);
        let length = if random.bool() { random.usize(..64) } else { random.usize(..range.end - address) };
        let mut bytes = vec![0; range.len()];
        random.fill(&mut bytes[..64]);
        bytes.rotate_left(random.usize(..8));
        let protection = [Protection::READ, READ_WRITE, READ_WRITE][random.usize(..3)];
        let (choice, keep) = (random.u8(..14), random.bool());

        let step = |pages: &dyn Pages| -> (Option<Protection>, Vec<u8>) {
            let (range, mut buffer) = (range.clone(), bytes.clone());
            match (choice, state) {
                (..6, None) => pages.add(range, protection, keep.then_some(&bytes)),
                (0, Some(_)) => pages.remove(&[range]),
                (1, Some(from)) => pages.protect(range, from, protection),
                (2, Some(from)) => pages.recall(range.start, from, keep, &mut buffer),
                (3..6, Some(READ_WRITE)) => assert_eq!(pages.write_private(address, &bytes[..length]), length),
                (6, _) => buffer = pages.write(address, &bytes).as_bytes().to_vec(),
                (7, _) => buffer = format!("{:?}", pages.load(address)).into(),
                (8, _) => buffer = format!("{:?}", pages.compare_exchange(address, 0, 7)).into(),
                _ => {
                    let count = pages.read(address, &mut buffer[..length]);
                    buffer.truncate(count);
                }
            }
            let state = match (choice, state) {
                (..6, None) | (1, Some(_)) => Some(protection),
                (0, _) => None,
                (2, _) => keep.then_some(Protection::READ),
                _ => state,
            };
            (state, buffer)
        };
        let remote = if random.u8(..4) == 0 {
            std::thread::scope(|scope| scope.spawn(|| step(&*rig.pages)).join().unwrap())
        } else {
            step(&*rig.pages)
        };
        assert!(remote == step(&local), "step {choice} on {range:x?} differs");
        table[first..first + count].fill(remote.0);

        if let Some(cpu) = cpu.as_deref_mut().filter(|_| random.u8(..4) == 0) {
            cpu.run(&mut at(COUNT, address));
            let _ = local.load(address).map(|word| local.write(address, &word.wrapping_add(1).to_le_bytes()));
            call(cpu, linux::__NR_write, address, length);
        }
    }
}

#[test]
fn remote_pages_act_like_local_ones() {
    compare_with_local(&Rig::new(), None);
    Rig::new().start(|rig, cpu| compare_with_local(rig, Some(cpu))).join();
    Rig::new().in_company(|rig, cpu| compare_with_local(rig, Some(cpu)));
}

#[test]
fn inputs_travel_with_their_system_call() {
    Rig::with_page().in_company(|rig, cpu| {
        let (list, header) = (BASE + 0x400, BASE + 0x800);
        rig.pages.write_private(BASE, b"/some/path\0");
        rig.pages.write_private(list, [BASE, 5, BASE + 5, 5].as_bytes());
        rig.pages.write_private(header, [0, 0, list, 2, 0, 0, 0].as_bytes());
        let mut trips = |number, [rsi, rdx]: [usize; 2], reads: &[(usize, usize)]| {
            rig.round_trips(|| {
                call(cpu, number, rsi, rdx);
                reads.iter().for_each(|&(address, length)| assert_eq!(rig.read(address, length).len(), length));
            })
        };
        assert_eq!(trips(linux::__NR_write, [BASE, 10], &[(BASE, 10)]), 1);
        assert_eq!(trips(linux::__NR_openat, [BASE, 0], &[(BASE, 256)]), 1);
        assert_eq!(trips(linux::__NR_writev, [list, 2], &[(list, 32), (BASE, 5), (BASE + 5, 5)]), 1);
        assert_eq!(trips(linux::__NR_sendmsg, [header, 0], &[(header, 56), (list, 32), (BASE + 5, 5)]), 1);
        assert_eq!(trips(linux::__NR_readv, [list, 2], &[(list, 32)]), 1);
        rig.pages.write(header, [BASE + 1, BASE + 6, 0].as_bytes());
        assert_eq!(trips(linux::__NR_execve, [header, 0], &[(header + 8, 8), (BASE + 1, 256), (BASE + 6, 256)]), 1);
        // What is not an input is asked for, and a wild length or pointer does no harm.
        assert_eq!(trips(linux::__NR_read, [BASE, 10], &[(BASE, 10)]), 2);
        assert_eq!(trips(linux::__NR_write, [BASE, usize::MAX], &[(BASE, PAGE_SIZE)]), 1);
        assert_eq!(trips(linux::__NR_writev, [usize::MAX, usize::MAX], &[]), 1);
    });
}

#[test]
fn an_absent_page_is_not_tried_again_until_it_is_added() {
    Rig::new().in_company(|rig, cpu| {
        let page = BASE..BASE + PAGE_SIZE;
        let mut trips = || {
            rig.round_trips(|| {
                call(cpu, linux::__NR_write, BASE, 1);
                rig.read(BASE, 1);
            })
        };
        assert_eq!(trips(), 2);
        // The stub does not hear of this, so only another try would find it.
        rig.child().add(page.clone(), READ_WRITE, None);
        assert_eq!(trips(), 2);
        rig.pages.remove(std::slice::from_ref(&page));
        rig.pages.add(page, READ_WRITE, None);
        assert_eq!(trips(), 1);
    });
}

#[test]
fn a_page_is_never_saved_from_a_copy_of_inputs() {
    Rig::with_page().in_company(|rig, cpu| {
        call(cpu, linux::__NR_write, BASE, PAGE_SIZE);
        rig.child().write(BASE, b"from the other thread");
        assert_eq!(rig.read(BASE, 4), [0; 4]);
        let mut page = [0; PAGE_SIZE];
        rig.pages.read_present(BASE, &mut page);
        assert!(page.starts_with(b"from"));
    });
}

#[test]
fn results_wait_for_the_next_run_only_if_no_other_thread_could_look() {
    let trips = |expected| {
        move |rig: &Rig, cpu: &mut dyn Cpu| {
            call(cpu, linux::__NR_getpid, 0, 0);
            let work = || {
                rig.pages.write_private(BASE, &[41]);
                assert_eq!(rig.child().load(BASE) == Ok(41), expected == 2);
                cpu.run(&mut at(COUNT, BASE));
            };
            assert_eq!((rig.round_trips(work), rig.child().load(BASE)), (expected, Ok(42)));
        }
    };
    Rig::with_page().start(trips(1)).join();
    Rig::with_page().in_company(trips(2));
}

#[test]
fn a_write_to_a_page_that_an_outsider_has_just_removed_stops_short() {
    let body = |rig: &Rig, cpu: &mut dyn Cpu| {
        call(cpu, linux::__NR_getpid, 0, 0);
        let page = BASE..BASE + PAGE_SIZE;
        std::thread::scope(|scope| _ = scope.spawn(|| rig.pages.remove(&[page])));
        assert_eq!(rig.pages.write_private(BASE, b"result"), 0);
    };
    Rig::with_page().start(body).join();
}

#[test]
fn a_request_cannot_overtake_a_batch_that_the_host_holds_back() {
    let rig = Rig::with_page();
    let thread = rig.start(|rig, cpu| {
        call(cpu, linux::__NR_getpid, 0, 0);
        rig.pages.write_private(BASE, b"result");
        rig.host.holds_next.store(true, SeqCst);
        call(cpu, linux::__NR_getpid, 0, 0);
    });
    eventually(|| rig.host.is_holding.load(SeqCst));
    assert_eq!(rig.child().load(BASE), Ok(0), "a recall that did not wait would lose the result");
    let mut page = [0; PAGE_SIZE];
    std::thread::scope(|scope| {
        scope.spawn(|| rig.pages.recall(BASE, READ_WRITE, false, &mut page));
        eventually(|| rig.host.naps.load(SeqCst) != 0);
        rig.host.is_holding.store(false, SeqCst);
    });
    assert!(page.starts_with(b"result"));
    thread.join();
}

#[test]
fn a_processor_keeps_its_context() {
    let body = |rig: &Rig, cpu: &mut dyn Cpu| {
        let mut registers = Registers { rax: 7, r15: usize::MAX, ..at(COUNT, 0) };
        let work = || {
            cpu.set_segments(Segments { fs: 10, gs: 20 });
            assert_eq!((cpu.load_extended(&[30]), cpu.load_extended(&[200])), (Ok(()), Err(Fault)));
            assert_eq!(cpu.save_extended(), [30]);
            cpu.run(&mut registers);
            cpu.run(&mut registers);
        };
        assert_eq!(rig.round_trips(work), 2);
        assert_eq!((registers.rax, registers.r15), (9, usize::MAX));
        assert_eq!((cpu.segments(), cpu.save_extended()), (Segments { fs: 12, gs: 20 }, vec![32]));
        cpu.reset_extended();
        cpu.run(&mut registers);
        assert_eq!(cpu.save_extended(), [1]);
    };
    Rig::new().start(body).join();
}

#[test]
fn no_interrupt_is_lost() {
    let rig = Rig::new();
    let (go, may_go) = mpsc::sync_channel(0);
    let thread = rig.start(move |_, cpu| {
        for () in may_go {
            assert_eq!(cpu.run(&mut at(LOOP, 0)), Exit::Interrupted);
            // Uses up the interrupt, if it still stands.
            cpu.run(&mut at(CALL, 0));
        }
    });
    for round in 0..200 {
        go.send(()).unwrap();
        std::thread::sleep(Duration::from_micros(round % 4 * 50));
        rig.remotes.interrupt(thread.0);
    }
    drop(go);
    thread.join();
}

#[test]
fn a_process_is_charged_for_its_enclave_and_for_the_threads_that_serve_it() {
    let rig = Rig::with_page();
    let seconds = |account| {
        let usage = rig.remotes.usage(account);
        (usage.user.as_secs(), usage.system.as_secs())
    };
    // Kernel thread 1 has the twin 2, and 3 has 4.
    let [first, second] = [(); 2].map(|()| rig.start(|_, cpu| _ = cpu.run(&mut at(LOOP, 0))));
    assert_eq!((seconds(Account::Thread(first.0)), seconds(Account::Space(first.0))), ((2, 1), (60, 1 + 3)));
    assert_eq!(seconds(Account::Space(ThreadId(0))), (0, 0));
    for thread in [first, second] {
        assert_eq!(seconds(Account::Space(thread.0)), (60, 1 + 3));
        let mailboxes = rig.host.mailboxes.lock().unwrap().len();
        eventually(|| {
            rig.remotes.interrupt(thread.0);
            rig.host.mailboxes.lock().unwrap().len() < mailboxes
        });
    }
}

#[test]
fn an_enclave_ends_after_its_last_thread_and_leaves_nothing() {
    let rig = Rig::new();
    let body = |rig: &Rig, cpu: &mut dyn Cpu| {
        rig.pages.end(&[]);
        call(cpu, linux::__NR_getpid, 0, 0);
        assert_eq!((rig.host.enclaves.lock().unwrap().len(), rig.host.mailboxes.lock().unwrap().len()), (1, 2));
    };
    rig.start(body).join();
    eventually(|| rig.host.enclaves.lock().unwrap().is_empty() && rig.host.mailboxes.lock().unwrap().is_empty());
}

#[test]
fn from_the_second_enclave_on_the_next_is_made_ahead() {
    let rig = Rig::new();
    let count = || rig.host.enclaves.lock().unwrap().len();
    assert_eq!(count(), 1);
    rig.remotes.new_enclave().unwrap();
    eventually(|| count() == 3);
    *rig.host.refusal.lock().unwrap() = Some(Errno::EAGAIN);
    assert_eq!(rig.remotes.new_enclave().unwrap().load(BASE), Err(Fault));
    assert_eq!(rig.remotes.new_enclave().err(), Some(Errno::EAGAIN));
}

#[test]
fn a_host_that_makes_no_enclave_or_thread_causes_only_an_error() {
    let rig = Rig::new();
    for (refusal, error) in
        [(Errno::ENOMEM, Errno::ENOMEM), (Errno::EAGAIN, Errno::EAGAIN), (Errno::EINTR, Errno::EAGAIN)]
    {
        *rig.host.refusal.lock().unwrap() = Some(refusal);
        assert_eq!(rig.remotes.new_enclave().err(), Some(error));
    }
    for enclave in [rig.child(), &rig.kernel] {
        enclave.is_full.store(true, SeqCst);
        assert_eq!(rig.pages.start(ThreadId(99), Box::new(|_| unreachable!())), Err(Errno::EAGAIN));
        enclave.is_full.store(false, SeqCst);
    }
    rig.start(|_, cpu| call(cpu, linux::__NR_getpid, 0, 0)).join();
    rig.pages.end(&[]);
    eventually(|| rig.host.enclaves.lock().unwrap().is_empty() && rig.host.mailboxes.lock().unwrap().is_empty());
}
