//! Transfers, terminals and watch sets on Linux.
//!
//! Inherited streams are shared with the host's other programs, so their `O_NONBLOCK` is never changed.

use core::mem::MaybeUninit;

use cloister_abi::linux::{general as linux, ioctl};
use cloister_abi::{DeviceId, Events, Termios, WindowSize};
use cloister_hostcall::streams::{
    Answer, Flow, Interest, MAX_HARVEST, Position, Queues, Request, Streams, Watch, When,
};
use cloister_hostcall::{Handle, Reply, Untrusted};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::SeekFrom;
use rustix::io::{self, IoSlice, IoSliceMut, ReadWriteFlags, retry_on_intr};
use rustix::ioctl::{Getter, Opcode, Setter};
use rustix::termios;

use crate::{LinuxHost, client, descriptor, errno, into_handle};

/// The offset that tells `preadv2` and `pwritev2` to use the file's own.
const OWN_OFFSET: u64 = u64::MAX;
const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

impl Streams for LinuxHost {
    fn read(&self, handle: Handle, position: Position, buffer: &mut [u8]) -> Reply<usize> {
        let fd = descriptor(handle);
        reply(retry_on_intr(|| match position {
            Position::At(offset) => io::pread(fd, &mut *buffer, offset),
            Position::End => Err(io::Errno::INVAL),
            Position::Shared => io::read(fd, &mut *buffer),
            Position::Stream => {
                match io::preadv2(fd, &mut [IoSliceMut::new(buffer)], OWN_OFFSET, ReadWriteFlags::NOWAIT) {
                    Err(io::Errno::OPNOTSUPP) => if_ready(fd, PollFlags::IN, || io::read(fd, &mut *buffer)),
                    result => result,
                }
            }
        }))
    }

