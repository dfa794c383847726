//! SIGSTRUCT, in two steps, so that the private key can be elsewhere.

use cloister_enclave_abi::XFRM_ALLOWED;
use cloister_sgx_abi::{AttributeFlags, Attributes, Measurement, MiscSelect, RsaNumber, SigStruct, XFRM_LEGACY};
use crypto_bigint::ConcatenatingMul;
use rsa::traits::PublicKeyParts;
use rsa::{BoxedUint, PublicKey};
use sha2::{Digest, Sha256};

/// What a signer says of an enclave, besides its measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// ISVPRODID. Enclaves of one signer share sealed keys only within a product.
    pub product_id: u16,
    /// ISVSVN. An enclave can unseal what its own version or a lower one sealed.
    pub security_version: u16,
    /// Whether the host may read and write the enclave.
    pub is_debug: bool,
}

impl Identity {
    /// What `sigstruct` says.
    pub fn of(sigstruct: &SigStruct) -> Self {
        let is_debug = sigstruct.attributes.flags.contains(AttributeFlags::DEBUG);
        Self { product_id: sigstruct.isv_prod_id, security_version: sigstruct.isv_svn, is_debug }
    }

    /// Whether `sigstruct` starts this enclave and no other. One with looser masks could also start it for debugging.
    pub fn is_all_of(self, sigstruct: &SigStruct, measurement: Measurement) -> bool {
        message(sigstruct) == message(&self.vouch_for(measurement))
    }

    /// A SIGSTRUCT that lacks its signature. It has no date, so that signing can be reproduced.
    pub fn vouch_for(self, measurement: Measurement) -> SigStruct {
        let mut flags = AttributeFlags::MODE64BIT;
        flags.set(AttributeFlags::DEBUG, self.is_debug);
        SigStruct {
            header: SigStruct::HEADER,
            header2: SigStruct::HEADER2,
            misc_select: MiscSelect::EXINFO,
            misc_mask: MiscSelect::from_bits_retain(u32::MAX),
            attributes: Attributes { flags, xfrm: XFRM_LEGACY },
            // The host chooses only among the vector units that the runtime saves.
            attribute_mask: Attributes {
                flags: AttributeFlags::from_bits_retain(u64::MAX),
                xfrm: !XFRM_ALLOWED | XFRM_LEGACY,
            },
            enclave_hash: measurement,
            isv_prod_id: self.product_id,
            isv_svn: self.security_version,
            ..SigStruct::default()
        }
    }
}

/// The bytes that the signature must cover.
pub fn message(sigstruct: &SigStruct) -> Vec<u8> {
    sigstruct.signed_parts().concat()
}

/// Its MRSIGNER.
pub fn signer(sigstruct: &SigStruct) -> Measurement {
    Sha256::digest(sigstruct.modulus).into()
}

/// Adds a PKCS#1 v1.5 signature, if it is good, and the quotients that spare the processor a division.
pub fn complete(unsigned: SigStruct, key: &PublicKey, signature: &[u8]) -> Result<SigStruct, rsa::Error> {
    if *key.e() != BoxedUint::from(SigStruct::EXPONENT) {
        return Err(rsa::Error::InvalidExponent);
    }
    key.pkcs1v15_verify::<Sha256>(&message(&unsigned), signature)?;
    let (modulus, signature) = (key.n(), BoxedUint::from_be_slice_vartime(signature));
    let (q1, remainder) = signature.concatenating_mul(&signature).div_rem_vartime(modulus);
    let (q2, _) = remainder.concatenating_mul(&signature).div_rem_vartime(modulus);
    Ok(SigStruct {
        modulus: little_endian(modulus)?,
        exponent: SigStruct::EXPONENT,
        signature: little_endian(&signature)?,
        q1: little_endian(&q1)?,
        q2: little_endian(&q2)?,
        ..unsigned
    })
}

fn little_endian(number: &BoxedUint) -> Result<RsaNumber, rsa::Error> {
    let (bytes, mut field) = (number.to_le_bytes_trimmed_vartime(), [0; _]);
    field.get_mut(..bytes.len()).ok_or(rsa::Error::ModulusTooLarge)?.copy_from_slice(&bytes);
    Ok(field)
}
