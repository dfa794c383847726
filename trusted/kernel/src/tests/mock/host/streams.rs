//! Transfers, streams and watch sets.

use cloister_abi::FileKind;
use cloister_hostcall::streams::{Answer, Interest, MAX_HARVEST, Position, Request, Streams, Watch};
use cloister_hostcall::{Handle, MAX_TRANSFER, Reply};

use super::files::Node;
use super::{Event, Forgeable, Lie, MockHost, State};
use crate::prelude::*;

/// What a node has if it is a stream or a watch set.
#[derive(Default)]
pub(super) struct Stream {
    pub input: VecDeque<u8>,
    output: Vec<u8>,
    /// The members of a watch set. It never treats one as edge-triggered, which the seam allows.
    members: BTreeMap<Handle, Interest>,
}

impl State {
    pub(super) fn node_of(&mut self, handle: Handle) -> &mut Node {
        let node = self.opened(handle).node;
        &mut self.nodes[node]
    }

    fn reports(&mut self, set: Handle) -> Vec<(Handle, Events)> {
        let members = self.node_of(set).stream.members.clone();
        let reports = members.into_iter().map(|(handle, interest)| (handle, self.readiness(handle) & interest.events));
        reports.filter(|(_, events)| !events.is_empty()).collect()
    }

    pub(super) fn readiness(&mut self, handle: Handle) -> Events {
        let readable = !self.node_of(handle).stream.input.is_empty() || !self.reports(handle).is_empty();
        if readable { Events::READABLE | Events::WRITABLE } else { Events::WRITABLE }
    }

    /// Checks that `handle` allows a transfer, and makes it with `work`, which is given the offset.
    fn transfer(
        &mut self,
        (handle, position): (Handle, Position),
        forbidden_mode: u32,
        work: impl FnOnce(&mut Node, usize) -> Result<usize>,
    ) -> Result<usize> {
        let (flags, shared) = (self.opened(handle).flags, self.opened(handle).position);
        require(flags & linux::O_PATH == 0 && flags & linux::O_ACCMODE != forbidden_mode, Errno::EBADF)?;
        let node = self.node_of(handle);
        require(node.metadata.kind() != FileKind::Directory, Errno::EISDIR)?;
        require((node.metadata.kind() == FileKind::Regular) == (position != Position::Stream), Errno::ESPIPE)?;
        let offset = match position {
            Position::At(offset) => offset.widen(),
            Position::Shared => shared.widen(),
            Position::End | Position::Stream => node.data.len(),
        };
        let count = work(node, offset)?;
        if position == Position::Shared {
            self.opened(handle).position += count as u64;
        }
        Ok(count)
    }
}

impl Forgeable for Answer {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Number(number) = lie else { return false };
        *self = Self::Number(number);
        true
    }
}

impl MockHost {
    /// Opens a new pipe, whose other end is the test's. It always has room.
    pub fn new_stream(&self) -> Handle {
        let mut state = self.state();
        let node = state.new_node(linux::S_IFIFO | 0o666);
        state.hand_out(node, linux::O_RDWR)
    }

    /// Gives a stream something to read.
    pub fn feed(&self, stream: Handle, bytes: &[u8]) {
        self.state().node_of(stream).stream.input.extend(bytes);
        self.changed.notify_all();
    }

    /// Takes what was written to a stream.
    pub fn drain(&self, stream: Handle) -> Vec<u8> {
        std::mem::take(&mut self.state().node_of(stream).stream.output)
    }
}

impl Streams for MockHost {
    fn read(&self, handle: Handle, position: Position, buffer: &mut [u8]) -> Reply<usize> {
        assert!(buffer.len() <= MAX_TRANSFER && position != Position::End);
        let read = |node: &mut Node, offset: usize| {
            let count = if position == Position::Stream {
                require(!node.stream.input.is_empty(), Errno::EAGAIN)?;
                std::io::Read::read(&mut node.stream.input, buffer)
            } else {
                std::io::Read::read(&mut node.data.get(offset..).unwrap_or_default(), buffer)
            };
            Ok(count.unwrap())
        };
        self.reply("read", |state| state.transfer((handle, position), linux::O_WRONLY, read))
    }

    fn write(&self, handle: Handle, position: Position, bytes: &[u8]) -> Reply<usize> {
        assert!(bytes.len() <= MAX_TRANSFER);
        let write = |node: &mut Node, offset: usize| {
            if position == Position::Stream {
                node.stream.output.extend(bytes);
            } else {
                node.resize(node.data.len().max(offset.saturating_add(bytes.len())))?;
                node.data[offset..][..bytes.len()].copy_from_slice(bytes);
                node.disk.iter_mut().for_each(|disk| disk.events.push(Event::Write(offset, bytes.to_vec())));
            }
            Ok(bytes.len())
        };
        self.reply("write", |state| state.transfer((handle, position), linux::O_RDONLY, write))
    }

    fn close(&self, handle: Handle) {
        let mut state = self.state();
        if state.ignores("close") {
            return;
        }
        assert!(state.open.remove(&handle).is_some(), "{handle:?} is not open");
        for node in &mut state.nodes {
            node.stream.members.remove(&handle);
        }
    }

    fn control(&self, handle: Handle, request: Request) -> Reply<Answer> {
        self.reply("control", |state| match request {
            Request::Flags => Ok(Answer::Number(state.opened(handle).flags.into())),
            Request::Unread => Ok(Answer::Number(state.node_of(handle).stream.input.len() as u64)),
            Request::Seek(..) => Err(Errno::ESPIPE),
            _ => Err(Errno::ENOTTY),
        })
    }

    fn watch(&self, step: Watch) -> Reply<Handle> {
        self.reply("watch", |state| {
            let (set, member, interest) = match step {
                Watch::Create => {
                    let node = state.new_node(0);
                    return Ok(state.hand_out(node, linux::O_PATH));
                }
                Watch::Add(set, member, interest) | Watch::Change(set, member, interest) => {
                    (set, member, Some(interest))
                }
                Watch::Remove(set, member) => (set, member, None),
            };
            state.opened(member);
            let members = &mut state.node_of(set).stream.members;
            match (matches!(step, Watch::Add(..)), members.contains_key(&member)) {
                (true, true) => return Err(Errno::EEXIST),
                (false, false) => return Err(Errno::ENOENT),
                _ => members.remove(&member),
            };
            members.extend(interest.map(|interest| (member, interest)));
            self.changed.notify_all();
            Ok(set)
        })
    }

    fn harvest(&self, set: Handle, ready: &mut [(Handle, Events)]) -> Reply<usize> {
        assert!(ready.len() <= MAX_HARVEST);
        self.reply("harvest", |state| {
            let mut reports = state.reports(set);
            if let Some(&Lie::Events(events)) = state.lies.get("harvest") {
                reports = state.open.keys().map(|&handle| (handle, events)).collect();
                state.lies_told += 1;
            }
            Ok(ready.iter_mut().zip(reports).map(|(place, report)| *place = report).count())
        })
    }
}
