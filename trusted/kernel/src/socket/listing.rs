//! The tables of sockets in /proc/net. They are made from the descriptors, so that no socket need register.

use core::net::SocketAddr;

use super::{Socket, net};
use crate::prelude::*;

/// What /proc/net shows of a TCP or UDP socket.
pub struct InetRow {
    /// Its address, in its own family's form.
    pub local: SocketAddr,
    /// Its peer's, if it has one.
    pub peer: Option<SocketAddr>,
    /// A state of TCP's, which UDP borrows.
    pub state: u8,
    /// The bytes that it has yet to send.
    pub unsent: usize,
    /// The bytes or connections that wait for the program.
    pub unread: usize,
}

/// The open sockets for which `wanted` accepts the family and type, each as `show` has it, oldest first.
fn rows<T>(task: &Task, wanted: impl Fn(u32, u32) -> bool, show: impl Fn(&Socket) -> Option<T>) -> Vec<T> {
    let threads = task.kernel.processes.all().into_iter().flat_map(|process| process.threads());
    let tables =
        threads.filter_map(|thread| thread.resources()).map(|resources| (resources.files.id(), resources.files));
    let mut rows = BTreeMap::new();
    for table in tables.collect::<BTreeMap<_, _>>().into_values() {
        for file in table.descriptors().into_iter().filter_map(|fd| table.get(fd).ok()) {
            if let Some(socket) = file.downcast::<Socket>().filter(|socket| wanted(socket.family, socket.kind)) {
                rows.entry(socket.metadata.inode).or_insert_with(|| show(socket));
            }
        }
    }
    rows.into_values().flatten().collect()
}

/// Linux prints an address as the numbers that its bytes make, four at a time.
fn hex(address: SocketAddr) -> String {
    let octets = match address {
        SocketAddr::V4(address) => address.ip().octets().to_vec(),
        SocketAddr::V6(address) => address.ip().octets().to_vec(),
    };
    let words = octets.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{:04X}", words.collect::<String>(), address.port())
}

/// The text of `tcp`, `tcp6`, `udp` or `udp6`. What has to do with packets and timers is zero.
pub fn inet(task: &Task, family: u32, kind: u32) -> String {
    let (is_tcp, is_v4) = (kind == net::SOCK_STREAM, family == net::AF_INET);
    let (slot_width, more_names, more) = if is_tcp { (4, "", "0 0 0 0 0") } else { (5, " ref pointer drops", "0") };
    let (names, nobody, width) = match (is_v4, is_tcp) {
        (true, true) => ("  sl  local_address rem_address  ", 8, 149),
        (true, false) => ("   sl  local_address rem_address  ", 8, 127),
        (false, _) => ("  sl  local_address                         remote_address                       ", 32, 0),
    };
    let heading = format!("{names} st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode{more_names}");
    let show = |socket: &Socket| {
        let InetRow { local, peer, state, unsent, unread } = socket.protocol.inet_row(task)?;
        let (local, peer) = (hex(local), peer.map_or_else(|| format!("{:0nobody$}:0000", 0), hex));
        let (uid, inode) = (socket.metadata.uid, socket.metadata.inode);
        let queues = format!("{unsent:08X}:{unread:08X} 00:00000000 00000000");
        Some(format!("{local} {peer} {state:02X} {queues} {uid:5} {:8} {inode} 1 {:016} {more}", 0, 0))
    };
    let rows = rows(task, |own_family, own_kind| (own_family, own_kind) == (family, kind), show);
    let numbered = rows.iter().enumerate().map(|(slot, row)| format!("{slot:slot_width$}: {row}"));
    core::iter::once(heading).chain(numbered).map(|line| format!("{line:width$}\n")).collect()
}

/// The text of `unix`.
pub fn unix(task: &Task) -> Vec<u8> {
    const ACCEPTS_CONNECTIONS: u32 = 1 << 16;
    const UNCONNECTED: u8 = 1;
    const CONNECTED: u8 = 3;
    let show = |socket: &Socket| {
        let (unix, kind, inode) = (socket.as_unix()?, socket.kind, socket.metadata.inode);
        let flags = if unix.is_listening() { ACCEPTS_CONNECTIONS } else { 0 };
        let state = if socket.protocol.peer_address(task).is_ok() { CONNECTED } else { UNCONNECTED };
        let numbers = format!("{:016}: 00000002 00000000 {flags:08X} {kind:04X} {state:02X} {inode:5}", 0);
        let name = unix.printable_name().map(|name| [b" ", &name[..]].concat()).unwrap_or_default();
        Some([numbers.as_bytes(), &name, b"\n"].concat())
    };
    let heading = b"Num       RefCount Protocol Flags    Type St Inode Path\n";
    [heading.to_vec(), rows(task, |family, _| family == net::AF_UNIX, show).concat()].concat()
}