    fn write(&self, handle: Handle, position: Position, bytes: &[u8]) -> Reply<usize> {
        let fd = descriptor(handle);
        reply(retry_on_intr(|| match position {
            Position::At(offset) => io::pwrite(fd, bytes, offset),
            Position::End => io::pwritev2(fd, &[IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND),
            Position::Shared => io::write(fd, bytes),
            Position::Stream => match io::pwritev2(fd, &[IoSlice::new(bytes)], OWN_OFFSET, ReadWriteFlags::NOWAIT) {
                // A writable pipe has room for this much, and no more is promised.
                Err(io::Errno::OPNOTSUPP) => {
                    if_ready(fd, PollFlags::OUT, || io::write(fd, &bytes[..bytes.len().min(linux::PIPE_BUF as usize)]))
                }
                result => result,
            },
        }))
    }

    fn close(&self, handle: Handle) {
        if let Ok(client) = client::get() {
            client.release(handle);
        }
        // SAFETY: the kernel owns the descriptor, and uses the handle no more.
        unsafe { io::close(descriptor(handle).as_raw_fd()) }
    }

    fn control(&self, handle: Handle, request: Request) -> Reply<Answer> {
        reply(retry_on_intr(|| control(descriptor(handle), request)))
    }

    fn watch(&self, step: Watch) -> Reply<Handle> {
        let data = |member: Handle| epoll::EventData::new_u64(member.0.into());
        reply(match step {
            Watch::Create => epoll::create(epoll::CreateFlags::CLOEXEC).map(into_handle),
            Watch::Add(set, member, interest) => {
                epoll::add(descriptor(set), descriptor(member), data(member), epoll_flags(interest)).map(|()| set)
            }
            Watch::Change(set, member, interest) => {
                epoll::modify(descriptor(set), descriptor(member), data(member), epoll_flags(interest)).map(|()| set)
            }
            Watch::Remove(set, member) => epoll::delete(descriptor(set), descriptor(member)).map(|()| set),
        })
    }

    fn harvest(&self, set: Handle, ready: &mut [(Handle, Events)]) -> Reply<usize> {
        let mut room = [MaybeUninit::<epoll::Event>::uninit(); MAX_HARVEST];
        reply(epoll::wait(descriptor(set), &mut room[..ready.len().min(MAX_HARVEST)], Some(&NOW)).map(|(events, _)| {
            for (slot, &epoll::Event { flags, data, .. }) in ready.iter_mut().zip(&*events) {
                *slot = (Handle(data.u64().try_into().unwrap_or(u32::MAX)), Events::from_bits_truncate(flags.bits()));
            }
            events.len()
        }))
    }
}

fn reply<T>(result: io::Result<T>) -> Reply<T> {
    Untrusted::new(result.map_err(errno))
}

/// Runs a blocking `transfer` if it should not block. It still can, if another program gets in first, and then the
/// signal that interrupts the thread must end the call.
fn if_ready(
    fd: BorrowedFd<'_>,
    interest: PollFlags,
    transfer: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    if poll(&mut [PollFd::from_borrowed_fd(fd, interest)], Some(&NOW))? == 0 {
        return Err(io::Errno::AGAIN);
    }
    transfer().map_err(|error| if error == io::Errno::INTR { io::Errno::AGAIN } else { error })
}

fn epoll_flags(interest: Interest) -> epoll::EventFlags {
    epoll::EventFlags::from_bits_retain(interest.events.bits() | if interest.edge { linux::EPOLLET } else { 0 })
}

fn control(fd: BorrowedFd<'_>, request: Request) -> io::Result<Answer> {
    let done = |()| Answer::Done;
    match request {
        Request::Flags => rustix::fs::fcntl_getfl(fd).map(|flags| Answer::Number(flags.bits().into())),
        Request::Seek(offset, whence) => {
            let target = match whence {
                linux::SEEK_SET => SeekFrom::Start(offset.cast_unsigned()),
                linux::SEEK_CUR => SeekFrom::Current(offset),
                linux::SEEK_END => SeekFrom::End(offset),
                linux::SEEK_DATA => SeekFrom::Data(offset.cast_unsigned()),
                linux::SEEK_HOLE => SeekFrom::Hole(offset.cast_unsigned()),
                _ => return Err(io::Errno::INVAL),
            };
            rustix::fs::seek(fd, target).map(Answer::Number)
        }
        Request::Unread => io::ioctl_fionread(fd).map(Answer::Number),
        // SAFETY: the request stores an `int`.
        Request::Unsent => unsafe { get::<{ ioctl::TIOCOUTQ }, u32>(fd) }.map(|count| Answer::Number(count.into())),
        // SAFETY: the request stores an `unsigned int`.
        Request::Terminal => unsafe { get::<{ ioctl::TIOCGDEV }, u32>(fd) }.map(|device| {
            Answer::Device(DeviceId {
                major: rustix::fs::major(device.into()),
                minor: rustix::fs::minor(device.into()),
            })
        }),
        // A namespace hides both process groups. With `SIGTTIN` blocked, even an empty read fails in the background.
        Request::Background => Ok(Answer::Number((io::read(fd, &mut [0_u8; 0]) == Err(io::Errno::IO)).into())),
        // SAFETY: the request stores a `struct termios2`.
        Request::Settings => unsafe { get::<{ ioctl::TCGETS2 }, Termios>(fd) }.map(Answer::Settings),
        // SAFETY: each request reads a `struct termios2`.
        Request::SetSettings(settings, when) => unsafe {
            match when {
                When::Now => set::<{ ioctl::TCSETS2 }, Termios>(fd, settings),
                When::Drained => set::<{ ioctl::TCSETSW2 }, Termios>(fd, settings),
                When::Flushed => set::<{ ioctl::TCSETSF2 }, Termios>(fd, settings),
            }
        }
        .map(done),
        // SAFETY: the request stores a `struct winsize`.
        Request::Window => unsafe { get::<{ ioctl::TIOCGWINSZ }, WindowSize>(fd) }.map(Answer::Window),
        // SAFETY: the request reads a `struct winsize`.
        Request::SetWindow(size) => unsafe { set::<{ ioctl::TIOCSWINSZ }, WindowSize>(fd, size) }.map(done),
        Request::Drain => termios::tcdrain(fd).map(done),
        Request::Discard(queues) => {
            let queues = match queues {
                Queues::Input => termios::QueueSelector::IFlush,
                Queues::Output => termios::QueueSelector::OFlush,
                Queues::Both => termios::QueueSelector::IOFlush,
            };
            termios::tcflush(fd, queues).map(done)
        }
        Request::Flow(flow) => {
            let action = match flow {
                Flow::StopOutput => termios::Action::OOff,
                Flow::StartOutput => termios::Action::OOn,
                Flow::StopInput => termios::Action::IOff,
                Flow::StartInput => termios::Action::IOn,
            };
            termios::tcflow(fd, action).map(done)
        }
    }
}

/// # Safety
///
/// The request must store one `T` through its argument.
unsafe fn get<const REQUEST: Opcode, T>(fd: BorrowedFd<'_>) -> io::Result<T> {
    // SAFETY: the caller has matched the type to the request.
    unsafe { rustix::ioctl::ioctl(fd, Getter::<REQUEST, T>::new()) }
}

/// # Safety
///
/// The request must only read one `T` through its argument.
unsafe fn set<const REQUEST: Opcode, T>(fd: BorrowedFd<'_>, value: T) -> io::Result<()> {
    // SAFETY: the caller has matched the type to the request.
    unsafe { rustix::ioctl::ioctl(fd, Setter::<REQUEST, T>::new(value)) }
}
