//! The serial port.

use core::fmt::{self, Write};

use cloister_guardian_format::board::{REPORT_PREFIX, UART};

const FLAGS: usize = UART + 0x18;
const FULL: u32 = 1 << 5;
/// How long to wait for room. Linux can stop the port.
const PATIENCE: usize = 1 << 16;

struct Port;

impl Write for Port {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            // SAFETY: these are the port's registers, which the monitor maps as a device.
            unsafe {
                (0..PATIENCE).find(|_| (FLAGS as *const u32).read_volatile() & FULL == 0);
                (UART as *mut u32).write_volatile(byte.into());
            }
        }
        Ok(())
    }
}

/// Writes one line.
pub fn report(message: fmt::Arguments<'_>) {
    let _ = writeln!(Port, "{REPORT_PREFIX}{message}");
}
