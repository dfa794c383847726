//! Control messages, as they lie in a program's memory.

use super::{Control, Incoming, Outgoing, Socket, net};
use crate::file::{Fd, OpenFile};
use crate::prelude::*;

/// The most bytes of control messages in one send.
const MAX_LENGTH: usize = 128 * 1024;
/// The most descriptors in one send.
const MAX_FILES: usize = 253;

/// `struct cmsghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// Counts the header and the data, but not the padding.
    length: usize,
    level: u32,
    kind: u32,
}

const HEADER: usize = size_of::<Header>();
const _: () = assert!(HEADER == size_of::<net::cmsghdr>());

fn padded(length: usize) -> usize {
    length.next_multiple_of(size_of::<usize>())
}

/// Adds the control messages in a program's buffer to `message`, which is for `socket`.
pub fn read(task: &Task, socket: &Socket, start: UserPtr<u8>, length: usize, message: &mut Outgoing) -> Result<()> {
    require(length < MAX_LENGTH, Errno::ENOBUFS)?;
    let bytes = task.memory.read_vec(start, length)?;
    let mut rest = &bytes[..];
    while let Ok((Header { length, level, kind }, _)) = Header::read_from_prefix(rest) {
        let data = rest.get(HEADER..length).ok_or(Errno::EINVAL)?;
        if (level, kind) != (net::SOL_SOCKET, net::SCM_RIGHTS) {
            message.controls.push(Control { level, kind, data: data.to_vec() });
        } else if socket.family == net::AF_UNIX {
            let (numbers, _) = data.as_chunks();
            require(message.files.len() + numbers.len() <= MAX_FILES, Errno::EINVAL)?;
            for &number in numbers {
                message.files.push(task.files().get(Fd(i32::from_ne_bytes(number)))?);
            }
        }
        rest = rest.get(padded(length)..).unwrap_or_default();
    }
    Ok(())
}

/// Stores the control messages of `incoming` in a program's buffer, and returns the space that they took.
///
/// What does not fit, for want of room or of descriptors, is lost, and `MSG_CTRUNC` says so.
pub fn write(task: &Task, incoming: &mut Incoming, start: UserPtr<u8>, room: usize, close_on_exec: bool) -> usize {
    let mut writer = Writer { task, start, used: 0, room: start.non_null().map_or(0, |_| room) };
    let mut whole = true;
    for control in &incoming.controls {
        whole &= writer.put(control.level, control.kind, &control.data).is_some();
    }
    if !incoming.files.is_empty() {
        whole &= writer.put_files(core::mem::take(&mut incoming.files), close_on_exec).is_some();
    }
    if !whole {
        incoming.flags |= net::MSG_CTRUNC;
    }
    writer.used
}

/// A position in a program's buffer. Its methods give `None` if they lost something.
struct Writer<'a> {
    task: &'a Task,
    start: UserPtr<u8>,
    used: usize,
    room: usize,
}

impl Writer<'_> {
    /// How much data the next message can have.
    fn data_room(&self) -> Option<usize> {
        (self.room - self.used).checked_sub(HEADER)
    }

    fn put(&mut self, level: u32, kind: u32, data: &[u8]) -> Option<()> {
        let kept = &data[..data.len().min(self.data_room()?)];
        let header = Header { length: HEADER + kept.len(), level, kind };
        self.task.memory.write_slice(self.start.add(self.used), &[header.as_bytes(), kept].concat()).ok()?;
        self.used += padded(header.length).min(self.room - self.used);
        (kept.len() == data.len()).then_some(())
    }

    fn put_files(&mut self, files: Vec<Arc<OpenFile>>, close_on_exec: bool) -> Option<()> {
        let (task, count) = (self.task, files.len());
        let fitting = files.into_iter().take(self.data_room()? / size_of::<Fd>());
        let installed: Vec<Fd> =
            fitting.map_while(|file| task.install(file, close_on_exec).ok()).map(Fd::from_index).collect();
        if installed.is_empty() || self.put(net::SOL_SOCKET, net::SCM_RIGHTS, installed.as_bytes()).is_none() {
            // It fails only if another thread has guessed the number and closed it.
            installed.into_iter().for_each(|fd| task.files().close(fd).unwrap_or_default());
            return None;
        }
        (installed.len() == count).then_some(())
    }
}
