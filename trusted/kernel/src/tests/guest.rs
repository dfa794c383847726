//! What a script can do: the few instructions and library functions that tests need.

use std::ops::Deref;

use cloister_platform::{CpuFault, Exit, Registers};

use super::mock::{Core, Mock, ROUTINES};
use crate::prelude::*;

/// Where a script is whenever it enters the kernel, unless it starts a thread.
const SITE: usize = ROUTINES.start - 0x10;
/// What signal handlers return to.
const RESTORER: usize = ROUTINES.start - 0x20;

pub const READ_WRITE: u32 = linux::PROT_READ | linux::PROT_WRITE;
pub const ANONYMOUS: u32 = linux::MAP_PRIVATE | linux::MAP_ANONYMOUS;

/// Makes a system call: `sys!(guest, open("file", O_RDONLY))`. Strings and arrays are passed on the guest's stack.
macro_rules! sys {
    ($guest:expr, $name:ident($($argument:expr),*)) => {
        $guest.call($crate::tests::guest::number(stringify!($name)), &[$(&$argument),*])
    };
}
pub(super) use sys;

/// The number of a system call.
pub fn number(name: &str) -> usize {
    cloister_abi::syscalls::all().find(|call| call.name == name).unwrap().number
}

/// Something that a script can pass in a register.
pub trait Argument {
    fn pass(&self, guest: &Guest) -> usize;
}

impl Argument for usize {
    fn pass(&self, _: &Guest) -> usize {
        *self
    }
}

impl Argument for u32 {
    fn pass(&self, _: &Guest) -> usize {
        self.widen()
    }
}

impl Argument for i32 {
    fn pass(&self, _: &Guest) -> usize {
        i64::from(*self).cast_unsigned().widen()
    }
}

impl Argument for &str {
    fn pass(&self, guest: &Guest) -> usize {
        guest.push(format!("{self}\0").as_bytes())
    }
}

impl<const N: usize> Argument for [usize; N] {
    fn pass(&self, guest: &Guest) -> usize {
        guest.push(self)
    }
}

/// One guest thread.
pub struct Guest<'a>(&'a Core);

impl Deref for Guest<'_> {
    type Target = Core;

    fn deref(&self) -> &Core {
        self.0
    }
}

