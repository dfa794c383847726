//! Volumes that are refused, and those that are only read.

use super::*;

fn refusal(image: &[u8], key: &[u8], amend: impl FnOnce(&mut Origin)) -> String {
    let setup = Setup::new(image, 16 * MIB);
    assert_eq!(setup.run_with(key, amend, |_, _| panic!("the program ran")), Ok(STATUS_FAILED));
    assert!(setup.image() == image && setup.contents_of(setup.final_root).is_empty());
    setup.said().strip_prefix("cloister: cannot open data.vol: ").unwrap().into()
}

#[test]
fn each_refusal_names_its_cause() {
    let image = image_with(&[]);
    assert_eq!(refusal(&image, &[8; 32], |_| {}), "wrong key; check --key-file or --key-fd\n");
    assert!(refusal(&image, &KEY[1..], |_| {}).starts_with("its key did not arrive"));
    assert!(refusal(b"text", &KEY, |_| {}).starts_with("it is not a volume"));
    let root = inspect(image.clone()).root();
    let said = refusal(&image, &KEY, |origin| origin.expected_root = Some([0; 32]));
    assert!(said.starts_with(&format!("its root is {root}, which is not the one expected")));
    let mut newer = image;
    (newer[16], newer[16 * PAGE_SIZE + 16]) = (99, 99);
    assert!(refusal(&newer, &KEY, |_| {}).starts_with("its format is version 99"));
}

#[test]
fn a_volume_that_is_read_only_stays_as_it_is() {
    let image = image_with(&[("file", b"text")]);
    let (setup, root) = (Setup::new(&image, 16 * MIB), inspect(image.clone()).root().0);
    let restrict = |origin: &mut Origin| (origin.writable, origin.expected_root) = (false, Some(root));
    let outcome = setup.run_with(&KEY, restrict, |guest, _| {
        assert_eq!(guest.read_file("/vol/file"), "text");
        assert_eq!(sys!(guest, open("/vol/file", O_RDWR)), Err(Errno::EROFS));
        let fd = open(guest, "file", O_RDONLY);
        guest.store(guest.map(1, MAP_PRIVATE, fd), b"mine");
        assert_eq!(sys!(guest, fsync(fd)), Ok(0));
    });
    assert_eq!((outcome, setup.contents_of(setup.final_root)), (Ok(0), root.to_vec()));
    assert!(setup.application.host.with_disk(setup.file, |disk, _| disk.events.is_empty()));
}
