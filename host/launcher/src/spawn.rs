//! Starts the kernel image in a confined child process.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use cloister_boot::broker::Mode;
use cloister_boot::enclave::{Launch, Nursery, Processor};
use cloister_boot::{BOOT_HANDLE, Boot};
use cloister_broker::Broker;
use cloister_hostcall::Handle;
use cloister_linux::descriptor;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};

use crate::confine::{self, Cell, Reach};
use crate::error::Step;
use crate::executable::Executable;
use crate::sys::{self, checked};
use crate::{Error, broker};

/// Linux maps libraries below the room that it leaves for the stack. A larger limit would bring the image down towards
/// the addresses that belong to the program.
const MAX_STACK_LIMIT: u64 = 8 << 20;
/// The stack that the child uses until it executes the image.
const SETUP_STACK: usize = 64 << 10;
const BOOT_DESCRIPTOR: RawFd = BOOT_HANDLE.0.cast_signed();
const START: &str = "start the kernel";

/// The kernel's process, before it starts.
pub(crate) struct Child {
    boot: File,
    handles: Vec<OwnedFd>,
    nursery: Option<Inheritance>,
    /// The enclave, if the child is to be a carrier.
    pub launch: Option<Launch>,
}

/// What the nursery inherits, apart from the boot file.
struct Inheritance {
    standard_error: OwnedFd,
    own: Vec<OwnedFd>,
    /// Those that are the carrier's too.
    shared: Vec<Handle>,
}

