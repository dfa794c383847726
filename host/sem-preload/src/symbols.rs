//! Exports each function under every version that glibc has of it, and chooses between ours and glibc's.
//!
//! On the host it is always ours. An application under `cloister run` needs the enclave only for named semaphores.

use core::arch::global_asm;
use core::convert::Infallible;
use core::ffi::{c_char, c_int, c_uint, c_void};

use cloister_sem_client::Operation;
use libc::{clockid_t, key_t, mode_t, sem_t, timespec};

use crate::lock::lazily;
use crate::named::Named;
use crate::settings::is_attested;
use crate::{posix, sets};

macro_rules! export {
    ($($module:ident::$name:ident($($argument:ident: $type:ty),*) -> $result:ty,
       attested: $is_ours:expr, [$($version:literal),+];)*) => {
        /// glibc's functions.
        struct Originals {
            $($name: Option<unsafe extern "C" fn($($type),*) -> $result>,)*
        }

        impl Originals {
            fn get() -> &'static Self {
                static ORIGINALS: spin::Once<Originals> = spin::Once::new();
                // SAFETY: Each name is a C string. `dlsym` gives null or glibc's function, which has this type.
                let find = || Ok::<_, Infallible>(Self { $($name: unsafe {
                    let found = libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                    core::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> $result>>(found)
                },)* });
                let Ok(originals) = lazily(&ORIGINALS, find);
                originals
            }
        }

        $(unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let original = if is_attested() && !$is_ours { Originals::get().$name } else { None };
            // SAFETY: Both functions ask the same of the program.
            unsafe { original.unwrap_or($module::$name)($($argument),*) }
        })*

        // Only the assembler can give a symbol several versions.
        global_asm!(
            $(
                concat!(".globl cloister_", stringify!($name)),
                concat!(".type cloister_", stringify!($name), ", @function"),
                concat!("cloister_", stringify!($name), ": jmp {", stringify!($name), "}"),
                $(concat!(".symver cloister_", stringify!($name), ", ", stringify!($name), $version),)+
            )*
            $($name = sym $name,)*
        );
    };
}

fn is_named(semaphore: *mut sem_t) -> bool {
    Named::at(semaphore).is_some()
}

/// Looks up what an application will need, since `dlsym` is not safe in a signal's handler.
pub fn find_originals() {
    if is_attested() {
        Originals::get();
    }
}

export! {
    posix::sem_open(name: *const c_char, flags: c_int, mode: mode_t, value: c_uint) -> *mut sem_t,
        attested: true, ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_close(semaphore: *mut sem_t) -> c_int,
        attested: true, ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_unlink(name: *const c_char) -> c_int,
        attested: true, ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_init(semaphore: *mut sem_t, is_shared: c_int, value: c_uint) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_destroy(semaphore: *mut sem_t) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_post(semaphore: *mut sem_t) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_trywait(semaphore: *mut sem_t) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_wait(semaphore: *mut sem_t) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    posix::sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.30", "@@GLIBC_2.34"];
    posix::sem_getvalue(semaphore: *mut sem_t, out: *mut c_int) -> c_int,
        attested: is_named(semaphore), ["@GLIBC_2.2.5", "@@GLIBC_2.34"];
    sets::semget(key: key_t, members: c_int, flags: c_int) -> c_int,
        attested: false, ["@@GLIBC_2.2.5"];
    sets::semop(id: c_int, operations: *const Operation, count: u32) -> c_int,
        attested: false, ["@@GLIBC_2.2.5"];
    sets::semtimedop(id: c_int, operations: *const Operation, count: u32, limit: *const timespec) -> c_int,
        attested: false, ["@@GLIBC_2.3.3"];
    sets::semctl(id: c_int, number: c_int, command: c_int, argument: *mut c_void) -> c_int,
        attested: false, ["@@GLIBC_2.2.5"];
}
