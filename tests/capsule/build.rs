//! Writes the test hosts' marshalling.

use cloister_edl::{Edl, Error, Options, Side};

fn main() -> Result<(), Error> {
    ["guests/kinds.edl", "guests/hostile.edl", "../../examples/embed-c/vault.edl"]
        .into_iter()
        .try_for_each(|file| Edl::read(file.as_ref(), &Options::default())?.write_for_cargo(Side::Untrusted))
}
