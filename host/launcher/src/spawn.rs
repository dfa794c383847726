//! Starts the kernel image in a child process.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use cloister_boot::{BOOT_HANDLE, Boot, STATUS_FAILED};
use cloister_hostcall::Handle;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use crate::sys::{self, checked};

/// Linux maps libraries below the room that it leaves for the stack. A larger limit would bring the image down towards
/// the addresses that belong to the program.
const MAX_STACK_LIMIT: u64 = 8 << 20;
/// The stack that the child uses until it executes the image.
const SETUP_STACK: usize = 64 << 10;
const BOOT_DESCRIPTOR: RawFd = BOOT_HANDLE.0.cast_signed();

/// The kernel's process, before it starts.
pub(crate) struct Child {
    boot: File,
    handles: Vec<OwnedFd>,
}

/// What the child shares with its parent until it executes the image.
struct Setup<'a> {
    child: &'a Child,
    image: RawFd,
    parent: Pid,
    failure: Option<io::Error>,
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
        Ok(Self { boot: memfd_create(c"boot", MemfdFlags::CLOEXEC)?.into(), handles: Vec::new() })
    }

    /// Lets the child inherit `descriptor`. Apart from these it gets only the standard streams and the boot file.
    pub fn give(&mut self, descriptor: OwnedFd) -> Handle {
        let handle = Handle(descriptor.as_raw_fd().cast_unsigned());
        self.handles.push(descriptor);
        handle
    }

    /// Executes `image` in a new process. Every signal must be blocked, and stays blocked there.
    pub fn start(mut self, image: &[u8], boot: &Boot) -> io::Result<Pid> {
        self.boot.write_all(&boot.encode().map_err(|error| io::Error::other(error.to_string()))?)?;
        io::Seek::rewind(&mut self.boot)?;
        let mut image_file = File::from(sys::executable_memory_file()?);
        image_file.write_all(image)?;

        let mut setup = Setup { child: &self, image: image_file.as_raw_fd(), parent: process::getpid(), failure: None };
        let mut stack = Box::<[u128]>::new_uninit_slice(SETUP_STACK / size_of::<u128>());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: The stack is ours and aligned to 16 bytes. `CLONE_VFORK` suspends this thread until the child has
        // executed the image or exited, so the stack and `setup` outlive its use of them and nothing else touches them.
        // No signal handler can run in the child, and `Setup::execute` neither allocates nor unwinds.
        let pid = unsafe { libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut setup).cast()) };
        let pid = Pid::from_raw(checked(pid)?).ok_or(Errno::SRCH)?;
        setup.failure.map_or(Ok(pid), Err)
    }
}

extern "C" fn enter(setup: *mut c_void) -> c_int {
    // SAFETY: `Child::start` passes its `Setup`, and is suspended for as long as this runs.
    let setup = unsafe { &mut *setup.cast::<Setup>() };
    setup.failure = setup.execute().err();
    STATUS_FAILED.into()
}

impl Setup<'_> {
    /// Returns only if it fails.
    fn execute(&self) -> io::Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(self.parent) {
            // The launcher died before the signal was armed.
            return Err(Errno::SRCH.into());
        }
        // SAFETY: The child has its own copy of the descriptor table, and uses nothing that these calls replace.
        unsafe {
            checked(libc::syscall(libc::SYS_close_range, BOOT_DESCRIPTOR, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            checked(libc::dup2(self.child.boot.as_raw_fd(), BOOT_DESCRIPTOR))?;
            checked(libc::fcntl(BOOT_DESCRIPTOR, libc::F_SETFD, 0))?;
        }
        for handle in &self.child.handles {
            fcntl_setfd(handle, FdFlags::empty())?;
        }
        Err(sys::execute(self.image))
    }
}
