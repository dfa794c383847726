//! Loading domains, and what they cannot do. Where a guard could be missing, an ordinary process shows what would follow.

use std::sync::atomic::Ordering::SeqCst;

use cloister_boot::{Boot, Content, Entry, STATUS_CANNOT_START};
use cloister_domain_abi::{GUEST, LIBRARY_FOLDER};

use super::executable::{self, BASE, DATA};
use super::prelude::*;

const NOP: &[u8] = b"\x90";
const SYSCALL: &[u8] = b"\x90\x90\x0f\x05";
const RUNNABLE: u32 = PROT_READ | PROT_EXEC;
const CODE: usize = BASE + PAGE_SIZE;

/// A static domain that runs `script`, then exits with status 0.
pub fn program(application: Application, code: &[u8], script: impl Fn(&Guest) + Send + Sync + 'static) -> Vec<u8> {
    executable::domain(BASE, Guest::routine(application.mock, __NR_exit_group, script), code, false)
}

/// Runs `first` as the first process. Gives the exit status, and what Cloister said.
fn launch(application: Application, first: &[u8], amend: impl FnOnce(&mut Boot)) -> (Result<u8, &'static str>, String) {
    let log = application.host.new_stream();
    application.host.put(application.folder, "program", first);
    let amend = |boot: &mut Boot| {
        (boot.program.path, boot.log) = ("/host/program".into(), log);
        amend(boot);
    };
    application.start_with(amend, |_, _| unreachable!());
    (application.finish(), String::from_utf8(application.host.drain(log)).unwrap())
}

/// Runs `script` as a domain, which must succeed. Gives what Cloister said.
fn as_domain(application: Application, script: impl Fn(&Guest, Application) + Send + Sync + 'static) -> String {
    let (status, said) =
        launch(application, &program(application, NOP, move |guest| script(guest, application)), |_| {});
    assert_eq!(status, Ok(0), "{said}");
    said
}

/// Runs `script` as an ordinary process and as a domain, and tells it which.
fn compare(script: fn(&Guest, bool)) {
    run(move |guest, _| script(guest, false));
    as_domain(Application::new(false), move |guest, _| script(guest, true));
}

fn is_domain(guest: &Guest) -> bool {
    guest.registers.get().rsp < GUEST.end
}

fn store(guest: &Guest, fd: usize, bytes: &[u8]) {
    assert_eq!(sys!(guest, pwrite64(fd, guest.push(bytes), bytes.len(), 0)), Ok(bytes.len()));
}

/// Makes or overwrites a file.
pub fn write(guest: &Guest, path: &str, bytes: &[u8]) {
    let fd = guest.create(path, "");
    store(guest, fd, bytes);
    sys!(guest, close(fd)).unwrap();
}

/// The status of a child that executes `path`, or else the error.
pub fn spawn(guest: &Guest, flags: u32, path: &str) -> Result<u32> {
    const FAILED: u32 = 100;
    let path = path.to_owned();
    let child = guest.spawn(flags, move |guest| {
        let error = sys!(guest, execve(&*path, 0, 0)).unwrap_err();
        sys!(guest, exit_group(error.to_register().wrapping_neg() + FAILED.widen())).unwrap();
    });
    let status = guest.wait(child);
    (status >> 8)
        .checked_sub(FAILED)
        .map_or(Ok(status), |error| Err(Errno::from_register(error.widen().wrapping_neg()).unwrap()))
}

/// Maps a page of a file as code, and gives its first byte.
fn first_byte(guest: &Guest, fd: usize) -> Result<u8> {
    let code = sys!(guest, mmap(0, PAGE_SIZE, RUNNABLE, MAP_PRIVATE, fd, 0))?;
    let byte = guest.load(code);
    sys!(guest, munmap(code, PAGE_SIZE)).map(|_| byte)
}

