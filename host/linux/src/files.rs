//! Names and attributes in host folders.
//!
//! The broker makes every call on a name in a folder that it keeps. It also makes those that need /proc, and those that
//! would work on a file that was only inherited.

use core::mem::MaybeUninit;

use cloister_abi::{Errno, FsStat, Metadata};
use cloister_boot::broker::Mode;
use cloister_hostcall::files::{Change, Detail, Extent, Files, Flush, ListedName, MAX_LISTING, Make, Place};
use cloister_hostcall::{Handle, Reply, Untrusted};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::{self, FileType, OFlags, SeekFrom};
use rustix::io;
use zerocopy::IntoBytes;

use crate::client::{self, Client, Enclosures};
use crate::names::{self, Name, call};
use crate::wire::Request;
use crate::{LinuxHost, descriptor, into_handle};

fn reply<T>(action: impl FnMut() -> io::Result<T>) -> Reply<T> {
    Untrusted::new(call(action))
}

fn with_client<T>(action: impl FnOnce(&Client) -> Result<T, Errno>) -> Reply<T> {
    Untrusted::new(client::get().and_then(action))
}

fn name(place: Place<'_>) -> Result<Name<'_>, Errno> {
    Name::new(descriptor(place.handle), place.name)
}

/// Has the broker do something that gives no answer.
fn order<'a>(client: &Client, write: impl FnOnce(&mut Enclosures<'_>) -> Request<'a>) -> Result<(), Errno> {
    client.ask(write, &mut []).map(drop)
}

#[inline(always)]
fn stat(client: &Client, place: Place<'_>) -> Result<Metadata, Errno> {
    match (place.name, client.link.mode) {
        (b"", Mode::Brokered) => names::stat_without_path(descriptor(place.handle)).or_else(|_| client.stat(place)),
        ([_, ..], _) if client.keeps(place.handle) => client.stat(place),
        _ => client.owners.restore(name(place)?.stat()?, || client.stat(place)),
    }
}

fn open(client: &Client, place: Place<'_>, flags: u32, mode: u32) -> Result<(Handle, Metadata), Errno> {
    if place.name.is_empty() || client.keeps(place.handle) {
        return client.open(|with| Request::Open(with.add(place), flags, mode));
    }
    let file = name(place)?.open(OFlags::from_bits_retain(flags), mode)?;
    let metadata = stat(client, Handle(file.as_raw_fd().cast_unsigned()).into())?;
    Ok((into_handle(file), metadata))
}

fn list(folder: BorrowedFd<'_>, from: Option<u64>, buffer: &mut [u8]) -> io::Result<usize> {
    if let Some(position) = from {
        fs::seek(folder, SeekFrom::Start(position))?;
    }
    // Linux's records are longer than ours, so whatever fits in as much room there fits in `buffer`.
    let mut records = [MaybeUninit::uninit(); MAX_LISTING];
    let mut records = fs::RawDir::new(folder, &mut records[..buffer.len().min(MAX_LISTING)]);
    let mut used = 0;
    while let Some(record) = records.next().transpose()? {
        let name = record.file_name().to_bytes();
        let kind = match record.file_type() {
            FileType::Unknown => 0,
            known => known.as_raw_mode().to_le_bytes()[1] >> 4,
        };
        // A few foreign file systems have longer names, which no program could open through the kernel.
        if let Ok(length) = u8::try_from(name.len()) {
            let header = ListedName { inode: record.ino(), next: record.next_entry_cookie(), kind, length };
            for part in [header.as_bytes(), name] {
                buffer.get_mut(used..used + part.len()).ok_or(io::Errno::IO)?.copy_from_slice(part);
                used += part.len();
            }
        }
        if used > 0 && records.is_buffer_empty() {
            break;
        }
    }
    Ok(used)
}

fn make(client: &Client, place: Place<'_>, what: Make<'_>) -> Result<(), Errno> {
    match what {
        Make::Link(file) if file.name.is_empty() || client.keeps(file.handle) || client.keeps(place.handle) => {
            order(client, |with| Request::Make(with.add(place), Make::Link(with.add(file))))
        }
        Make::Link(file) => name(place)?.link(name(file)?),
        _ if client.keeps(place.handle) => order(client, |with| Request::Make(with.add(place), what)),
        _ => name(place)?.make(what),
    }
}

