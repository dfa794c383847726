//! Reading trusted files from a host that changes them.

use cloister_abi::FileKind;
use cloister_boot::{STATUS_CANNOT_START, STATUS_FAILED};
use cloister_hostcall::files::Make;

use super::*;
use crate::tests::executable;
use crate::tests::mock::Lie;

/// Something that the host does to its files.
type Spoil = fn(Trusting);

const CHANGED: &str = "its contents are not those that were signed";

#[test]
fn any_part_of_a_file_can_be_read() {
    trusting(|guest, _| {
        let (fd, large) = (open(guest, "/signed/large"), large());
        for offset in [0, 1, 4095, 4096, 5000, 128 * 4096 - 1, LARGE - 101, LARGE - 100, LARGE - 1, LARGE, LARGE + 1] {
            for length in [1, 99, 100, 4095, 4096, 4097, 300_000] {
                let expected = &large[offset.min(LARGE)..(offset + length).min(LARGE)];
                assert!(read_at(guest, fd, offset, length).unwrap() == expected, "{length} at {offset}");
            }
        }
        assert_eq!(guest.read_file("/signed/small").as_bytes(), SMALL);
        assert_eq!(guest.read_file("/signed/empty"), "");
    });
}

#[test]
fn a_file_that_is_not_the_signed_one_is_refused_by_name() {
    let cases: [(Spoil, &str); 6] = [
        (|host| host.flip("small", 3), CHANGED),
        (|host| host.put("small", b"another file"), CHANGED),
        (|host| host.put("small", b"a small"), "it has 7 bytes, but was signed with 12"),
        (|host| host.put("small", b"a small file!"), "it has 13 bytes, but was signed with 12"),
        (|host| host.remove("small"), "it is missing"),
        (
            |host| {
                host.remove("small");
                let fifo = Make::Node(FileKind::Fifo, 0o666);
                host.application.host.make(host.place("small"), fifo).accept(&[], Some).unwrap();
            },
            "the host has something other than a regular file",
        ),
    ];
    for (spoil, reason) in cases {
        trusting(move |guest, host| {
            spoil(host);
            let plain = sys!(guest, open("/host/small", O_NONBLOCK)).and_then(|fd| guest.read(fd));
            assert_ne!(plain.as_ref().map(String::as_bytes), Ok(SMALL));
            for _ in 0..2 {
                let fd = open(guest, "/signed/small");
                assert_eq!(read_at(guest, fd, 0, 100), Err(Errno::EIO));
                assert_eq!(sys!(guest, mmap(0, 1, PROT_READ, MAP_PRIVATE, fd, 0)), Err(Errno::EIO));
            }
            host.assert_refused("small", reason);
        });
    }
}

#[test]
fn none_of_a_small_file_is_delivered_if_its_end_has_changed() {
    let host = Trusting::new(&[("script", &[b'#'; 64 << 10])]);
    host.flip("script", (64 << 10) - 1);
    let script = |guest: &Guest, _| assert_eq!(read_at(guest, open(guest, "/signed/script"), 0, 1), Err(Errno::EIO));
    assert_eq!(host.start(|_| {}, script), Ok(0));
}

#[test]
fn a_change_between_two_reads_is_caught() {
    trusting(|guest, host| {
        let [plain, trusted] = ["/host/large", "/signed/large"].map(|path| open(guest, path));
        let first = read_at(guest, trusted, 9000, 10).unwrap();
        host.flip("large", 9001);
        assert_ne!(read_at(guest, plain, 9000, 10).unwrap(), first);
        assert_eq!(read_at(guest, trusted, 9000, 10), Err(Errno::EIO));
        host.assert_refused("large", CHANGED);
        assert!(read_at(guest, trusted, 0, 8192).unwrap() == large()[..8192]);

        host.put("large", &large()[..9005]);
        assert_eq!(read_at(guest, plain, 9000, 10).unwrap().len(), 5);
        assert_eq!(read_at(guest, trusted, 9000, 10), Err(Errno::EIO));
        host.remove("large");
        host.put("large", &large());
        assert_eq!(read_at(guest, trusted, 9000, 10).unwrap(), first);
    });
}

