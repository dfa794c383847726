//! From the image's first instruction to its `main`.

use alloc::vec::Vec;
use core::arch::global_asm;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_bare::image;
use cloister_boot::{BOOT_HANDLE, Boot};
use cloister_linux::{LinuxHost, errno};
use cloister_platform::sync::{self, Sleep};
use object::{LittleEndian as Le, elf};
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags, madvise, mmap_anonymous, mprotect, mremap_fixed,
};
use rustix::thread::futex;

use crate::heap::HEAP;
use crate::{IS_APART, LOG, LOW_ADDRESSES, fail, is_apart, or_fail, read_and_close, slot};

/// The heap of an image that lives apart. It holds no files and no program's data.
const PRIVATE_HEAP_SIZE: usize = 1 << 30;

unsafe extern "Rust" {
    /// The image defines it with [`crate::main`].
    safe fn cloister_main(boot: Boot, file: Vec<u8>) -> !;
}

global_asm!(
    ".globl _start",
    "_start:",
    "    call {relocate}",
    "    mov rdi, rsp",
    "    call {start}",
    relocate = sym image::relocate,
    start = sym start,
);

/// # Safety
/// `stack` is the stack pointer that Linux started the image with.
unsafe extern "C" fn start(stack: *mut usize) -> ! {
    // SAFETY: the count of arguments comes first.
    if unsafe { *stack } > 1 {
        IS_APART.store(true, Relaxed);
    } else {
        or_fail("share the kernel's statics", share_statics());
        or_fail("protect the kernel's code", pass_code_to_forks());
    }
    // SAFETY: the environment follows the count, the arguments and their null, and the auxiliary vector follows that.
    unsafe {
        let environment = stack.add(*stack + 2);
        rustix::param::init(environment.cast());
        let variables = (0..).take_while(|&index| *environment.add(index) != 0).count();
        crate::AUXILIARY_VECTOR.store(environment.add(variables + 1).cast(), Relaxed);
    }
    or_fail("reserve the kernel's memory", reserve_memory());
    let (boot, file) = or_fail("read the launcher's instructions", read_boot());
    if !is_apart() {
        LOG.call_once(|| boot.log);
        rustix::process::umask(rustix::fs::Mode::empty());
        LinuxHost::connect(&boot.broker, &boot.network.grants);
    }
    // Only root could attach gdb to a process that cannot be dumped.
    if !boot.volumes.is_empty() && boot.debug.is_none() {
        // A host that pipes core dumps to a program ignores the limit on their size.
        let undumpable = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        or_fail("keep keys out of core dumps", undumpable.map_err(errno));
    }
    sync::set_sleep(&Futexes);
    cloister_main(boot, file)
}

/// Moves the image's writable statics to shared memory at the same address. It runs before any is written.
fn share_statics() -> Result<(), Errno> {
    let base = image::code().start;
    let at = |offset: u64| usize::try_from(offset).map(|offset| base + offset).map_err(|_| Errno::ENOEXEC);
    // An earlier writable segment holds only what relocation writes.
    let data = image::headers().iter().rfind(|header| header.p_type.get(Le) == elf::PT_LOAD).ok_or(Errno::ENOEXEC)?;
    let offset = data.p_vaddr.get(Le);
    let start = at(offset)? / PAGE_SIZE * PAGE_SIZE;
    let (filled, length) = (at(offset + data.p_filesz.get(Le))? - start, at(offset + data.p_memsz.get(Le))? - start);

    // SAFETY: the copy holds the same bytes as the pages that it replaces. Those past `filled` are still zero, and
    // there is no other thread to write in between.
    unsafe {
        let copy = mmap_anonymous(core::ptr::null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED)
            .map_err(errno)?;
        core::ptr::copy_nonoverlapping(start as *const u8, copy.cast(), filled);
        mremap_fixed(copy, length, length, MremapFlags::MAYMOVE, start as *mut _).map(drop).map_err(errno)
    }
}

/// Has a fork inherit the page tables of the image's code, which spares it a fault for each part that it runs. Linux copies
/// those only for a mapping that has a page of its own. A host that forbids writing to code does without.
fn pass_code_to_forks() -> Result<(), Errno> {
    let segment = image::headers().iter().find(|header| header.p_flags.get(Le).contains(elf::PF_X));
    let offset = segment.and_then(|code| usize::try_from(code.p_vaddr.get(Le)).ok()).ok_or(Errno::ENOEXEC)?;
    let first = (image::code().start + offset / PAGE_SIZE * PAGE_SIZE) as *mut u8;
    let (length, code) = (image::code().end - first.addr(), MprotectFlags::READ | MprotectFlags::EXEC);
    // SAFETY: the code can run throughout and keeps its bytes, and there is no other thread.
    unsafe {
        if mprotect(first.cast(), length, code | MprotectFlags::WRITE).is_err() {
            return Ok(());
        }
        first.write_volatile(first.read_volatile());
        mprotect(first.cast(), length, code).map_err(errno)
    }
}

/// Makes the one reservation for the stacks and the heap. It takes memory only where it is touched.
fn reserve_memory() -> Result<(), Errno> {
    let (heap_size, sharing) = if is_apart() {
        (PRIVATE_HEAP_SIZE, MapFlags::PRIVATE)
    } else {
        let machine = rustix::system::sysinfo();
        let size = usize::try_from(2 * machine.totalram * u64::from(machine.mem_unit));
        (size.map_err(|_| Errno::ENOMEM)?, MapFlags::SHARED)
    };
    let (length, flags) = (slot::AREA_SIZE + heap_size, sharing | MapFlags::NORESERVE);
    // SAFETY: Linux chooses an address that is free.
    let start = unsafe { mmap_anonymous(core::ptr::null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, flags) }
        .map_err(errno)?;
    if (start as usize).min(image::code().start) < LOW_ADDRESSES.end {
        fail(format_args!("the host put the kernel among the program's addresses; run without `setarch -L`"));
    }
    if is_apart() {
        // SAFETY: it changes no contents. Otherwise each thread's stack could take 2 MiB.
        let _ = unsafe { madvise(start, length, Advice::LinuxNoHugepage) };
    }
    // SAFETY: the two parts are distinct, zeroed, never unmapped, and used for nothing else.
    unsafe {
        slot::set_area(start as usize);
        HEAP.set_area(start as usize + slot::AREA_SIZE, heap_size)
    }
}

fn read_boot() -> Result<(Boot, Vec<u8>), Errno> {
    let bytes = read_and_close(BOOT_HANDLE)?;
    Ok((Boot::decode(&bytes).map_err(|_| Errno::EINVAL)?, bytes))
}

/// The host's futexes. They are not private: a lock's holder may be in another process.
struct Futexes;

impl Sleep for Futexes {
    fn wait(&self, word: &AtomicU32, expected: u32) {
        let _ = futex::wait(word, futex::Flags::empty(), expected, None);
    }

    fn wake(&self, word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::empty(), 1);
    }
}
