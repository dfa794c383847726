//! What an enclave is built from. It is the same however the enclave is confined, and so is its measurement.

use cloister_enclave_abi::{Layout, layout};
use cloister_sgx_abi::{Measurement, SigStruct};
use cloister_sgx_driver::{Blueprint, available_xfrm};
use zerocopy::FromBytes;

use crate::{Error, Options, Platform};

fn lay_out(image: &[u8], size: usize) -> Result<Layout<'_>, Error> {
    layout(image, &[], size).map(Layout::with_inspector).map_err(|error| Error::Load(error.to_string()))
}

/// The MRENCLAVE of an image, when it is loaded with this [`Options::enclave_size`]. A signer's SIGSTRUCT vouches for that.
pub fn measure(image: &[u8], enclave_size: usize) -> Result<Measurement, Error> {
    Ok(cloister_builder::measure(&lay_out(image, enclave_size)?))
}

pub fn draw(image: &[u8], options: &Options) -> Result<Blueprint, Error> {
    let layout = lay_out(image, options.enclave_size)?;
    let measurement = cloister_builder::measure(&layout);
    let signature = match &options.signature {
        Some(bytes) => read_signature(bytes, measurement).map_err(|fault| Error::Load(fault.into()))?,
        None => cloister_builder::sign_for_debugging(measurement).map_err(|error| Error::Load(error.to_string()))?,
    };
    let (available, fixed) = (available_xfrm(options.platform == Platform::Sgx), signature.attribute_mask.xfrm);
    Ok(Blueprint::new(&layout, &signature, signature.attributes.xfrm & fixed | available & !fixed))
}

/// EINIT checks the rest.
fn read_signature(bytes: &[u8], measurement: Measurement) -> Result<SigStruct, &'static str> {
    let signature = SigStruct::read_from_bytes(bytes).ok().filter(|it| it.header == SigStruct::HEADER);
    let signature = signature.ok_or("`signature` lacks the header of a SIGSTRUCT")?;
    let other = "`signature` is for another image, `enclave_size` or version of Cloister; have this one signed";
    (signature.enclave_hash == measurement).then_some(signature).ok_or(other)
}
