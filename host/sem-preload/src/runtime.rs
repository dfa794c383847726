//! What Rust needs in place of its standard library, and the library's few messages.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt::{self, Display, Write};
use core::panic::PanicInfo;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// Tells the user of the first fault. A program that tries again must not flood its log.
pub fn say_once(fault: impl Display) {
    static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
    if !HAS_SPOKEN.swap(true, Relaxed) {
        say(fault);
    }
}

fn say(fault: impl Display) {
    let mut line = Line { bytes: [0; _], length: 0 };
    let _ = writeln!(line, "cloister: {fault}");
    // SAFETY: At worst the program has closed the descriptor, and the write fails.
    let _ = rustix::io::write(unsafe { rustix::stdio::stderr() }, &line.bytes[..line.length]);
}

struct Line {
    bytes: [u8; 256],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.length + text.len();
        self.bytes.get_mut(self.length..end).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.length = end;
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    say(info);
    // SAFETY: It takes nothing.
    unsafe { libc::abort() }
}

/// Crates that the client links can allocate, but not in the parts that it uses.
struct NoHeap;

#[global_allocator]
static HEAP: NoHeap = NoHeap;

// SAFETY: An allocator may always fail.
unsafe impl GlobalAlloc for NoHeap {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
