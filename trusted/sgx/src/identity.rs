//! Reports and sealing keys, for the kernel.

use cloister_enclave::report;
use cloister_platform::{Identity, Label, ReportData, SealedTo, Target};
use cloister_sgx_abi::{AttributeFlags, Attributes, KeyName, KeyPolicy, KeyRequest, MiscSelect, TargetInfo};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

/// The parts of a key request that a [`Label`] chooses. No value of them makes EGETKEY fault.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Choice {
    cpu_svn: [u8; 16],
    isv_svn: u16,
    key_id: [u8; 32],
}

/// The calling enclave.
pub struct ThisEnclave;

impl Identity for ThisEnclave {
    fn target(&self) -> Target {
        transmute!(TargetInfo::from(&report::identity()))
    }

    fn report(&self, target: &Target, data: &ReportData) -> Option<[u8; 432]> {
        report::create(&transmute!(*target), data).map(|report| transmute!(report))
    }

    fn label(&self, name: [u8; 32]) -> Label {
        let own = report::identity();
        transmute!(Choice { cpu_svn: own.cpu_svn, isv_svn: own.isv_svn, key_id: name })
    }

    fn key(&self, holder: SealedTo, label: &Label) -> Option<[u8; 16]> {
        let Choice { cpu_svn, isv_svn, key_id } = transmute!(*label);
        let request = KeyRequest {
            key_name: KeyName::Seal as u16,
            key_policy: match holder {
                SealedTo::Enclave => KeyPolicy::MRENCLAVE | KeyPolicy::MRSIGNER,
                SealedTo::Signer => KeyPolicy::MRSIGNER,
            },
            isv_svn,
            cpu_svn,
            // XFRM is left out, so that a key survives a host that turns a vector unit on or off.
            attribute_mask: Attributes { flags: AttributeFlags::from_bits_retain(u64::MAX), xfrm: 0 },
            key_id,
            misc_mask: MiscSelect::from_bits_retain(u32::MAX),
            ..KeyRequest::default()
        };
        report::key(&request).ok().map(|key| *key)
    }
}
