//! System registers, by name.

/// Reads a system register.
macro_rules! read {
    ($name:ident) => {{
        let value: usize;
        #[allow(unused_unsafe, reason = "some reads are arguments of writes")]
        // SAFETY: reading these registers has no effect.
        unsafe {
            core::arch::asm!(concat!("mrs {}, ", stringify!($name)), out(reg) value, options(nomem, nostack))
        };
        value
    }};
}

/// Writes a system register. It needs `unsafe`.
macro_rules! write_register {
    ($name:ident, $value:expr) => {{
        let value: usize = $value;
        core::arch::asm!(concat!("msr ", stringify!($name), ", {}"), in(reg) value, options(nostack))
    }};
}

pub(crate) use {read, write_register as write};

/// The index of this core.
pub fn core() -> usize {
    read!(mpidr_el1) & 0xff
}
