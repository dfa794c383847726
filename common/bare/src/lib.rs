//! What an image with no libc and no dynamic linker needs. It makes no system call, so an enclave can link it.

#![no_std]

pub mod bytes;
pub mod guest;
pub mod image;
pub mod vdso;
pub mod xsave;
