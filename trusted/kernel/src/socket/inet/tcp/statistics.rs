//! `TCP_INFO` for sockets that the host does not know of.

use cloister_hostcall::sockets::STATISTICS_SIZE;

use super::connection::Progress;
use super::state::Phase;
use crate::prelude::*;
use crate::socket::inet::network::LOOPBACK_MTU;

/// The segment size on Linux's loopback.
pub const SEGMENT_SIZE: u16 = 65483;

pub const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const FIN_WAIT2: u8 = 5;
pub const CLOSE: u8 = 7;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;

/// The start of `struct tcp_info`. What has to do with packets stays zero.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Statistics {
    state: u8,
    retransmission: [u8; 15],
    segment_sizes: [u32; 2],
    /// For a listener, the connections that wait and how many may.
    backlog: [u32; 2],
    losses_and_times: [u32; 7],
    path_mtu: u32,
    congestion: [u32; 10],
}

const _: () = assert!(size_of::<Statistics>() == STATISTICS_SIZE);

pub fn describe(phase: &Phase) -> Vec<u8> {
    let mut statistics = Statistics { state: CLOSE, ..Statistics::default() };
    match phase {
        Phase::Idle | Phase::Outside(_) => {}
        Phase::Listening(listener, _) => {
            statistics.state = LISTEN;
            statistics.backlog = <[usize; 2]>::from(listener.load()).map(|count| count.try_into().unwrap_or(u32::MAX));
        }
        Phase::Inside { end, .. } => {
            (statistics.segment_sizes, statistics.path_mtu) = ([SEGMENT_SIZE.into(); 2], LOOPBACK_MTU - 1);
            statistics.state = match end.progress() {
                Progress::Waiting => SYN_SENT,
                Progress::Open { sent_all: true, .. } => FIN_WAIT2,
                Progress::Open { got_all: true, .. } => CLOSE_WAIT,
                Progress::Open { .. } => ESTABLISHED,
                Progress::Refused | Progress::Over => CLOSE,
            };
        }
    }
    statistics.as_bytes().to_vec()
}
