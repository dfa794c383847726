//! The flags that grant parts of the network.

use clap::Args;
use cloister_launcher::{Destination, Listen, NetworkRequest, parse_listen};

#[derive(Args)]
pub struct NetworkFlags {
    /// Let the program use all of the network
    #[arg(long)]
    net: bool,
    /// Let others reach the program on a TCP and UDP port, on loopback unless ADDR is given
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = parse_listen)]
    listen: Vec<Listen>,
    /// Let the program reach a TCP and UDP port of a name, an address or a range such as 10.0.0.0/8
    #[arg(long, value_name = "HOST:PORT", value_parser = Destination::parse)]
    connect: Vec<Destination>,
}

impl From<NetworkFlags> for NetworkRequest {
    fn from(flags: NetworkFlags) -> Self {
        Self { everything: flags.net, listen: flags.listen, connect: flags.connect }
    }
}
