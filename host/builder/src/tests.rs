//! Checks against Fortanix's `sgxs`, which shares no code with ours.

use cloister_enclave_abi::DEFAULT_SIZE;
use crypto_bigint::ConcatenatingMul;
use rsa::BoxedUint;
use sgx_isa::{AttributesFlags, Miscselect, SecinfoFlags};
use sgxs::sgxs::{CanonicalSgxsWriter, MeasECreate, SecinfoTruncated, copy_measured};
use sgxs::sigstruct::{EnclaveHash, Signer};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::*;

/// Any PIE can be laid out.
fn image() -> Vec<u8> {
    std::fs::read("/usr/bin/true").unwrap()
}

#[test]
fn the_measurement_is_that_of_sgxs() {
    let (image, measured) = (image(), vec![7; 5000]);
    for size in [1 << 28, DEFAULT_SIZE] {
        let (layout, mut stream, mut hashed) = (layout(&image, &measured, size).unwrap(), Vec::new(), Vec::new());
        let create = MeasECreate { ssaframesize: cloister_enclave_abi::SSA_FRAME_PAGES, size: size as u64 };
        let mut writer = CanonicalSgxsWriter::new(&mut stream, create, true).unwrap();
        for pages in &layout.pages {
            let flags = u64::from(pages.info.flags.bits()) | u64::from(pages.info.page_type) << 8;
            let info = SecinfoTruncated { flags: SecinfoFlags::from_bits(flags).unwrap() };
            let (count, offset) = (pages.range.len() / 4096, Some(pages.range.start as u64));
            writer.write_pages(Some(&mut &pages.contents()[..]), count, offset, info).unwrap();
        }
        copy_measured(&mut &stream[..], &mut hashed).unwrap();
        assert_eq!(Sha256::digest(hashed), measure(&layout));
    }
}

#[test]
fn the_signed_bytes_are_those_of_sgxs() {
    let ours = Identity { product_id: 0x1234, security_version: 0x5678, is_debug: true }.vouch_for([9; 32]);
    let mut signer = Signer::new(EnclaveHash::new([9; 32]));
    signer.date(0, 0, 0).isvprodid(0x1234).isvsvn(0x5678).miscselect(Miscselect::EXINFO, u32::MAX);
    signer.attributes_flags(AttributesFlags::MODE64BIT | AttributesFlags::DEBUG, u64::MAX);
    // All but AVX, AVX-512 and APX is fixed. In particular, PKRU is off.
    signer.attributes_xfrm(0b11, !(0b1110_0100 | 1 << 19));
    let theirs = signer.unsigned_sig();
    assert_eq!(message(&ours), [theirs.signature_data().0, theirs.signature_data().1].concat());
}

#[test]
fn the_quotients_are_the_ones_that_einit_needs() {
    let image = image();
    let sigstruct = Enclave::debug(Contents::new(&image, b"job".into(), DEFAULT_SIZE)).unwrap().sigstruct;
    let theirs = sgx_isa::Sigstruct::try_copy_from(sigstruct.as_bytes()).unwrap();
    let number = |bytes: &[u8]| BoxedUint::from_le_slice(bytes, 2 * 3072).unwrap();
    let [modulus, signature, q1, q2] = [theirs.modulus, theirs.signature, theirs.q1, theirs.q2].map(|it| number(&it));
    // As the processor goes from the signature to its cube, with no division.
    let step = |value: &BoxedUint, quotient: &BoxedUint| {
        value.concatenating_mul(&signature).wrapping_sub(quotient.concatenating_mul(&modulus)).to_le_bytes()
    };
    let cube = step(&number(&step(&signature, &q1)[..384]), &q2);
    let mut digest = Sha256::digest(message(&sigstruct));
    digest.reverse();
    assert_eq!((&cube[..32], &cube[381..386]), (&digest[..], &[0xff, 1, 0, 0, 0][..]));
}

#[test]
fn a_signature_of_other_bytes_is_refused() {
    let (key, identity) = (debug::key().unwrap(), Identity { product_id: 0, security_version: 0, is_debug: true });
    let signature = key.pkcs1v15_sign::<Sha256>(&message(&identity.vouch_for([1; 32]))).unwrap();
    let finish = |unsigned| complete(unsigned, &key.to_public_key(), &signature).map(|done| Identity::of(&done)).ok();
    assert_eq!(finish(identity.vouch_for([1; 32])), Some(identity));
    assert_eq!(finish(identity.vouch_for([2; 32])), None);
    assert_eq!(finish(Identity { is_debug: false, ..identity }.vouch_for([1; 32])), None);
}

#[test]
fn a_sigstruct_that_leaves_debugging_to_the_host_is_not_a_private_enclaves() {
    let identity = Identity { product_id: 1, security_version: 2, is_debug: false };
    let mut sigstruct = identity.vouch_for([1; 32]);
    assert!(identity.is_all_of(&sigstruct, [1; 32]) && !identity.is_all_of(&sigstruct, [2; 32]));
    sigstruct.attribute_mask.flags.remove(cloister_sgx_abi::AttributeFlags::DEBUG);
    assert!(Identity::of(&sigstruct) == identity && !identity.is_all_of(&sigstruct, [1; 32]));
}
