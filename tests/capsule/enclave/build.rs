//! Writes the enclave's marshalling, and has it linked as a static PIE with no libc.

use cloister_edl::{Edl, Error, Options, Side};

fn main() -> Result<(), Error> {
    println!("cargo::rustc-link-arg-bins=-static-pie\ncargo::rustc-link-arg-bins=-nostdlib");
    Edl::read("../guests/kinds.edl".as_ref(), &Options::default())?.write_for_cargo(Side::Trusted)
}