/// Repeats `action` until it needs no verification, which takes as long as a new file needs to settle.
pub fn until_cached(application: Application, action: impl Fn()) {
    loop {
        let before = application.mock.verifications.load(SeqCst);
        action();
        if application.mock.verifications.load(SeqCst) == before {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_domain_has_its_segments_below_4_gib_and_no_vdso() {
    as_domain(Application::new(true), |guest, _| {
        assert_eq!(guest.load_bytes(BASE + 2 * PAGE_SIZE, DATA.len() + 1), [DATA, &[0]].concat());
        let mapped = guest.space.mapped();
        let code: Vec<_> = mapped.iter().filter(|(_, it)| it.bits() & PROT_EXEC != 0).map(|it| it.0.clone()).collect();
        assert_eq!(
            (&code[..], mapped.last().unwrap().0.end),
            (std::slice::from_ref(&(CODE..CODE + PAGE_SIZE)), GUEST.end)
        );
        // The heap and the other mappings share all the room that there is.
        let huge = sys!(guest, mmap(0, 3_usize << 30, 0, ANONYMOUS, -1, 0)).unwrap();
        sys!(guest, munmap(huge, 3_usize << 30)).unwrap();
        assert_eq!(sys!(guest, mmap(GUEST.end, PAGE_SIZE, 0, ANONYMOUS | MAP_FIXED, -1, 0)), Err(Errno::ENOMEM));
        guest.store(GUEST.end - (1 << 20), &1_u8);
    });
}

#[test]
fn execve_moves_between_the_kinds_in_every_way() {
    run(|guest, application| {
        let put = |name, file: &[u8]| application.host.put(application.folder, name, file);
        let exec = |guest: &Guest, path| panic!("{:?}", sys!(guest, execve(path, 0, 0)));
        application.install("ordinary", |guest| assert!(!is_domain(guest)));
        put("domain", &program(application, NOP, |guest| assert!(is_domain(guest))));
        put("script", b"#!/host/domain\n");
        let starts_each = |guest: &Guest| {
            let mark = guest.push(&7_u8);
            for flags in [0, CLONE_VM | CLONE_VFORK] {
                assert_eq!(["ordinary", "domain", "script"].map(|path| spawn(guest, flags, path)), [Ok(0); 3]);
            }
            assert_eq!(guest.load::<u8>(mark), 7);
        };
        starts_each(guest);
        let parent = move |guest: &Guest| {
            starts_each(guest);
            exec(guest, "ordinary")
        };
        put("parent", &program(application, NOP, parent));
        exec(guest, "parent");
    });
}

#[test]
fn a_dynamic_domain_starts_in_the_loader_whose_code_is_verified_too() {
    for (code, status) in [(NOP, 7), (SYSCALL, STATUS_CANNOT_START)] {
        let application = Application::new(false);
        let entry = Guest::routine(application.mock, __NR_exit_group, |guest| _ = sys!(guest, exit_group(7)));
        application.host.put(application.folder, "libc.so", &executable::domain(2 * BASE, entry, code, false));
        let content = Content::Host { folder: application.folder, file: None, writable: false };
        let show = |boot: &mut Boot| boot.tree.insert(0, Entry { path: LIBRARY_FOLDER.into(), content });
        let (ended, said) = launch(application, &executable::domain(BASE, 0, NOP, true), show);
        assert_eq!(ended, Ok(status));
        assert_eq!(
            said.contains("\"/cloister/1/lib/libc.so\": the instruction at 0x801002"),
            code == SYSCALL,
            "{said}"
        );
    }
}

#[test]
fn refused_code_is_named_and_the_caller_goes_on() {
    const REFUSAL: &str = "(bytes 0f 05) is refused: this instruction is not allowed in a domain; build it with";
    let bad = executable::domain(BASE, 0, SYSCALL, false);
    let (status, said) = launch(Application::new(false), &bad, |_| {});
    assert_eq!(status, Ok(STATUS_CANNOT_START));
    assert!(
        said.starts_with(&format!("cloister: cannot run /host/program: the instruction at 0x401002 {REFUSAL}")),
        "{said}"
    );

    let (status, said) = launch(Application::new(false), &bad, |boot| boot.safeguards.is_private = true);
    assert!(status == Ok(STATUS_CANNOT_START) && said.contains("an instruction is refused;"), "{said}");

    let said = as_domain(Application::new(false), move |guest, _| {
        write(guest, "/tmp/bad", &bad);
        assert_eq!(sys!(guest, execve("/tmp/bad", 0, 0)), Err(Errno::EACCES));
        let fd = sys!(guest, open("/tmp/bad", O_RDONLY)).unwrap();
        assert_eq!(sys!(guest, mmap(0, PAGE_SIZE, RUNNABLE, MAP_PRIVATE, fd, PAGE_SIZE)), Err(Errno::EACCES));
    });
    assert!(said.contains(&format!("cannot run /tmp/bad: the instruction at 0x401002 {REFUSAL}")), "{said}");
    assert!(said.contains(&format!("cannot map /tmp/bad as code: the instruction at 0x1002 {REFUSAL}")), "{said}");
}

#[test]
fn where_only_domains_run_nothing_else_starts() {
    for domains_only in [false, true] {
        let application = Application { domains_only, ..Application::new(false) };
        let ordinary = executable::at_fixed_address(Guest::routine(application.mock, __NR_exit_group, |_| {}));
        let said = as_domain(application, move |guest, _| {
            write(guest, "/tmp/ordinary", &ordinary);
            write(guest, "/tmp/script", b"#!/tmp/ordinary\n");
            let memfd = sys!(guest, memfd_create("name", 0)).unwrap();
            store(guest, memfd, &ordinary);
            for path in ["/tmp/ordinary", "/tmp/script", &format!("/proc/self/fd/{memfd}")] {
                assert_eq!(spawn(guest, 0, path), if domains_only { Err(Errno::EACCES) } else { Ok(0) }, "{path}");
            }
        });
        assert_eq!(said.matches("it is not a domain binary").count(), if domains_only { 3 } else { 0 }, "{said}");
    }
    let application = Application { domains_only: true, ..Application::new(false) };
    assert_eq!(launch(application, &executable::at_fixed_address(0), |_| {}).0, Ok(STATUS_CANNOT_START));
}

#[test]
fn a_known_program_is_not_read_and_a_changed_one_is_verified_again() {
    as_domain(Application::new(false), |guest, application| {
        let exits_with = |status: u32| program(application, NOP, move |guest| _ = sys!(guest, exit_group(status)));
        for path in ["/host/child", "/tmp/child"] {
            write(guest, path, &exits_with(1));
            until_cached(application, || assert_eq!(spawn(guest, 0, path), Ok(1 << 8)));
            application.host.take_calls();
            assert_eq!(spawn(guest, 0, path), Ok(1 << 8));
            assert_eq!(application.host.take_calls().get("read"), None);
            write(guest, path, &exits_with(2));
            until_cached(application, || assert_eq!(spawn(guest, 0, path), Ok(2 << 8)));
            write(guest, path, &executable::domain(BASE, 0, SYSCALL, false));
            assert_eq!(spawn(guest, 0, path), Err(Errno::EACCES));
        }
    });
}

/// Checks that code which is mapped from a file stays as it was, and that the next mapping shows each change. With an
/// application, the first change comes once that has cached the code.
pub fn check_changes(guest: &Guest, caching: Option<Application>, open: impl Fn(u32) -> usize) {
    let (reader, close) = (open(O_RDONLY), |fd: usize| sys!(guest, close(fd)).unwrap());
    let writer = open(O_RDWR);
    store(guest, writer, &executable::piece(NOP));
    close(writer);
    let code = sys!(guest, mmap(0, PAGE_SIZE, RUNNABLE, MAP_PRIVATE, reader, 0)).unwrap();
    if let Some(application) = caching {
        until_cached(application, || assert_eq!(first_byte(guest, reader), Ok(0x90)));
    }

    // Stores through a mapping that began as read-only leave the file's times alone.
    let writer = open(O_RDWR);
    let view = sys!(guest, mmap(0, PAGE_SIZE, PROT_READ, MAP_SHARED, writer, 0)).unwrap();
    close(writer);
    sys!(guest, mprotect(view, PAGE_SIZE, READ_WRITE)).unwrap();
    for byte in [0xf8_u8, 0xf9] {
        guest.store(view, &byte);
        assert_eq!(first_byte(guest, reader), Ok(byte));
    }
    guest.store(view, SYSCALL);
    sys!(guest, munmap(view, PAGE_SIZE)).unwrap();
    assert_eq!(first_byte(guest, reader), Err(Errno::EACCES));
    assert_eq!(guest.load_bytes(code, PAGE_SIZE), executable::piece(NOP));
}

#[test]
fn code_is_a_copy_and_no_change_to_its_file_goes_unseen() {
    as_domain(Application::new(false), |guest, application| {
        let memfd = format!("/proc/self/fd/{}", sys!(guest, memfd_create("name", 0)).unwrap());
        for (path, is_cached) in [("/host/library", true), ("/tmp/library", true), (&memfd, false)] {
            check_changes(guest, is_cached.then_some(application), |flags| {
                sys!(guest, open(path, flags | O_CREAT, 0o600)).unwrap()
            });
        }
    });
}

#[test]
fn a_domain_cannot_make_code() {
    compare(|guest, is_domain| {
        let expected = if is_domain { Err(Errno::EACCES) } else { Ok(()) };
        let (file, zero) = (guest.create("/tmp/code", ""), sys!(guest, open("/dev/zero", O_RDWR)).unwrap());
        store(guest, file, &executable::piece(NOP));
        let map = |protection: u32, flags: u32, fd: usize| sys!(guest, mmap(0, PAGE_SIZE, protection, flags, fd, 0));
        let protect = |address: usize, protection: u32| sys!(guest, mprotect(address, PAGE_SIZE, protection));
        let (code, former_code) = [(); 2].map(|()| map(RUNNABLE, MAP_PRIVATE, file).unwrap()).into();
        protect(former_code, READ_WRITE).unwrap();
        let segment = sys!(guest, shmget(0, PAGE_SIZE, 0o777)).unwrap();
        let attempts = [
            ("anonymous", map(RUNNABLE, ANONYMOUS, 0)),
            ("execute-only", map(PROT_EXEC, ANONYMOUS, 0)),
            ("shared anonymous", map(RUNNABLE, MAP_SHARED | MAP_ANONYMOUS, 0)),
            ("/dev/zero", map(RUNNABLE, MAP_PRIVATE, zero)),
            ("shared file", map(RUNNABLE, MAP_SHARED, file)),
            ("writable file", map(RUNNABLE | PROT_WRITE, MAP_PRIVATE, file)),
            ("past the end", sys!(guest, mmap(0, 2 * PAGE_SIZE, RUNNABLE, MAP_PRIVATE, file, 0))),
            ("data", protect(guest.map(1, ANONYMOUS, -1), RUNNABLE)),
            ("file's data", protect(map(PROT_READ, MAP_PRIVATE, file).unwrap(), RUNNABLE)),
            ("stack", protect(crate::memory::page_down(guest.registers.get().rsp), READ_WRITE | PROT_EXEC)),
            ("writable code", protect(code, READ_WRITE | PROT_EXEC)),
            ("former code", protect(former_code, RUNNABLE)),
            ("SHM_EXEC", sys!(guest, shmat(segment, 0, 0o100_000))),
        ];
        for (name, result) in attempts {
            assert_eq!(result.map(drop), expected, "{name}");
        }
        // On Linux this flag makes all that can be read executable.
        sys!(guest, personality(0x40_0000)).unwrap();
        let page = guest.map(1, ANONYMOUS, -1);
        assert!(guest.space.mapped().iter().all(|(range, it)| !range.contains(&page) || it.bits() == READ_WRITE));
        assert_eq!(sys!(guest, madvise(code, PAGE_SIZE, MADV_DONTFORK)).is_err(), is_domain);
        assert_eq!(sys!(guest, arch_prctl(0x1001, PAGE_SIZE)).is_err(), is_domain);
    });
}

#[test]
fn code_counts_once_against_the_memory_limit_while_it_is_mapped() {
    const PAGES: usize = 100;
    as_domain(Application::new(false), |guest, application| {
        application.host.put(application.folder, "library", &executable::piece(NOP).repeat(PAGES));
        let (fd, used) = (sys!(guest, open("library", O_RDONLY)).unwrap(), || application.kernel().memory.used());
        let before = used();
        let both = [(); 2].map(|()| sys!(guest, mmap(0, PAGES * PAGE_SIZE, RUNNABLE, MAP_PRIVATE, fd, 0)).unwrap());
        for code in both {
            assert_eq!(used(), before + PAGES as u64);
            sys!(guest, munmap(code, PAGES * PAGE_SIZE)).unwrap();
        }
        assert_eq!(used(), before);
    });
}

#[test]
fn a_program_whose_copies_would_pass_the_memory_limit_is_not_copied() {
    as_domain(Application::new(false), |guest, application| {
        application.host.put(application.folder, "child", &program(application, NOP, |_| {}));
        let (memory, verifications) = (application.kernel().memory, || application.mock.verifications.load(SeqCst));
        // There is room for its one page of code, but not for its two other pages as well.
        let (before, held) = (verifications(), memory.take(memory.free() - 2).unwrap());
        assert_eq!((sys!(guest, execve("child", 0, 0)), verifications()), (Err(Errno::ENOMEM), before));
        drop(held);
        assert_eq!((spawn(guest, 0, "child"), verifications()), (Ok(0), before + 1));
    });
}

#[test]
fn where_only_domains_run_not_even_root_can_look_into_another() {
    for domains_only in [false, true] {
        as_domain(Application { domains_only, user: 0, ..Application::new(false) }, move |guest, _| {
            let (parent, memfd) = (sys!(guest, getpid()).unwrap(), sys!(guest, memfd_create("name", 0)).unwrap());
            sys!(guest, ftruncate(memfd, PAGE_SIZE)).unwrap();
            let secret = guest.map(1, MAP_SHARED, memfd);
            let child = guest.fork(move |guest| {
                let open = |name: &str| sys!(guest, open(&*format!("/proc/{parent}/{name}"), O_RDONLY));
                let (pidfd, out) = (sys!(guest, pidfd_open(parent, 0)).unwrap(), guest.push(&[0_usize; 2]));
                for name in [&*format!("fd/{memfd}"), "environ", "auxv", "maps", "exe", "cwd"] {
                    let read = open(name).and_then(|fd| {
                        guest.read(fd).or_else(|it| require(it == Errno::EISDIR, it).map(|()| "".into()))
                    });
                    assert_eq!(read.err(), domains_only.then_some(Errno::EACCES), "{name}");
                }
                assert_eq!(sys!(guest, pidfd_getfd(pidfd, memfd, 0)).err(), domains_only.then_some(Errno::EPERM));
                assert_eq!(sys!(guest, get_robust_list(parent, out, out)).err(), domains_only.then_some(Errno::EPERM));
                // These never worked for anyone.
                assert_eq!(open("mem"), Err(Errno::ENOENT));
                assert_eq!(sys!(guest, process_vm_readv(parent, [out, 1], 1, [secret, 1], 1, 0)), Err(Errno::EPERM));
                assert_eq!(sys!(guest, process_vm_writev(parent, [out, 1], 1, [secret, 1], 1, 0)), Err(Errno::EPERM));
                assert!(open("stat").is_ok() && open("cmdline").is_ok());
            });
            assert_eq!(guest.wait(child), 0);
            assert!(guest.read_file("/proc/self/maps").contains("/memfd:name"));
        });
    }
}
