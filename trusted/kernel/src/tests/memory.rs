//! Mappings, on a platform that cannot map host files.

use cloister_abi::linux::auxvec::AT_SYSINFO_EHDR;
use cloister_platform::GATE_JUMP;

use super::prelude::*;

/// The signal that kills a child which stores to `address`, or 0.
fn signal_for_store(guest: &Guest, address: usize) -> u32 {
    guest.wait(guest.fork(move |guest| guest.store(address, &1_u8)))
}

#[test]
fn a_host_file_is_copied_in() {
    run(|guest, Application { host, folder, .. }| {
        let contents = [&[b'a'; PAGE_SIZE][..], &[b'b'; 20 * PAGE_SIZE], b"end"].concat();
        host.put(folder, "file", &contents);
        let fd = sys!(guest, open("file", O_RDWR)).unwrap();
        let start = sys!(guest, mmap(0, 22 * PAGE_SIZE, READ_WRITE, MAP_PRIVATE, fd, PAGE_SIZE)).unwrap();
        assert_eq!(guest.load_bytes(start + 20 * PAGE_SIZE - 1, 5), b"bend\0");
        assert_eq!(signal_for_store(guest, start + 21 * PAGE_SIZE), SIGBUS);

        guest.store(start, b"x");
        assert!(host.get(folder, "file").unwrap() == contents);
        sys!(guest, madvise(start, PAGE_SIZE, MADV_DONTNEED)).unwrap();
        assert_eq!(guest.load::<u8>(start), b'b');
    });
}

#[test]
fn a_host_file_and_its_mappings_agree() {
    run(|guest, Application { host, folder, .. }| {
        let writable = guest.create("file", "text");
        let readable = sys!(guest, open("file", O_RDONLY)).unwrap();
        let watcher = sys!(guest, mmap(0, 4, PROT_READ, MAP_SHARED, readable, 0)).unwrap();
        assert_eq!(sys!(guest, mprotect(watcher, 4, READ_WRITE)), Err(Errno::EACCES));
        let storer = guest.map(2, MAP_SHARED, writable);
        guest.store(storer, b"n");
        sys!(guest, pwrite64(writable, "w and more", 10, 2)).unwrap();
        assert_eq!(guest.load_bytes(watcher, 12), b"new and more");
        assert_eq!(guest.read_file("file"), "new and more");
        assert_eq!(signal_for_store(guest, storer + PAGE_SIZE), SIGBUS);

        assert_eq!(host.get(folder, "file").unwrap(), b"tew and more");
        sys!(guest, msync(storer, 1, MS_SYNC)).unwrap();
        assert_eq!(host.get(folder, "file").unwrap(), b"new and more");
        sys!(guest, ftruncate(writable, 3)).unwrap();
        guest.store(storer, b"f");
        assert_eq!(guest.load_bytes(watcher, 5), b"few\0\0");
        sys!(guest, munmap(storer, 2 * PAGE_SIZE)).unwrap();
        assert_eq!(host.get(folder, "file").unwrap(), b"few");
    });
}

#[test]
fn a_file_in_tmp_and_its_mappings_agree() {
    run(|guest, _| {
        let fd = guest.create("/tmp/file", "before");
        let [shared, private] = [MAP_SHARED, MAP_PRIVATE].map(|flags| guest.map(2, flags, fd));
        guest.store(shared, b"B");
        sys!(guest, pwrite64(fd, "E", 1, 5)).unwrap();
        guest.store(private + 1, b"-");
        assert_eq!(guest.read(fd).unwrap(), "BeforE");
        assert_eq!([shared, private].map(|start| guest.load::<[u8; 6]>(start)), [*b"BeforE", *b"B-forE"]);

        assert_eq!(signal_for_store(guest, shared + PAGE_SIZE), SIGBUS);
        sys!(guest, ftruncate(fd, PAGE_SIZE + 1)).unwrap();
        assert_eq!(signal_for_store(guest, shared + PAGE_SIZE), 0);
        assert_eq!(guest.text(|buffer, size| sys!(guest, pread64(fd, buffer, size, PAGE_SIZE))).unwrap(), "\x01");
    });
}

#[test]
fn fork_shares_only_what_is_shared() {
    run(|guest, _| {
        let segment = sys!(guest, shmat(sys!(guest, shmget(0, PAGE_SIZE, 0o600)).unwrap(), 0, 0)).unwrap();
        let [shared, private, wiped, withheld] =
            [MAP_SHARED, MAP_PRIVATE, MAP_PRIVATE, MAP_PRIVATE].map(|flags| guest.map(1, flags | MAP_ANONYMOUS, -1));
        sys!(guest, madvise(wiped, PAGE_SIZE, MADV_WIPEONFORK)).unwrap();
        sys!(guest, madvise(withheld, PAGE_SIZE, MADV_DONTFORK)).unwrap();
        let pages = [segment, shared, private, wiped];
        pages.iter().for_each(|&page| guest.store(page, &1_u8));
        let child = guest.fork(move |guest| {
            assert_eq!(pages.map(|page| guest.load::<u8>(page)), [1, 1, 1, 0]);
            pages.iter().for_each(|&page| guest.store(page, &2_u8));
        });
        assert_eq!(guest.wait(child), 0);
        assert_eq!(pages.map(|page| guest.load::<u8>(page)), [2, 2, 1, 1]);
        assert_eq!(signal_for_store(guest, withheld), SIGSEGV);
    });
}

#[test]
fn a_second_view_of_shared_pages_cannot_replace_the_first() {
    run(|guest, _| {
        let first = guest.map(1, MAP_SHARED | MAP_ANONYMOUS, -1);
        let second = sys!(guest, mremap(first, 0, PAGE_SIZE, MREMAP_MAYMOVE)).unwrap();
        guest.store(first, &7_u8);
        assert_eq!(sys!(guest, mremap(first, 0, PAGE_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, first)), Err(Errno::EFAULT));
        assert_eq!((guest.load::<u8>(second), signal_for_store(guest, first)), (7, SIGSEGV));
    });
}

#[test]
fn the_stack_grows_to_its_limit() {
    run(|guest, _| {
        let top = guest.registers.get().rsp;
        assert!(guest.space.read(top - (4 << 20), &mut [0]).is_err());
        guest.store(top - (4 << 20), &1_u8);
        assert_eq!(sys!(guest, uname(top - (7 << 20))), Ok(0));
        assert_eq!(signal_for_store(guest, top - (8 << 20)), SIGSEGV);
    });
}

#[test]
fn the_vdso_uses_the_gate_only_where_there_is_one() {
    for has_gate in [false, true] {
        Application::new(has_gate).run(move |guest, _| {
            // The count, one argument and two null pointers come before the auxiliary vector.
            let mut pairs = (2..).map(|index| guest.load::<[usize; 2]>(guest.registers.get().rsp + 16 * index));
            let [_, vdso] = pairs.find(|&[key, _]| key == AT_SYSINFO_EHDR.widen()).unwrap();
            assert_eq!(guest.load_bytes(vdso, PAGE_SIZE).array_windows().any(|&code| code == GATE_JUMP), has_gate);
        });
    }
}
