//! New threads and processes. Each `clone` lets Linux make one, whose registers the Guardian sets.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::syscalls::low;
use cloister_guardian_format::USER_END;

use super::switch::Outcome;
use super::syscall::{Call, Early, Sequel};
use super::{Life, Space, Thread};
use crate::{Guardian, Machine, Refused};

/// More than the heap that a page's note or a region takes.
const ITEM_SIZE: usize = 128;
/// Only `clone3` has room for this flag.
const CLEAR_HANDLERS: usize = 1 << 32;

/// The child that a call asks for.
#[derive(Clone, Copy)]
pub struct Request {
    flags: usize,
    stack: usize,
    tls: usize,
    id_address: usize,
}

/// How far Linux has got with a `clone`.
#[derive(Clone, Copy)]
pub enum Progress {
    Asked(Request),
    Forked,
    /// A thread was made in the same space. With `vfork`, it has the parent's stack until it ends.
    Cloned {
        name: usize,
        is_vfork: bool,
    },
}

impl<M: Machine> Guardian<M> {
    pub(super) fn prepare_clone(&mut self, root: usize, call: &mut Call) -> Result<(), Early> {
        let request = match (call.signature.name, call.arguments) {
            ("clone", [flags, stack, _, tls, id_address, _]) => {
                Request { flags: low(flags) as usize, stack, tls, id_address }
            }
            (_, [_, size, ..]) if size < CLONE_ARGS_SIZE_VER0 as usize => return Err(Errno::EINVAL.into()),
            (_, [address, ..]) => {
                let [flags, _, id_address, _, _, stack, size, tls]: [usize; 8] = self.user_value(root, address)?;
                Request { flags, stack: stack.wrapping_add(size), tls, id_address }
            }
        };
        (call.sequel, call.most) = (Sequel::Clone(Progress::Asked(request)), i32::MAX as usize);
        Ok(())
    }

    /// Makes a copy of the parent's space under `root`. Both then expect the versions that the parent has now.
    pub(crate) fn fork(&mut self, parent: &mut Thread, root: usize) -> Result<(), Refused> {
        if !self.cloaked.contains_key(&root) || self.spaces.contains_key(&root) || self.is_in_use(root) {
            return Err(Refused);
        }
        let child = parent.offspring(root, parent.name)?;
        self.put_range_to_sleep(parent.root, &(0..USER_END));
        let space = self.spaces.get(&parent.root).ok_or(Refused)?;
        if !self.has_room((space.absent.len() + space.regions.len() + space.objects.count()) * ITEM_SIZE) {
            return Err(Refused);
        }
        // Linux may already have dropped the pages that another thread is discarding.
        let wiped = [space.ranges(|it| it.wipe_on_fork), space.frozen.clone()].concat();
        let left_out = space.ranges(|it| it.dont_fork);
        let copy = Space {
            image: space.image.clone(),
            regions: space.regions.clone(),
            absent: space.absent.clone(),
            frozen: Vec::new(),
            heap: space.heap.clone(),
            threads: BTreeMap::from([(child.name, child)]),
            unborn: None,
            library: space.library,
            objects: space.objects.clone(),
        };
        self.spaces.insert(root, copy);
        wiped.iter().for_each(|range| self.discard(root, range));
        left_out.into_iter().try_for_each(|range| self.unmap(root, range))
    }

    /// Makes a thread in the parent's space, and gives its name.
    pub(crate) fn clone_thread(&mut self, parent: &mut Thread) -> Result<usize, Refused> {
        let name = self.next_serial();
        let child = parent.offspring(parent.root, name)?;
        self.space(parent.root)?.threads.insert(name, child);
        Ok(name)
    }

    /// A parent must not be taken for its child, nor reuse the stack of a thread that can still run.
    pub(super) fn settle_clone(&mut self, root: usize, progress: Progress, outcome: Outcome) -> Result<(), Refused> {
        let threads = &mut self.spaces.get_mut(&root).ok_or(Refused)?.threads;
        let honest = match (progress, outcome.result()) {
            (_, Some(0)) => false,
            (Progress::Asked(_), _) => true,
            _ if outcome.is_again() => false,
            (Progress::Cloned { name, .. }, None) => threads.remove(&name).is_some_and(|child| child.life == Life::New),
            (Progress::Cloned { name, is_vfork: true }, Some(_)) => {
                let mut running = self.cores.iter().flat_map(|core| &core.running);
                !threads.contains_key(&name)
                    && running.all(|running| (running.view.root, running.thread.name) != (root, name))
            }
            (Progress::Forked | Progress::Cloned { .. }, _) => true,
        };
        if honest { Ok(()) } else { Err(self.stop(root, "Linux lied about a new thread")) }
    }
}

impl Thread {
    /// The child that its call asks for, if that is the kind that Linux is making, and it has made none yet.
    fn offspring(&mut self, root: usize, name: usize) -> Result<Box<Self>, Refused> {
        let Some(Call { sequel: Sequel::Clone(progress), .. }) = &mut self.call else { return Err(Refused) };
        let Progress::Asked(Request { flags, stack, tls, id_address }) = *progress else { return Err(Refused) };
        let has = |flag| low(flags) & flag != 0;
        *progress = match (has(CLONE_VM), root == self.root) {
            (true, true) => Progress::Cloned { name, is_vfork: has(CLONE_VFORK) },
            (false, false) => Progress::Forked,
            _ => return Err(Refused),
        };

        let signals = self.signals.for_child(low(flags), flags & CLEAR_HANDLERS != 0);
        let mut child = Box::new(Self { root, name, signals, registers: self.registers.clone(), ..Self::default() });
        (child.parent, child.registers.general[0]) = (self.name, 0);
        child.may_end_alone = has(CLONE_VM) && !has(CLONE_THREAD);
        if stack != 0 {
            child.registers.sp = stack;
        }
        if has(CLONE_SETTLS) {
            child.registers.tls = tls;
        }
        if has(CLONE_CHILD_SETTID) {
            child.grants.add_bounded(id_address, 1..=u32::MAX);
        }
        if has(CLONE_CHILD_CLEARTID) {
            child.id_address = id_address;
        }
        Ok(child)
    }
}
