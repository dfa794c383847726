//! The runtime of an enclave that an application embeds. It adds calls to `cloister-enclave`'s threads, stacks and heap.
//!
//! Each thread waits in an [`Exit::HostCall`]. The host answers that with a request in the thread's parameter buffer, and
//! the next such exit has the reply, or an OCALL's request.

#![no_std]

extern crate alloc;

#[cfg(feature = "c")]
mod c;
mod code;

use alloc::boxed::Box;
use core::marker::PhantomData;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

pub use cloister_capsule_abi as abi;
use cloister_capsule_abi::{Header, Interface, MAX_THREADS, Message, Refusal, Subject, VERSION};
#[doc(hidden)]
pub use cloister_enclave::enclave;
pub use cloister_enclave::random;
use cloister_enclave::{Application, Event, Exit, Outside, exit, fail, thread};
use cloister_hostcall::Untrusted;
pub use cloister_platform::sync::Mutex;
use cloister_sgx_abi::{GprSgx, vector};
pub use code::add_code;

/// Makes the crate an enclave's image. It takes the module that `cloister edl` wrote, and a type that implements its `Ecalls`.
#[macro_export]
macro_rules! capsule {
    ($module:ident, $ecalls:ty) => {
        const _: () = {
            struct Generated;

            impl $crate::Ecalls for Generated {
                fn interface() -> &'static $crate::abi::Interface {
                    &$module::INTERFACE
                }

                unsafe fn serve(number: usize, frame: *mut u8) {
                    // SAFETY: the caller's promise.
                    unsafe { $module::cloister_serve::<$ecalls>(number, frame) }
                }
            }

            $crate::enclave!($crate::Runtime<Generated>, "");
        };
    };
}

/// What generated code gives the runtime.
#[doc(hidden)]
pub trait Ecalls: 'static {
    fn interface() -> &'static Interface;

    /// # Safety
    /// `frame` holds a request for that ECALL.
    unsafe fn serve(number: usize, frame: *mut u8);
}

#[doc(hidden)]
pub struct Runtime<E>(PhantomData<E>);

/// What a thread needs for an OCALL.
struct Line {
    buffer: Outside,
    interface: &'static Interface,
    serve: unsafe fn(usize, *mut u8),
}

/// The address of each thread's line, which lies in a frame that never ends.
static LINES: [AtomicUsize; MAX_THREADS] = [const { AtomicUsize::new(0) }; _];

impl<E: Ecalls> Application for Runtime<E> {
    /// The arguments are the address of the first parameter buffer, the size of each, and the number of threads.
    fn main(arguments: Untrusted<[usize; 3]>) -> ! {
        if E::interface().version() != VERSION {
            fail(format_args!("the enclave's marshalling is from another version of `cloister edl` than its runtime"));
        }
        let checked = arguments.check(|[start, size, threads]| {
            let is_sound = (1..=MAX_THREADS).contains(&threads) && size > size_of::<Header>() && size.is_multiple_of(8);
            Some((Outside::new(start, size.checked_mul(threads)?).filter(|_| is_sound)?, size, threads))
        });
        let Ok((buffers, size, threads)) = checked else { fail(format_args!("the host gave bad parameter buffers")) };
        let line = move |index: usize| Line {
            buffer: buffers.part(index * size..(index + 1) * size),
            interface: E::interface(),
            serve: E::serve,
        };
        for index in 1..threads {
            let started = thread::reserve().and_then(|name| thread::start(name, Box::new(move || line(index).run())));
            started.unwrap_or_else(|error| fail(format_args!("the enclave cannot start {threads} threads: {error}")));
        }
        line(0).run()
    }

    fn event(registers: &mut GprSgx, event: Event) -> bool {
        let Some(exception) = event.exception else { return false };
        // The runtime does this only for the image's own code.
        if exception.vector == vector::PAGE && thread::grow_stack(exception.address) {
            return true;
        }
        let offset = registers.rip.wrapping_sub(cloister_bare::image::code().start as u64);
        fail(format_args!("the enclave raised exception {} at offset {offset:#x} of its image", exception.vector))
    }
}

impl Line {
    fn run(&self) -> ! {
        LINES[thread::current().0 as usize].store((&raw const *self).expose_provenance(), Relaxed);
        self.converse(Message::hello(self.interface.fingerprint()), None);
        fail(format_args!("the host answered an OCALL that the enclave did not make"))
    }

    fn room(&self) -> usize {
        self.buffer.length() - size_of::<Header>()
    }

    /// Sends a message, and serves ECALLs until the host sends something else. `within` is the OCALL in progress.
    fn converse(&self, mut message: Message, within: Option<usize>) -> Message {
        let Self { buffer, interface, serve } = *self;
        loop {
            message.put(|offset, bytes| buffer.write(offset, bytes));
            drop(message);
            let _ = exit(Exit::HostCall { missed: 0 });
            let next = Message::take(self.room(), |offset, bytes| buffer.read(offset, bytes));
            // It is not known what the message was, so neither side could tell which call to fail.
            let next = next.unwrap_or_else(|refusal| fail(format_args!("cannot read the host's message: {refusal}")));
            if next.subject != Subject::Request {
                return next;
            }
            message = if interface.allows(next.number as usize, within) {
                // SAFETY: the functions are the interface's, and `serve` gets a frame that was made for its function.
                unsafe { interface.serve(interface.ecalls(), next, self.room(), |number, frame| serve(number, frame)) }
                    .unwrap_or_else(Message::from)
            } else {
                Refusal::NotAllowed.into()
            };
        }
    }
}

/// Makes an OCALL, for generated code.
///
/// # Safety
/// As for [`Interface::read_reply`].
#[doc(hidden)]
pub unsafe fn ocall(interface: &Interface, number: usize, frame: *mut u8) -> Result<(), Refusal> {
    // SAFETY: a thread runs the enclave's own code only under `Line::run`.
    let line = unsafe { &*(LINES[thread::current().0 as usize].load(Relaxed) as *const Line) };
    if !core::ptr::eq(interface, line.interface) {
        return Err(Refusal::NotAllowed);
    }
    // SAFETY: the caller's promise.
    let request = unsafe { interface.write_request(interface.ocalls(), number, frame, line.room()) }?;
    let reply = line.converse(request, Some(number));
    // SAFETY: the caller's promise.
    unsafe { interface.read_reply(&interface.ocalls()[number], reply, frame, line.room()) }?
}
