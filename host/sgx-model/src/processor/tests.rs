//! The rules that Linux's driver never lets an enclave meet.

extern crate std;

use core::ops::Range;
use std::vec;
use std::vec::Vec;

use cloister_sgx_abi::{GprSgx, Key, KeyName, KeyRequest, Secs, Tcs, XFRM_LEGACY};

use super::*;
use crate::word;

const DATA: u64 = 0;
const TCS: u64 = PAGE;
const FRAME: u64 = 2 * PAGE;
const SPARE: u64 = 3 * PAGE;

impl Epc for Vec<u8> {
    fn read(&self, address: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self[word(address)..][..bytes.len()]);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self[word(address)..][..bytes.len()].copy_from_slice(bytes);
    }

    fn flush(&mut self, _: Range<u64>) {}

    fn erase(&mut self, range: Range<u64>) {
        self[word(range.start)..word(range.end)].fill(0);
    }
}

/// The same permissions for every page.
impl PageTables for PageFlags {
    fn permissions(&self, _: u64) -> PageFlags {
        *self
    }
}

fn enclave(flags: AttributeFlags) -> Processor<Vec<u8>> {
    let mut processor = Processor::new(vec![0; word(4 * PAGE)], Xsave::new(XFRM_LEGACY), &Settings::default()).unwrap();
    let attributes = Attributes { flags: flags | AttributeFlags::MODE64BIT, xfrm: XFRM_LEGACY };
    processor.ecreate(&Secs { size: 4 * PAGE, ssa_frame_size: 1, attributes, ..Secs::default() }).unwrap();
    for page in [DATA, FRAME, SPARE] {
        processor.eadd(page, &SecInfo::new(PageType::Regular, PageFlags::RW), &[0; _]).unwrap();
    }
    let tcs = zerocopy::transmute!(Tcs { ossa: FRAME, nssa: 1, ..Tcs::default() });
    processor.eadd(TCS, &SecInfo::new(PageType::Tcs, PageFlags::empty()), &tcs).unwrap();
    processor.identity.attributes.flags |= AttributeFlags::INIT;
    processor
}

fn accept(processor: &mut Processor<Vec<u8>>, kind: PageType, flags: PageFlags) -> Result<(), Failure> {
    processor.epc.write(DATA, SecInfo::new(kind, flags).as_bytes());
    processor.eaccept(&PageFlags::RW, DATA, SPARE)
}

#[test]
fn a_change_cannot_be_accepted_before_it_is_tracked() {
    let mut processor = enclave(AttributeFlags::empty());
    processor.emodpr(SPARE, PageFlags::R).unwrap();
    assert_eq!(
        accept(&mut processor, PageType::Regular, PageFlags::R | PageFlags::PR),
        Err(ErrorCode::NotTracked.into())
    );
    processor.etrack();
    assert_eq!(accept(&mut processor, PageType::Regular, PageFlags::R | PageFlags::PR), Ok(()));
}

#[test]
fn only_a_trimmed_page_is_removed_under_a_running_thread() {
    let mut processor = enclave(AttributeFlags::empty());
    let registers = GprSgx { rax: Leaf::EEnter as u64, rbx: TCS, ..GprSgx::default() };
    processor.enter(&PageFlags::RW, &mut Core::default(), &mut Cpu { registers, extended: &mut [] }).unwrap();
    processor.emodt(SPARE, PageType::Trim).unwrap();
    processor.etrack();
    assert_eq!(processor.eremove(SPARE..SPARE + PAGE), Err(ErrorCode::EnclaveActive));
    accept(&mut processor, PageType::Trim, PageFlags::MODIFIED).unwrap();
    assert_eq!(processor.eremove(SPARE..SPARE + PAGE), Ok(()));
}

#[test]
fn privileged_keys_depend_on_the_signer_and_only_the_launch_key_on_its_id() {
    let key = |name: KeyName, signer: u8, id: u8| {
        let mut processor = enclave(AttributeFlags::PROVISION_KEY | AttributeFlags::EINIT_TOKEN_KEY);
        processor.identity.mr_signer[0] = signer;
        processor
            .epc
            .write(DATA, KeyRequest { key_name: name as u16, key_id: [id; _], ..KeyRequest::default() }.as_bytes());
        processor.egetkey(&PageFlags::RW, DATA, SPARE).unwrap();
        processor.load::<Key>(SPARE)
    };
    for name in [KeyName::EinitToken, KeyName::Provision, KeyName::ProvisionSeal] {
        assert_ne!(key(name, 0, 0), key(name, 1, 0));
        assert_eq!(key(name, 0, 0) != key(name, 0, 1), name == KeyName::EinitToken);
    }
    assert_ne!(key(KeyName::Provision, 0, 0), key(KeyName::ProvisionSeal, 0, 0));
}