#[test]
fn chunks_cannot_change_places() {
    trusting(|guest, host| {
        let mut bytes = large();
        bytes[..2 * PAGE_SIZE].rotate_left(PAGE_SIZE);
        host.put("large", &bytes);
        assert_eq!(read_at(guest, open(guest, "/signed/large"), 0, PAGE_SIZE), Err(Errno::EIO));
    });
}

#[test]
fn a_host_that_lies_about_a_files_length_gains_nothing() {
    trusting(|guest, trusting| {
        let host = trusting.application.host;
        trusting.put("large", &[&large(), &b"more"[..]].concat());
        host.lie("open_trusted", Lie::Attributes(|attributes| attributes.size = LARGE as u64));
        let [plain, trusted] = ["/host/large", "/signed/large"].map(|path| open(guest, path));
        assert_eq!([plain, trusted].map(|fd| read_at(guest, fd, LARGE - 1, 9).unwrap().len()), [5, 1]);
        assert_eq!(host.confess(), 1);

        host.lie("read", Lie::Number(0));
        let results = [plain, trusted].map(|fd| read_at(guest, fd, 0, 9));
        assert_eq!((results, host.confess()), ([Ok(Vec::new()), Err(Errno::EIO)], 2));
        trusting.assert_refused("large", "it is shorter");
    });
}

#[test]
fn damage_to_the_signed_file_stops_the_application() {
    let changed = "the signed file was changed after it was signed";
    // The tree of `large` comes first, and the listing last.
    let cases: [(Spoil, &str, &str); 3] = [
        (|host| host.flip("app.signed", 40), "/signed/large", changed),
        (|host| host.flip("app.signed", host.get("app.signed").len() - 1), "/signed", changed),
        (
            |host| host.put("app.signed", &host.get("app.signed")[..9]),
            "/signed",
            "part of the signed file cannot be read",
        ),
    ];
    for (spoil, path, cause) in cases {
        let host = Trusting::new(&[]);
        spoil(host);
        let script = |guest: &Guest, _| drop(sys!(guest, open("/signed/large", O_RDONLY)).map(|fd| guest.read(fd)));
        assert_eq!(host.start(|_| {}, script), Ok(STATUS_FAILED));
        let said = host.said();
        assert!(said.starts_with(&format!("cloister: cannot check {path} against app.signed: {cause}")), "{said}");
    }
}

#[test]
fn two_files_with_one_number_stop_the_application() {
    let host = Trusting::new(&[]);
    let amend = |boot: &mut Boot| {
        for (path, bytes) in [("/signed/small", SMALL), ("/signed/empty", b"")] {
            let mut builder = Builder::new(Vec::new());
            let contents = builder.contents(bytes);
            let node = Node { number: 99, ..builder.node(0o644, Kind::File(contents)) };
            boot.tree.push(cloister_boot::Entry { path: path.into(), content: Content::Trusted { signed: 0, node } });
        }
    };
    let script = |guest: &Guest, _| {
        open(guest, "/signed/empty");
        let _ = sys!(guest, open("/signed/small", O_RDONLY)).map(|fd| read_at(guest, fd, 1, 9));
    };
    assert_eq!(host.start(amend, script), Ok(STATUS_FAILED));
    assert!(host.said().contains("the signed file is malformed"));
}

#[test]
fn a_changed_first_program_does_not_start() {
    let program = executable::at_fixed_address(0);
    let host = Trusting::new(&[("program", &program)]);
    host.flip("program", program.len() - 1);
    let status = host.start(|boot| boot.program.path = "/signed/program".into(), |_, _| unreachable!());
    assert_eq!(status, Ok(STATUS_CANNOT_START));
    let said = host.said();
    assert!(said.starts_with(&format!("cloister: refused the trusted file /signed/program: {CHANGED}")), "{said}");
    assert!(said.ends_with("cloister: cannot run /signed/program: it cannot be read\n"), "{said}");
}
