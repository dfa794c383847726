//! The enclave on small tables in ordinary memory.

mod guards;
mod kills;
mod posix;
mod races;
mod rig;
mod sets;
