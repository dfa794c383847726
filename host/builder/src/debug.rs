//! The key that signs the enclave of a run that has no signed file.
//!
//! EINIT wants a signature even then. This key is no secret, so its signature proves nothing.

use rsa::{BoxedUint, PrivateKey};

const PRIMES: [&str; 2] = [
    "\
    fa4b0c48b3e2651daed7c7e6a007977bfd56534db101f9bccfd2eb34bb11b0de1742eb19467ec21f137d2b4d39f6fb2a\
    b665ae68a1deb98204d7444df1c54e763d2358798c96ab7861325d682af0b675765e73a0a3901288b1222b05c70629ec\
    bd002468272b41ddda2c1a48529c76459909dcb74e6f09f23323e6d06d8bc17a2af488929bea00057aa3c03c2421c3b9\
    42ec5be422e2f1194dbaf1e6e1cc048cc7cf1d8d969660aa0c90930c98abc3718d53ce6a2474cbd4892317e74cd6489d",
    "\
    edc4b5677fd60b3f85ad8c9bcdfd1b28cb94cffc24bb163e9ee9bcf099beb6dd0033ff9584cdef3c3df63a5ffcadaf19\
    f1872b42c9ed0aae8186446780d0f19184da94f42416cd7488f8146af66742ab2b8ea51ca3821947d7701815d7af3680\
    96e864a12ea00598d36a869115f7cf89ed67d7669c4bbaec23d2a2d8cb4ef78080b2460b9c08737d264d01b6f3b66290\
    b3eb8411d2b610e6ef08cf45b2b2c9bcaed787e973ba1d377961a22b1af30461424179742feae114da8fed70b28f7f41",
];

/// The key that everyone has.
pub fn key() -> Result<PrivateKey, rsa::Error> {
    let [p, q] = PRIMES.map(|prime| BoxedUint::from_be_hex(prime, 1536).into_option().ok_or(rsa::Error::InvalidPrime));
    PrivateKey::from_p_q(p?, q?, cloister_sgx_abi::SigStruct::EXPONENT.into())
}
