//! Borrowing the vector registers.

use core::arch::asm;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// The XSAVE components that AVX instructions can change: all 512 bits of registers 0 to 15. The processor leaves out
/// those that it lacks.
const COMPONENTS: u32 = 0b0100_0110;

/// An XSAVE area. Of those components the last ends at byte 1664, or earlier.
#[repr(C, align(64))]
struct Area {
    legacy: MaybeUninit<[u8; 512]>,
    header: [u8; 64],
    extended: MaybeUninit<[u8; 2048]>,
}

/// Proves that this thread's vector registers will be put back, over whatever key material they hold by then.
pub struct Vectors(PhantomData<*const ()>);

#[cfg(test)]
impl Vectors {
    /// A false proof, for the control of the test.
    pub(crate) fn unsaved() -> Self {
        Self(PhantomData)
    }
}

/// Runs `work`, and then puts the vector registers back. `work` must not run the program, or read or set its state.
pub fn with_vectors<T>(work: impl FnOnce(&Vectors) -> T) -> T {
    // XRSTOR wants zeros in the parts of the header that XSAVE does not write.
    let mut area = Area { legacy: MaybeUninit::uninit(), header: [0; 64], extended: MaybeUninit::uninit() };
    // SAFETY: the area is aligned and large enough, and every processor that Cloister runs on has XSAVE.
    unsafe { asm!("xsave64 [{}]", in(reg) &raw mut area, in("eax") COMPONENTS, in("edx") 0, options(nostack)) };
    let result = work(&Vectors(PhantomData));
    // SAFETY: the area is as XSAVE left it. The compiler is told that the vector registers change.
    unsafe {
        asm!("xrstor64 [{}]", in(reg) &raw const area, in("eax") COMPONENTS, in("edx") 0, clobber_abi("sysv64"), options(nostack))
    };
    result
}
