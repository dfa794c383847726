//! What `include/cloister_enclave.h` declares, and the part of libc that needs no system.

use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use core::ffi::{CStr, c_char, c_int};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::AtomicI32;

use cloister_capsule_abi::{Interface, MAX_THREADS};
use cloister_enclave::{fail, thread};

use crate::{Ecalls, Runtime};

/// What a block is aligned to. Its size is kept this far below it.
const ALIGNMENT: usize = 16;

unsafe extern "C" {
    safe static cloister_enclave_interface: Interface;
    fn cloister_enclave_serve(number: usize, frame: *mut u8);
}

struct Generated;

impl Ecalls for Generated {
    fn interface() -> &'static Interface {
        &cloister_enclave_interface
    }

    unsafe fn serve(number: usize, frame: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { cloister_enclave_serve(number, frame) }
    }
}

crate::enclave!(Runtime<Generated>, "");

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_ocall(number: usize, frame: *mut u8) -> u32 {
    // SAFETY: generated code passes that function's frame, with its own caller's pointers.
    unsafe { crate::ocall(Generated::interface(), number, frame) }.map_or_else(|refusal| refusal as u32, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cloister_errno_location() -> *mut c_int {
    static NUMBERS: [AtomicI32; MAX_THREADS] = [const { AtomicI32::new(0) }; _];
    NUMBERS[thread::current().0 as usize].as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_random(buffer: *mut u8, length: usize) {
    if length != 0 {
        // SAFETY: the caller gives that much room.
        crate::random(unsafe { core::slice::from_raw_parts_mut(buffer, length) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_add_code(bytes: *const u8, length: usize) -> Option<NonNull<u8>> {
    // SAFETY: the caller gives that many.
    crate::add_code(if length == 0 { &[] } else { unsafe { core::slice::from_raw_parts(bytes, length) } })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_fail(reason: *const c_char) -> ! {
    // SAFETY: the caller gives a string.
    fail(format_args!("{}", unsafe { CStr::from_ptr(reason) }.to_string_lossy()))
}

#[unsafe(no_mangle)]
extern "C" fn abort() -> ! {
    fail(format_args!("the enclave called abort"))
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    let Ok(layout) = Layout::from_size_align(size.saturating_add(ALIGNMENT), ALIGNMENT) else { return null_mut() };
    // SAFETY: the size is not zero, and has room for the layout.
    unsafe {
        let block = alloc_zeroed(layout);
        if block.is_null() {
            return block;
        }
        block.cast::<Layout>().write(layout);
        block.add(ALIGNMENT)
    }
}

/// # Safety
/// The block is from [`malloc`].
unsafe fn layout_of(block: *mut u8) -> Layout {
    // SAFETY: `malloc` wrote it there.
    unsafe { block.sub(ALIGNMENT).cast::<Layout>().read() }
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    malloc(count.saturating_mul(size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut u8, size: usize) -> *mut u8 {
    let new = malloc(size);
    if !old.is_null() && !new.is_null() {
        // SAFETY: the caller gives a live block, and no more is copied than either holds.
        unsafe {
            new.copy_from_nonoverlapping(old, size.min(layout_of(old).size() - ALIGNMENT));
            free(old);
        }
    }
    new
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: the caller gives a live block.
        unsafe { dealloc(block.sub(ALIGNMENT), layout_of(block)) };
    }
}
