//! A signed file of each version, which every later release must read. The image in the second is one `ud2`.

use std::fs;

use cloister_builder::{Enclave, Identity};
use cloister_manifest::Signer;
use cloister_signed::{HEADER, Kind, MAGIC, Time, Tree};
use tempfile::NamedTempFile;

use super::{fault, sample};
use crate::enclave::image_in;
use crate::envelope::Envelope;
use crate::{Fault, Signed};

#[test]
fn version_1_is_read() {
    let signed = Signed::open(&sample("version-1.signed"), Some(&Signer::File(sample("version-1.pub")))).unwrap();
    assert_eq!((signed.manifest.name.as_deref(), signed.manifest.security_version), (Some("sample"), 7));
    let items = signed.items().unwrap();
    let find = |path: &str| &items.iter().find(|item| item.guest.as_os_str() == path).unwrap().node;
    assert_eq!(items.len(), 46);
    assert_eq!(find("/opt/sample/link").kind, Kind::Link("text".into()));
    assert!(matches!(find("/opt/sample/many").kind, Kind::Folder(folder) if folder.count == 40));
    let text = find("/opt/sample/text");
    assert_eq!((text.mode, text.uid, text.gid), (0o640, 12, 34));
    assert_eq!(text.modified, Time { seconds: 1_700_000_000, nanoseconds: 5 });
    for (path, bytes) in [("/opt/sample/text", b"hello\n".to_vec()), ("/opt/sample/large", vec![b'x'; 530_000])] {
        let Kind::File(contents) = find(path).kind else { panic!("{path}") };
        assert_eq!(contents.size, bytes.len() as u64);
        assert_eq!(Tree::new(contents).check(&signed.heap, 0, &bytes), Ok(()));
    }
}

/// Why `bytes` are refused, even though any signer will do.
fn refusal(file: &NamedTempFile, bytes: &[u8]) -> Option<Fault> {
    fs::write(file, bytes).unwrap();
    fault(Signed::open(file.path(), None).and_then(|signed| signed.check_if_small().map(|()| signed)))
}

#[test]
fn no_byte_can_be_changed() {
    let (mut bytes, file) = (fs::read(sample("version-1.signed")).unwrap(), NamedTempFile::new().unwrap());
    assert!(refusal(&file, &bytes).is_none());
    let heap = usize::try_from(Signed::open(file.path(), None).unwrap().heap_start()).unwrap();
    for at in (0..heap).chain((heap..bytes.len()).rev().step_by(23)) {
        bytes[at] ^= 1 << (at % 8);
        let is_right = match refusal(&file, &bytes) {
            Some(Fault::NotSigned) => at < MAGIC.len(),
            Some(Fault::Version(_)) => (MAGIC.len()..HEADER - 4).contains(&at),
            Some(Fault::CutOff(_)) => (HEADER - 4..HEADER).contains(&at),
            Some(Fault::Edited) => (HEADER - 4..heap).contains(&at),
            Some(Fault::Damaged) => at >= heap,
            _ => false,
        };
        assert!(is_right, "{at}: {:?}", refusal(&file, &bytes));
        bytes[at] ^= 1 << (at % 8);
    }
}

#[test]
fn it_cannot_be_cut_or_lengthened() {
    let (bytes, file) = (fs::read(sample("version-1.signed")).unwrap(), NamedTempFile::new().unwrap());
    for length in (1..=HEADER).chain((1..bytes.len()).rev().step_by(19)) {
        assert!(matches!(refusal(&file, &bytes[..length]), Some(Fault::CutOff(at)) if at == length as u64), "{length}");
    }
    assert!(matches!(refusal(&file, &[&bytes[..], b"\r\n"].concat()), Some(Fault::Lengthened(2))));
}

#[test]
fn version_2_is_read() {
    let signed = Signed::open(&sample("version-2.signed"), Some(&Signer::File(sample("version-2.pub")))).unwrap();
    assert_eq!((signed.format, signed.items().unwrap().len()), (2, 1));
    let Enclave { contents, sigstruct } = signed.load_enclave().unwrap();
    assert_eq!(Identity::of(&sigstruct), Identity { product_id: 3, security_version: 7, is_debug: false });
    assert_eq!((&contents.measured[..], contents.size), (&b"measured"[..], 1 << 36));
    // The layout of an enclave's pages is part of the format.
    assert_eq!(contents.measurement().unwrap(), sigstruct.enclave_hash);
}

#[test]
fn an_image_that_claims_gigabytes_is_neither_read_nor_measured() {
    let path = sample("version-2.signed");
    let envelope = Envelope::read(&path).unwrap();
    let terms = cloister_signed::Enclave { image_length: u32::MAX, ..envelope.statement.enclave.clone().unwrap() };
    assert!(matches!(image_in(&envelope, &terms), Err(Fault::Malformed)));

    let mut contents = Signed::open(&path, None).unwrap().load_enclave().unwrap().contents;
    // This adds 256 MiB to `p_memsz` in the last program header.
    let image = contents.image.to_mut();
    let at = usize::from(image[32]) + 56 * usize::from(image[56] - 1) + 43;
    image[at] = 0x10;
    assert!(contents.measurement().unwrap_err().to_string().ends_with("more than 64 MiB"));
}

#[test]
fn no_byte_of_an_enclave_can_be_changed() {
    let (mut bytes, file) = (fs::read(sample("version-2.signed")).unwrap(), NamedTempFile::new().unwrap());
    assert!(refusal(&file, &bytes).is_none());
    for at in (0..bytes.len()).rev().step_by(11) {
        bytes[at] ^= 1 << (at % 8);
        assert!(refusal(&file, &bytes).is_some(), "{at}");
        bytes[at] ^= 1 << (at % 8);
    }
}