impl Guest<'_> {
    /// The address of code that runs `script`, then makes the system call `last` with the argument 0.
    pub fn routine(mock: &Mock, last: u32, script: impl Fn(&Guest) + Send + Sync + 'static) -> usize {
        mock.routine(move |core| {
            script(&Guest(core));
            Guest(core).prepare(SITE, last.widen(), [0; 6]);
        })
    }

    /// Sets the registers for a system call that returns to `rip`.
    pub fn prepare(&self, rip: usize, rax: usize, [rdi, rsi, rdx, r10, r8, r9]: [usize; 6]) {
        self.registers.update(|old| Registers { rip, rax, rdi, rsi, rdx, r10, r8, r9, ..old });
    }

    pub fn call(&self, number: usize, arguments: &[&dyn Argument]) -> SysResult {
        self.call_from(SITE, number, arguments)
    }

    fn call_from(&self, site: usize, number: usize, arguments: &[&dyn Argument]) -> SysResult {
        let rsp = self.registers.get().rsp;
        let values = std::array::from_fn(|index| arguments.get(index).map_or(0, |argument| argument.pass(self)));
        self.prepare(site, number, values);
        loop {
            self.trap(Exit::Syscall);
            if self.registers.get().rip == site {
                break;
            }
            self.registers.update(|old| Registers { rip: site, ..old });
        }
        self.registers.update(|old| Registers { rsp, ..old });
        let result = self.registers.get().rax;
        Errno::from_register(result).map_or(Ok(result), Err)
    }

    fn raise(&self, exit: Exit) {
        self.registers.update(|old| Registers { rip: SITE, ..old });
        self.trap(exit);
    }

    /// Repeats an access until the kernel has dealt with its faults.
    fn access(&self, mut attempt: impl FnMut() -> Result<(), CpuFault>) {
        while let Err(fault) = attempt() {
            self.raise(Exit::Fault(fault));
        }
    }

    pub fn load<T: FromBytes + IntoBytes>(&self, address: usize) -> T {
        let mut value = T::new_zeroed();
        self.access(|| self.space.read(address, value.as_mut_bytes()));
        value
    }

    pub fn load_bytes(&self, address: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.access(|| self.space.read(address, &mut bytes));
        bytes
    }

    pub fn store<T: IntoBytes + Immutable + ?Sized>(&self, address: usize, value: &T) {
        self.access(|| self.space.write(address, value.as_bytes()));
    }

    /// Puts a value on the stack for the rest of the script, and returns its address.
    pub fn push<T: IntoBytes + Immutable + ?Sized>(&self, value: &T) -> usize {
        let rsp = (self.registers.get().rsp - size_of_val(value)) & !15;
        self.registers.update(|old| Registers { rsp, ..old });
        self.store(rsp, value);
        rsp
    }

    /// Runs with no system call until `done`, which is asked after each interrupt.
    pub fn spin_until(&self, done: impl Fn() -> bool) {
        while !done() {
            self.mock.host.await_interrupt(self.thread);
            self.mock.host.take_interrupt(self.thread);
            self.raise(Exit::Interrupted);
        }
    }

    /// Starts a process that runs `script`, then exits with status 0.
    pub fn spawn(&self, flags: u32, script: impl Fn(&Guest) + Send + Sync + 'static) -> usize {
        let start = Self::routine(self.mock, linux::__NR_exit_group, script);
        self.call_from(start, number("clone"), &[&(flags | linux::SIGCHLD)]).unwrap()
    }

    pub fn fork(&self, script: impl Fn(&Guest) + Send + Sync + 'static) -> usize {
        self.spawn(0, script)
    }

    /// The wait status of a child.
    pub fn wait(&self, child: usize) -> u32 {
        let status = self.push(&0_u32);
        assert_eq!(sys!(self, wait4(child, status)), Ok(child));
        self.load(status)
    }

    /// Starts a thread, and returns the address of the word that holds its id until it ends.
    pub fn start_thread(&self, script: impl Fn(&Guest) + Send + Sync + 'static) -> usize {
        let shares = linux::CLONE_VM | linux::CLONE_FILES | linux::CLONE_SIGHAND | linux::CLONE_THREAD;
        let flags = shares | linux::CLONE_PARENT_SETTID | linux::CLONE_CHILD_CLEARTID;
        let (start, id) = (Self::routine(self.mock, linux::__NR_exit, script), self.map(4, ANONYMOUS, -1));
        self.call_from(start, number("clone"), &[&flags, &(id + 4 * PAGE_SIZE), &id, &id]).unwrap();
        id
    }

    pub fn join(&self, thread: usize) {
        while let id @ 1.. = self.load::<u32>(thread) {
            assert!(matches!(sys!(self, futex(thread, linux::FUTEX_WAIT, id)), Ok(0) | Err(Errno::EAGAIN)));
        }
    }

    /// Waits until another thread is blocked.
    pub fn await_sleep(&self, thread: usize) {
        while !self.read_file(&format!("/proc/{thread}/stat")).contains(") S ") {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Installs a handler, which finds its arguments in the registers.
    pub fn on_signal(&self, signal: u32, flags: u32, handler: impl Fn(&Guest) + Send + Sync + 'static) {
        let handler = Self::routine(self.mock, linux::__NR_rt_sigreturn, move |guest| {
            let rsp = guest.registers.get().rsp;
            handler(guest);
            assert_eq!(guest.load::<usize>(rsp), RESTORER);
            guest.registers.update(|old| Registers { rsp: rsp + 8, ..old });
        });
        sys!(self, rt_sigaction(signal, [handler, (flags | linux::SA_RESTORER).widen(), RESTORER, 0], 0, 8)).unwrap();
    }

    /// Maps pages that can be read and written.
    pub fn map(&self, pages: usize, flags: u32, fd: impl Argument) -> usize {
        sys!(self, mmap(0, pages * PAGE_SIZE, READ_WRITE, flags, fd, 0)).unwrap()
    }

    pub fn pipe(&self) -> [usize; 2] {
        let ends = self.push(&[0_u32; 2]);
        sys!(self, pipe(ends)).unwrap();
        self.load::<[u32; 2]>(ends).map(u32::widen)
    }

    pub fn create(&self, path: &str, contents: &str) -> usize {
        let fd = sys!(self, open(path, linux::O_CREAT | linux::O_RDWR, 0o755)).unwrap();
        assert_eq!(sys!(self, pwrite64(fd, contents, contents.len(), 0)), Ok(contents.len()));
        fd
    }

    /// The text that `call` puts in a buffer, given its address and size.
    pub fn text(&self, call: impl FnOnce(usize, usize) -> SysResult) -> Result<String> {
        let rsp = self.registers.get().rsp;
        let buffer = self.push(&[0_u8; PAGE_SIZE]);
        let bytes = call(buffer, PAGE_SIZE).map(|count| self.load_bytes(buffer, count));
        self.registers.update(|old| Registers { rsp, ..old });
        Ok(String::from_utf8_lossy(&bytes?).into())
    }

    pub fn read(&self, fd: usize) -> Result<String> {
        self.text(|buffer, size| sys!(self, read(fd, buffer, size)))
    }

    pub fn read_file(&self, path: &str) -> String {
        let fd = sys!(self, open(path, linux::O_RDONLY)).unwrap();
        let text = self.read(fd).unwrap();
        sys!(self, close(fd)).unwrap();
        text
    }

    /// The names in a small folder.
    pub fn list(&self, path: &str) -> Result<Vec<String>> {
        let (fd, buffer) = (sys!(self, open(path, linux::O_DIRECTORY))?, self.push(&[0_u8; 1024]));
        let length = sys!(self, getdents64(fd, buffer, 1024));
        sys!(self, close(fd))?;
        let (mut record, end, mut names) = (buffer, buffer + length?, Vec::new());
        while record < end {
            let size = usize::from(self.load::<u16>(record + 16));
            let name = self.load_bytes(record + 19, size - 19).into_iter().take_while(|&byte| byte != 0);
            names.push(name.map(char::from).collect());
            record += size;
        }
        Ok(names)
    }
}
