//! A signer's SIGSTRUCT, in place of the one for debugging.

use cloister_builder::{Identity, complete, debug_key, message};
use cloister_capsule::{Error, measure};
use cloister_sgx_abi::{AttributeFlags, SigStruct};
use zerocopy::IntoBytes;

use crate::abuses::{Host, SIZE, small};
use crate::build::image;
use crate::{cases, hostile, modes};

cases![a_signers_sigstruct_is_used];

/// A SIGSTRUCT that forbids debugging.
pub fn sign(image: &[u8], size: usize, adjust: impl Fn(&mut SigStruct)) -> Vec<u8> {
    let identity = Identity { product_id: 1, security_version: 2, is_debug: false };
    let (mut unsigned, key) = (identity.vouch_for(measure(image, size).unwrap()), debug_key().unwrap());
    adjust(&mut unsigned);
    let signature = key.pkcs1v15_sign::<sha2::Sha256>(&message(&unsigned)).unwrap();
    complete(unsigned, &key.to_public_key(), &signature).unwrap().as_bytes().into()
}

fn a_signers_sigstruct_is_used() {
    let image = image("hostile");
    let (good, other) = (sign(&image, SIZE, |_| {}), sign(&image, 2 * SIZE, |_| {}));
    let mut damaged = good.clone();
    damaged[std::mem::offset_of!(SigStruct, signature)] ^= 1;
    for &mode in modes() {
        let is_debug = |signature: Option<&[u8]>| {
            let mut options = small(mode);
            options.signature = signature.map(Into::into);
            let flags = hostile::load(&image, &options, Host::default())?.attributes()?;
            Ok::<_, Error>(AttributeFlags::from_bits_retain(flags).contains(AttributeFlags::DEBUG))
        };
        assert_eq!((is_debug(None), is_debug(Some(&good))), (Ok(true), Ok(false)));
        let bad = [(&*other, "for another image"), (&damaged, "initialise"), (&[0; 1808], "header"), (&[], "1,808")];
        for (signature, text) in bad {
            let error = is_debug(Some(signature)).unwrap_err();
            assert!(matches!(&error, Error::Load(reason) if reason.contains(text)), "{error}");
        }
    }
}
