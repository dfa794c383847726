//! Reads the requests on one lane, and replies to each.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use cloister_abi::Errno;
use cloister_hostcall::files::Make;
use cloister_linux::wire::{self, Answer, MAX_PAYLOAD, MAX_REQUEST, Outcome, Packet, REPLY_HEAD, Request};
use rustix::fs::{Mode, OFlags};
use rustix::net::SendFlags;

use crate::files::{Files, Opened};
use crate::network::Network;
use crate::threads::Threads;

/// What all lanes share.
pub struct Service {
    pub files: Files,
    pub network: Network,
    pub threads: Threads,
    pub enclave_device: Option<PathBuf>,
}

/// The reply to a request that succeeded.
struct Response {
    answer: Answer,
    /// How many bytes were read.
    length: usize,
    file: Option<Arc<OwnedFd>>,
}

const DONE: Response = Response { answer: Answer::Done, length: 0, file: None };

impl From<Opened> for Response {
    fn from(Opened { file, metadata, ticket }: Opened) -> Self {
        Self { answer: Answer::Opened(metadata, ticket), file: Some(file), ..DONE }
    }
}

/// Serves `lane` until the other side closes it, or stops reading replies.
pub fn serve(lane: &OwnedFd, service: &Service) {
    let (mut input, mut output) = (vec![0; MAX_REQUEST], vec![0; MAX_PAYLOAD]);
    while let Ok(Packet { length: length @ 1.., is_cut, files }) = wire::receive(lane.as_fd(), [&mut input, &mut []]) {
        let result = match postcard::take_from_bytes(&input[..length]) {
            Ok((request, payload)) if !is_cut => service.carry_out(request, payload, files, &mut output),
            _ => Err(Errno::EINVAL),
        };
        if let Some(result) = result.transpose()
            && reply(lane, result, &output).is_none()
        {
            return;
        }
    }
}

fn reply(lane: &OwnedFd, result: Result<Response, Errno>, output: &[u8]) -> Option<()> {
    let (outcome, length, file): (Outcome, _, _) = match result {
        Ok(Response { answer, length, file }) => (Ok(answer), length, file),
        Err(error) => (Err(error.raw()), 0, None),
    };
    let mut head = [0; REPLY_HEAD];
    postcard::to_slice(&outcome, &mut head).ok()?;
    let file = file.as_ref().map(AsFd::as_fd);
    // An honest client reads each reply before its next request, so the lane has room.
    wire::send(lane.as_fd(), [&head, output.get(..length)?], file.as_slice(), SendFlags::DONTWAIT).ok()
}

impl Service {
    /// Gives the response, unless the request is one that has none.
    fn carry_out(
        &self,
        request: Request<'_>,
        payload: &[u8],
        attached: [Option<OwnedFd>; 2],
        output: &mut [u8],
    ) -> Result<Option<Response>, Errno> {
        let attached = attached.map(|file| file.map(Arc::new));
        let (files, done) = (&self.files, |()| DONE);
        let find = |place| files.find(place, &attached);
        Ok(Some(match request {
            Request::Stat(place) => Response { answer: Answer::Metadata(find(place)?.stat()?), ..DONE },
            Request::Open(place, flags, mode) => files.open(&find(place)?, flags, mode)?.into(),
            Request::OpenTrusted(path) => files.open_trusted(path)?.into(),
            Request::Inspect(place, detail, room) => {
                Response { length: find(place)?.inspect(detail, &mut output[..room.min(MAX_PAYLOAD)])?, ..DONE }
            }
            Request::Make(place, Make::Link(file)) => find(place)?.link(&find(file)?).map(done)?,
            Request::Make(place, what) => find(place)?.entry()?.make(what).map(done)?,
            Request::Remove(place, is_folder) => find(place)?.entry()?.remove(is_folder).map(done)?,
            Request::Rename(from, to, flags) => find(from)?.entry()?.rename(find(to)?.entry()?, flags).map(done)?,
            Request::Change(place, change) => find(place)?.change(&change).map(done)?,
            Request::Release(ticket) => {
                files.release(ticket);
                return Ok(None);
            }
            Request::Barrier => DONE,
            Request::DatagramSocket(family) => {
                Response { file: Some(self.network.datagram_socket(family)?.into()), ..DONE }
            }
            Request::Socket(request) => {
                let socket = attached[0].as_ref().ok_or(Errno::ENOMEM)?;
                self.network.carry_out(socket.as_fd(), request, payload).map(done)?
            }
            Request::Signal { process, thread, signal } => self.threads.signal(process, thread, signal).map(done)?,
            Request::EnclaveDevice => {
                let path = self.enclave_device.as_ref().ok_or(Errno::EPERM)?;
                let device = rustix::fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
                Response { file: Some(device.map_err(cloister_linux::errno)?.into()), ..DONE }
            }
            Request::Time { process, thread } => {
                Response { answer: Answer::Time(self.threads.time(process, thread).ok_or(Errno::ESRCH)?), ..DONE }
            }
        }))
    }
}