impl Child {
    /// Sets the limits that the child will inherit. Call it before opening anything for the child: the boot file takes
    /// the lowest free number, so nothing opened later has the number that the boot file will move to.
    pub fn new() -> io::Result<Self> {
        let descriptors = process::getrlimit(Resource::Nofile);
        process::setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors })?;
        let stack = process::getrlimit(Resource::Stack);
        let current = Some(stack.current.unwrap_or(u64::MAX).min(MAX_STACK_LIMIT));
        process::setrlimit(Resource::Stack, Rlimit { current, ..stack })?;
        Ok(Self {
            boot: memfd_create(c"boot", MemfdFlags::CLOEXEC)?.into(),
            handles: Vec::new(),
            nursery: None,
            launch: None,
        })
    }

    /// Lets the child inherit `descriptor`. Apart from these it gets only the standard streams and the boot file.
    pub fn give(&mut self, descriptor: OwnedFd) -> Handle {
        add(&mut self.handles, descriptor)
    }

    /// Has the child, which is to be a carrier, start a nursery.
    pub fn add_nursery(&mut self) -> io::Result<Nursery> {
        let (orders, inbox) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (last_words, standard_error) = io::pipe().map(|(from, to)| (OwnedFd::from(from), OwnedFd::from(to)))?;
        [&last_words, &standard_error].into_iter().try_for_each(|end| fcntl_setfl(end, OFlags::NONBLOCK))?;
        self.nursery = Some(Inheritance { standard_error, own: Vec::new(), shared: Vec::new() });
        Ok(Nursery { orders: self.give(orders), inbox: self.give_to_holders(inbox), last_words: self.give(last_words) })
    }

    /// Lets the parent of the enclaves' holders inherit `descriptor`: the nursery, if there is one.
    pub fn give_to_holders(&mut self, descriptor: OwnedFd) -> Handle {
        add(self.nursery.as_mut().map_or(&mut self.handles, |nursery| &mut nursery.own), descriptor)
    }

    /// Lets the child and its nursery inherit `descriptor`.
    pub fn give_to_both(&mut self, descriptor: OwnedFd) -> Handle {
        let handle = self.give(descriptor);
        self.nursery.iter_mut().for_each(|nursery| nursery.shared.push(handle));
        handle
    }

    /// Executes `image` in a new, confined process, and leaves `boot` and `broker` in the mode that worked.
    ///
    /// Every signal must be blocked, and stays blocked there.
    pub fn start(self, image: Executable, boot: &mut Boot, broker: &mut Broker) -> Result<Pid, Error> {
        let reach = Reach::of(boot, &self.handles, self.launch.as_ref())?;
        confine::in_some_mode(|mode| {
            broker::set_mode(broker, boot, mode).step("prepare the broker")?;
            self.write(boot).step("write the kernel's instructions")?;
            let launcher = process::pidfd_open(process::getpid(), PidfdFlags::empty()).step(START)?;
            let cell = Cell::new(mode, &reach)?;
            let nursery = self.nursery.as_ref().zip(self.processor());
            let nursery =
                nursery.map(|(inheritance, processor)| Cell::for_nursery(processor).map(|cell| (inheritance, cell)));
            let (nursery, mut inner_stack) = (nursery.transpose()?, new_stack());
            in_child(&cell, &mut new_stack(), &mut || {
                bind_life(&launcher).and_then(|()| self.pass_descriptors()).step(START)?;
                cell.furnish()?;
                if let Some((inheritance, inner)) = &nursery {
                    in_child(inner, &mut inner_stack, &mut || {
                        bind_life(&launcher).and_then(|()| inheritance.take()).step(START)?;
                        let image = image.prepare().step(START)?;
                        inner.lock()?;
                        Err(inner.execute(image, Some(c"nursery"))).step(START)
                    })?;
                }
                let image = image.prepare().step(START)?;
                cell.lock()?;
                Err(cell.execute(image, None)).step(START)
            })
        })
    }

    /// What runs its enclaves, if it has any.
    pub fn processor(&self) -> Option<Processor> {
        self.launch.as_ref().map(|launch| launch.processor)
    }

    fn write(&self, boot: &Boot) -> io::Result<()> {
        let parts: Result<Vec<_>, _> =
            [boot.encode()].into_iter().chain(self.launch.iter().map(Launch::encode)).collect();
        self.boot.set_len(0)?;
        self.boot.write_all_at(&parts.map_err(|error| io::Error::other(error.to_string()))?.concat(), 0)
    }

    /// In the child, has every descriptor closed on execution but those that it is meant to have.
    fn pass_descriptors(&self) -> io::Result<()> {
        // SAFETY: The child has its own copy of the descriptor table, and uses nothing that these calls replace.
        unsafe {
            checked(libc::syscall(libc::SYS_close_range, BOOT_DESCRIPTOR, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            checked(libc::dup2(self.boot.as_raw_fd(), BOOT_DESCRIPTOR))?;
            checked(libc::fcntl(BOOT_DESCRIPTOR, libc::F_SETFD, 0))?;
        }
        Ok(self.handles.iter().try_for_each(|handle| fcntl_setfd(handle, FdFlags::empty()))?)
    }
}

impl Inheritance {
    /// In the nursery, gives up the carrier's descriptors and takes these.
    fn take(&self) -> io::Result<()> {
        // SAFETY: The nursery has its own copy of the descriptor table, and uses nothing that these calls replace.
        unsafe {
            checked(libc::syscall(libc::SYS_close_range, BOOT_DESCRIPTOR + 1, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            checked(libc::dup2(self.standard_error.as_raw_fd(), libc::STDERR_FILENO))?;
            checked(libc::syscall(libc::SYS_close_range, libc::STDIN_FILENO, libc::STDOUT_FILENO, 0))?;
        }
        let mut kept = self.own.iter().map(AsFd::as_fd).chain(self.shared.iter().map(|&handle| descriptor(handle)));
        Ok(kept.try_for_each(|handle| fcntl_setfd(handle, FdFlags::empty()))?)
    }
}

fn add(handles: &mut Vec<OwnedFd>, descriptor: OwnedFd) -> Handle {
    let handle = Handle(descriptor.as_raw_fd().cast_unsigned());
    handles.push(descriptor);
    handle
}

/// Has a child enter an empty cell, and end there.
pub(crate) fn rehearse(mode: Mode) -> Result<(), Error> {
    sys::reset_action(libc::SIGCHLD);
    confine::require_proc()?;
    let reach = Reach::default();
    let cell = Cell::new(mode, &reach)?;
    in_child(&cell, &mut new_stack(), &mut || Ok(cell.furnish().and_then(|()| cell.lock())?)).and_then(reap)
}

/// Makes the calling process end when the launcher does.
fn bind_life(launcher: &OwnedFd) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // It may have died before the signal was armed. In a new namespace `getppid` cannot tell.
    let has_died = poll(&mut [PollFd::new(launcher, PollFlags::IN)], Some(&Timespec::default()))? != 0;
    if has_died { Err(Errno::SRCH.into()) } else { Ok(()) }
}

/// What the child shares with its parent until it executes the image.
struct Setup<'a> {
    work: &'a mut dyn FnMut() -> Result<(), Error>,
    result: Result<(), Error>,
}

fn new_stack() -> Box<[MaybeUninit<u128>]> {
    Box::new_uninit_slice(SETUP_STACK / size_of::<u128>())
}

/// Has a child in the namespaces of `cell` do `work`, which must neither allocate nor panic.
fn in_child(
    cell: &Cell<'_>,
    stack: &mut [MaybeUninit<u128>],
    work: &mut dyn FnMut() -> Result<(), Error>,
) -> Result<Pid, Error> {
    extern "C" fn enter(setup: *mut c_void) -> c_int {
        // SAFETY: `in_child` passes its `Setup`, and is suspended for as long as this runs.
        let setup = unsafe { &mut *setup.cast::<Setup>() };
        setup.result = (setup.work)();
        0
    }
    let mut setup = Setup { work, result: Ok(()) };
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD | cell.clone_flags();
    // SAFETY: The stack is ours and aligned to 16 bytes. `CLONE_VFORK` suspends this thread until the child has
    // executed the image or exited, so the stack and `setup` outlive its use of them and nothing else touches them.
    // No signal handler can run in the child, and `work` neither allocates nor unwinds.
    let pid = unsafe { libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut setup).cast()) };
    let pid = Pid::from_raw(checked(pid).map_err(|error| cell.explain(error))?).ok_or(Errno::SRCH).step(START)?;
    match setup.result {
        Ok(()) => Ok(pid),
        Err(error) => reap(pid).and(Err(error)),
    }
}

fn reap(child: Pid) -> Result<(), Error> {
    process::waitpid(Some(child), WaitOptions::empty()).map(drop).step("wait for a child")
}
