//! Files and pipes, when every buffer is reached through the seam.

use super::prelude::*;

#[test]
fn files_work_alike_in_a_host_folder_and_in_tmp() {
    run(|guest, _| {
        for top in ["/host", "/tmp"] {
            sys!(guest, chdir(top)).unwrap();
            sys!(guest, mkdir("folder", 0o755)).unwrap();
            let fd = guest.create("folder/old", "one two");
            sys!(guest, rename("folder/old", "folder/new")).unwrap();
            sys!(guest, symlink("../folder/new", "folder/link")).unwrap();
            sys!(guest, ftruncate(fd, 3)).unwrap();
            assert_eq!(guest.read_file("folder/link"), "one");
            let mut names = guest.list("folder").unwrap();
            names.sort();
            assert_eq!(names, [".", "..", "link", "new"]);
            assert_eq!(sys!(guest, rmdir("folder")), Err(Errno::ENOTEMPTY));
            sys!(guest, unlink("folder/new")).unwrap();
            assert_eq!(sys!(guest, open("folder/link", O_RDONLY)), Err(Errno::ENOENT));
            assert_eq!(guest.read(fd).unwrap(), "one");
        }
    });
}

#[test]
fn the_host_sees_its_files_and_streams_and_gets_its_handles_back() {
    run(|guest, Application { host, folder, stdio, .. }| {
        let handles = host.handles();
        sys!(guest, close(guest.create("made", "by the guest"))).unwrap();
        assert_eq!(host.get(folder, "made").unwrap(), b"by the guest");
        host.put(folder, "given", b"by the host");
        assert_eq!(guest.read_file("given"), "by the host");
        assert_eq!(host.handles(), handles);

        let echo = guest.fork(|guest| {
            let line = guest.read(0).unwrap();
            sys!(guest, write(1, line.as_str(), line.len())).unwrap();
        });
        guest.await_sleep(echo);
        host.feed(stdio[0], b"typed");
        assert_eq!((guest.wait(echo), host.drain(stdio[1])), (0, b"typed".into()));
    });
}

#[test]
fn a_transfer_stops_at_the_first_page_that_faults() {
    run(|guest, _| {
        let edge = guest.map(2, ANONYMOUS, -1) + PAGE_SIZE;
        sys!(guest, mprotect(edge, PAGE_SIZE, PROT_READ)).unwrap();
        for path in ["/host/file", "/tmp/file"] {
            let fd = guest.create(path, "0123456789");
            assert_eq!(sys!(guest, read(fd, edge - 4, 10)), Ok(4));
            assert_eq!(sys!(guest, read(fd, edge, 10)), Err(Errno::EFAULT));
            assert_eq!(guest.load_bytes(edge - 4, 5), b"0123\0");
            assert_eq!(guest.read(fd).unwrap(), "456789");
        }
    });
}

#[test]
fn a_kernel_address_means_nothing_to_the_guest() {
    run(|guest, _| {
        let secret = Box::new(*b"kernel");
        let [_, writer] = guest.pipe();
        assert_eq!(sys!(guest, write(writer, secret.as_ptr().addr(), 6)), Err(Errno::EFAULT));
        assert_eq!(sys!(guest, write(writer, guest.push(&*secret), 6)), Ok(6));
    });
}

#[test]
fn a_pipe_carries_more_than_it_holds_between_address_spaces() {
    const PAGES: usize = 50;
    run(|guest, _| {
        let data: Vec<u8> = (0..251).cycle().take(PAGES * PAGE_SIZE).collect();
        let ([reader, writer], buffer, sent) = (guest.pipe(), guest.map(PAGES + 1, ANONYMOUS, -1), data.clone());
        let child = guest.fork(move |guest| {
            guest.store(buffer, &sent[..]);
            assert_eq!(sys!(guest, write(writer, buffer, sent.len())), Ok(sent.len()));
        });
        sys!(guest, close(writer)).unwrap();
        let mut received = 0;
        while let count @ 1.. = sys!(guest, read(reader, buffer + received, 3000)).unwrap() {
            received += count;
        }
        assert!(guest.load_bytes(buffer, received) == data);
        assert_eq!(guest.wait(child), 0);
    });
}

#[test]
fn a_mapped_file_in_memory_is_charged_once_for_each_page() {
    run(|guest, _| {
        let free = || {
            let report = guest.push(&[0_u64; 15]);
            sys!(guest, statfs("/tmp", report)).unwrap();
            u64::read_from_bytes(&guest.load_bytes(report + 24, 8)).unwrap()
        };
        let (at_first, fd, page) = (free(), guest.create("/tmp/file", "x"), guest.map(1, ANONYMOUS, -1));
        sys!(guest, fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 4 * PAGE_SIZE)).unwrap();
        guest.map(1, MAP_SHARED, fd);
        for _ in 0..2 {
            sys!(guest, fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 8 * PAGE_SIZE)).unwrap();
            assert_eq!(at_first - free(), 8);
        }
        for index in 1..10 {
            sys!(guest, pwrite64(fd, page, PAGE_SIZE, index * PAGE_SIZE)).unwrap();
            assert_eq!(at_first - free(), 8.max(index as u64 + 1));
        }
        sys!(guest, fallocate(fd, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 1, 4 * PAGE_SIZE)).unwrap();
        assert_eq!(at_first - free(), 7);
        sys!(guest, ftruncate(fd, 0)).unwrap();
        sys!(guest, pwrite64(fd, page, PAGE_SIZE, 0)).unwrap();
        assert_eq!(at_first - free(), 1);
        for start in [2, 10, 2, 10] {
            sys!(guest, fallocate(fd, FALLOC_FL_KEEP_SIZE, start * PAGE_SIZE, 4 * PAGE_SIZE)).unwrap();
        }
        assert_eq!(at_first - free(), 9);
        // A hole gives back no more than was counted inside it.
        sys!(guest, ftruncate(fd, 10 * PAGE_SIZE)).unwrap();
        sys!(guest, fallocate(fd, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 0, 11 * PAGE_SIZE)).unwrap();
        assert_eq!(at_first - free(), 3);
    });
}
