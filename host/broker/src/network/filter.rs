//! Keeps strangers' datagrams from a socket that was never bound under a grant.
//!
//! Any attempt to send gives a UDP socket a port at every address of the host, at which anyone could reach it.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use cloister_abi::Errno;
use cloister_boot::network::Connect;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog,
};

/// Where a filter finds the IP header. Offset 0 is the UDP header, which starts with the sender's port.
const IP_HEADER: u32 = libc::SKF_NET_OFF.cast_unsigned();
const V4_SOURCE: u32 = IP_HEADER + 12;
const V6_SOURCE: u32 = IP_HEADER + 8;

/// That some bits of a packet have a value.
struct Test {
    width: u32,
    offset: u32,
    mask: u32,
    value: u32,
}

/// Load, mask and compare.
const STEPS_PER_TEST: usize = 3;

/// What a datagram from `peer` passes.
fn tests(peer: Connect) -> Vec<Test> {
    let (version, source, bits) = match peer.subnet.address {
        IpAddr::V4(address) => (4, V4_SOURCE, u128::from(address.to_bits()) << 96),
        IpAddr::V6(address) => (6, V6_SOURCE, address.to_bits()),
    };
    let mask = !u128::MAX.unbounded_shr(peer.subnet.prefix.into());
    let word = |whole: u128, index: u32| u32::try_from(whole << (32 * index) >> 96).unwrap_or_default();
    let address = (0..4).filter(|&index| word(mask, index) != 0).map(|index| Test {
        width: BPF_W,
        offset: source + 4 * index,
        mask: word(mask, index),
        value: word(bits & mask, index),
    });
    let version = Test { width: BPF_B, offset: IP_HEADER, mask: 0xf0, value: version << 4 };
    let port = Test { width: BPF_H, offset: 0, mask: u32::MAX, value: peer.port.into() };
    [version, port].into_iter().chain(address).collect()
}

fn program(peers: &[Connect]) -> Option<Vec<sock_filter>> {
    let step = |code: u32, k, skip: usize| {
        Some(sock_filter { code: code.try_into().ok()?, jt: 0, jf: skip.try_into().ok()?, k })
    };
    let mut program = Vec::new();
    for tests in peers.iter().copied().map(tests) {
        for (later, test) in (0..tests.len()).rev().zip(tests) {
            program.extend([
                step(BPF_LD | BPF_ABS | test.width, test.offset, 0)?,
                step(BPF_ALU | BPF_AND, test.mask, 0)?,
                step(BPF_JMP | BPF_JEQ, test.value, later * STEPS_PER_TEST + 1)?,
            ]);
        }
        program.push(step(BPF_RET, u32::MAX, 0)?);
    }
    program.push(step(BPF_RET, 0, 0)?);
    Some(program)
}

/// Has `socket` drop every datagram that is not from one of `peers`. It fails if they are too many for Linux.
pub fn attach(socket: BorrowedFd<'_>, peers: &[Connect]) -> Result<(), Errno> {
    let mut steps = program(peers).ok_or(Errno::ENOBUFS)?;
    let len = steps.len().try_into().map_err(|_| Errno::ENOBUFS)?;
    set(socket, libc::SO_ATTACH_FILTER, &sock_fprog { len, filter: steps.as_mut_ptr() }).ok_or(Errno::ENOBUFS)
}

/// Lets `socket` hear anyone.
pub fn detach(socket: BorrowedFd<'_>) {
    // It fails only if there is no filter.
    let _ = set(socket, libc::SO_DETACH_FILTER, &sock_fprog { len: 0, filter: std::ptr::null_mut() });
}

fn set(socket: BorrowedFd<'_>, option: i32, program: &sock_fprog) -> Option<()> {
    let (value, size) = (std::ptr::from_ref(program).cast(), size_of::<sock_fprog>().try_into().ok()?);
    // SAFETY: Linux only reads the structure and the steps that it points to, and checks that address itself.
    (unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, value, size) } == 0).then_some(())
}