fn change(client: &Client, place: Place<'_>, change: Change<'_>) -> Result<(), Errno> {
    let file = descriptor(place.handle);
    match change {
        Change::Size(size) => call(|| fs::ftruncate(file, size)),
        Change::Allocate(mode, range) => {
            let length = range.end.saturating_sub(range.start);
            call(|| fs::fallocate(file, fs::FallocateFlags::from_bits_retain(mode), range.start, length))
        }
        Change::Owner(..) => {
            order(client, |with| Request::Change(with.add(place), change)).inspect(|()| client.owners.forget())
        }
        _ => order(client, |with| Request::Change(with.add(place), change)),
    }
}

impl Files for LinuxHost {
    fn stat(&self, place: Place<'_>) -> Reply<Metadata> {
        with_client(|client| stat(client, place))
    }

    fn stat_fs(&self, handle: Handle) -> Reply<FsStat> {
        reply(|| {
            let stat = fs::fstatfs(descriptor(handle))?;
            Ok(FsStat {
                magic: stat.f_type.cast_unsigned(),
                block_size: stat.f_bsize.cast_unsigned(),
                blocks: stat.f_blocks,
                free_blocks: stat.f_bfree,
                available_blocks: stat.f_bavail,
                inodes: stat.f_files,
                free_inodes: stat.f_ffree,
            })
        })
    }

    fn open(&self, place: Place<'_>, flags: u32, mode: u32) -> Reply<(Handle, Metadata)> {
        with_client(|client| open(client, place, flags, mode))
    }

    fn open_trusted(&self, path: &[u8]) -> Reply<(Handle, Metadata)> {
        with_client(|client| client.open(|_| Request::OpenTrusted(path)))
    }

    fn list(&self, folder: Handle, from: Option<u64>, buffer: &mut [u8]) -> Reply<usize> {
        reply(|| list(descriptor(folder), from, buffer))
    }

    fn inspect(&self, place: Place<'_>, detail: Detail<'_>, buffer: &mut [u8]) -> Reply<usize> {
        let room = buffer.len();
        with_client(|client| match detail {
            Detail::Target if !client.keeps(place.handle) => name(place)?.target(buffer),
            _ => Ok(client.ask(|with| Request::Inspect(with.add(place), detail, room), buffer)?.length),
        })
    }

    fn find(&self, handle: Handle, extent: Extent, offset: u64) -> Reply<u64> {
        reply(|| match extent {
            Extent::Data => fs::seek(descriptor(handle), SeekFrom::Data(offset)),
            Extent::Hole => fs::seek(descriptor(handle), SeekFrom::Hole(offset)),
        })
    }

    fn make(&self, place: Place<'_>, what: Make<'_>) -> Reply<()> {
        with_client(|client| make(client, place, what))
    }

    fn remove(&self, place: Place<'_>, folder: bool) -> Reply<()> {
        with_client(|client| match client.keeps(place.handle) {
            true => order(client, |with| Request::Remove(with.add(place), folder)),
            false => name(place)?.remove(folder),
        })
    }

    fn rename(&self, from: Place<'_>, to: Place<'_>, flags: u32) -> Reply<()> {
        with_client(|client| match client.keeps(from.handle) || client.keeps(to.handle) {
            true => order(client, |with| Request::Rename(with.add(from), with.add(to), flags)),
            false => name(from)?.rename(name(to)?, flags),
        })
    }

    fn change(&self, place: Place<'_>, what: Change<'_>) -> Reply<()> {
        with_client(|client| change(client, place, what))
    }

    fn flush(&self, handle: Handle, scope: Flush) -> Reply<()> {
        reply(|| match scope {
            Flush::Data => fs::fdatasync(descriptor(handle)),
            Flush::File => fs::fsync(descriptor(handle)),
            Flush::FileSystem => fs::syncfs(descriptor(handle)),
        })
    }
}
