//! Keeps a secret in the vault, which it confines in the best way that the machine allows.

use std::error::Error;
use std::ffi::CStr;

use cloister_capsule::{Options, Platform};

include!(concat!(env!("OUT_DIR"), "/vault_u.rs"));

struct Host;

impl vault::Ocalls for Host {
    fn alarm_raised(_: &vault::Enclave<Self>, tries_left: i32) {
        println!("wrong PIN; {tries_left} tries left");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let image = std::fs::read(std::env::args_os().nth(1).ok_or("usage: embed-rust-host ENCLAVE")?)?;
    // On a machine with SGX2, say `Platform::Sgx`.
    let enclave = vault::load(&image, &Options::new(Platform::SgxModel), Host)?;

    enclave.store(1234, Some(c"under the mat"))?;
    for pin in [1233, 1234] {
        let mut secret = [0; 64];
        if enclave.fetch(pin, &mut secret, 64)? == vault::OPENED {
            println!("the secret is: {}", CStr::from_bytes_until_nul(&secret)?.to_string_lossy());
        }
    }
    Ok(())
}
