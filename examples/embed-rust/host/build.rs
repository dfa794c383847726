//! Writes the host's marshalling.

use cloister_edl::{Edl, Error, Options, Side};

fn main() -> Result<(), Error> {
    Edl::read("../../embed-c/vault.edl".as_ref(), &Options::default())?.write_for_cargo(Side::Untrusted)
}
