//! The signer's statement about an enclave.

use core::mem::offset_of;

use zerocopy::IntoBytes;

use crate::{Attributes, Measurement, MiscSelect};

/// A number of 3072 bits, with its least significant byte first.
pub type RsaNumber = [u8; 384];

structure! {
    /// SIGSTRUCT.
    pub struct SigStruct {
        pub header: [u8; 16],
        /// Zero, or [`Self::INTEL`].
        pub vendor: u32,
        /// `0xYYYYMMDD`, in decimal digits.
        pub date: u32,
        pub header2: [u8; 16],
        pub sw_defined: u32,
        pub reserved1: [u8; 84],
        /// Its SHA-256 hash, as it stands here, is MRSIGNER.
        pub modulus: RsaNumber,
        pub exponent: u32,
        /// PKCS #1 v1.5 with SHA-256, over [`Self::signed_parts`].
        pub signature: RsaNumber,
        pub misc_select: MiscSelect,
        pub misc_mask: MiscSelect,
        pub cet_attributes: u8,
        pub cet_attributes_mask: u8,
        pub reserved2: [u8; 2],
        pub isv_family_id: [u8; 16],
        pub attributes: Attributes,
        pub attribute_mask: Attributes,
        /// MRENCLAVE.
        pub enclave_hash: Measurement,
        pub reserved3: [u8; 16],
        pub isv_ext_prod_id: [u8; 16],
        pub isv_prod_id: u16,
        pub isv_svn: u16,
        pub reserved4: [u8; 12],
        /// `signature² / modulus`, rounded down.
        pub q1: RsaNumber,
        /// `(signature³ - q1 * signature * modulus) / modulus`, rounded down.
        pub q2: RsaNumber,
    }
}

impl SigStruct {
    /// The only value of `header`.
    pub const HEADER: [u8; 16] = [6, 0, 0, 0, 0xe1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0];
    /// The only value of `header2`.
    pub const HEADER2: [u8; 16] = [1, 1, 0, 0, 0x60, 0, 0, 0, 0x60, 0, 0, 0, 1, 0, 0, 0];
    /// The only value of `exponent`.
    pub const EXPONENT: u32 = 3;
    /// The `vendor` of Intel's own enclaves.
    pub const INTEL: u32 = 0x8086;

    /// The bytes that the signature covers, in order.
    pub fn signed_parts(&self) -> [&[u8]; 2] {
        let bytes = self.as_bytes();
        [&bytes[..offset_of!(Self, modulus)], &bytes[offset_of!(Self, misc_select)..offset_of!(Self, reserved4)]]
    }
}
