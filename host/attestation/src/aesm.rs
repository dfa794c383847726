//! Intel's quoting service, `aesmd`. Each request takes a connection, and each message is its length and then a protocol buffer.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use cloister_sgx_abi::Report;
use prost::Message;
use zerocopy::IntoBytes;

const USUAL_SOCKET: &str = "/var/run/aesmd/aesm.socket";
/// The first request may have to fetch the machine's certificate.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_QUOTE: u32 = 16 << 10;
/// A quote's header and report, after which comes the length of the rest.
const SIGNED_PART: usize = 48 + 384;
/// MRSIGNER of Intel's quoting enclave.
const QUOTING_SIGNER: &[u8; 32] = b"\x8c\x4f\x57\x75\xd7\x96\x50\x3e\x96\x13\x7f\x77\xc6\x8a\x82\x9a\
                                    \x00\x56\xac\x8d\xed\x70\x14\x0b\x08\x1b\x09\x44\x90\xc5\x7b\xff";

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "15")]
    init_quote_ex: Option<InitQuote>,
    #[prost(message, optional, tag = "17")]
    get_quote_ex: Option<GetQuote>,
}

#[derive(Clone, PartialEq, Message)]
struct InitQuote {
    #[prost(bytes, required, tag = "1")]
    key: Vec<u8>,
    #[prost(bool, required, tag = "3")]
    wants_key_hash: bool,
    #[prost(uint64, required, tag = "4")]
    room: u64,
}

#[derive(Clone, PartialEq, Message)]
struct GetQuote {
    #[prost(bytes, required, tag = "1")]
    report: Vec<u8>,
    #[prost(bytes, required, tag = "2")]
    key: Vec<u8>,
    #[prost(uint32, required, tag = "4")]
    room: u32,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "15")]
    init_quote_ex: Option<Outcome>,
    #[prost(message, optional, tag = "17")]
    get_quote_ex: Option<Outcome>,
}

/// How both responses start.
#[derive(Clone, PartialEq, Message)]
struct Outcome {
    #[prost(uint32, optional, tag = "1")]
    error: Option<u32>,
    #[prost(bytes, tag = "2")]
    bytes: Vec<u8>,
}

/// Why the service gave nothing.
#[derive(Debug, thiserror::Error)]
#[error("the quoting service at {} failed ({source}); check that aesmd runs, and can reach its PCCS", socket.display())]
pub struct Error {
    socket: PathBuf,
    source: io::Error,
}

/// A client.
pub struct Aesm(PathBuf);

impl Aesm {
    /// For the service at `socket`, or in the usual place.
    pub fn new(socket: Option<PathBuf>) -> Self {
        Self(socket.unwrap_or(USUAL_SOCKET.into()))
    }

    /// The quoting enclave's TARGETINFO.
    pub fn target(&self) -> Result<Vec<u8>, Error> {
        let init_quote_ex = Some(InitQuote { key: key_id(), wants_key_hash: true, room: 32 });
        let response = self.exchange(&Request { init_quote_ex, get_quote_ex: None });
        response.and_then(|response| bytes(response.init_quote_ex)).map_err(|source| self.error(source))
    }

    /// The quote for a report that was made for that target.
    pub fn quote(&self, report: &Report) -> Result<Vec<u8>, Error> {
        let get_quote_ex = Some(GetQuote { report: report.as_bytes().into(), key: key_id(), room: MAX_QUOTE });
        let response = self.exchange(&Request { init_quote_ex: None, get_quote_ex });
        let trimmed = |padded: Vec<u8>| {
            let rest = u32::from_le_bytes(*padded.get(SIGNED_PART..)?.first_chunk()?);
            padded.get(..SIGNED_PART + 4 + rest as usize).map(Vec::from)
        };
        let quote = response.and_then(|response| {
            trimmed(bytes(response.get_quote_ex)?).ok_or(io::Error::other("its quote is cut off"))
        });
        quote.map_err(|source| self.error(source))
    }

    fn exchange(&self, request: &Request) -> io::Result<Response> {
        let (mut socket, request, mut length) = (UnixStream::connect(&self.0)?, request.encode_to_vec(), [0; 4]);
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(&[&request.len().to_le_bytes()[..4], &request].concat())?;
        socket.read_exact(&mut length)?;
        let response = crate::read_at_most(socket.take(u32::from_le_bytes(length).into()), crate::MAX_FILE)?;
        Response::decode(&response[..]).map_err(io::Error::other)
    }

    fn error(&self, source: io::Error) -> Error {
        Error { socket: self.0.clone(), source }
    }
}

fn bytes(outcome: Option<Outcome>) -> io::Result<Vec<u8>> {
    match outcome {
        Some(Outcome { error: Some(0), bytes }) => Ok(bytes),
        Some(Outcome { error: Some(code), .. }) => Err(io::Error::other(format!("AESM error {code}"))),
        _ => Err(io::Error::other("it did not understand")),
    }
}

/// An `sgx_att_key_id_t` for ECDSA with P-256, by Intel's quoting enclave.
fn key_id() -> Vec<u8> {
    let mut id = vec![0; 256];
    id[6..38].copy_from_slice(QUOTING_SIGNER);
    // The low bytes of the signer's length, the product and the algorithm.
    (id[4], id[54], id[154]) = (32, 1, 2);
    id
}
