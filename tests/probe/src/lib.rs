//! What the probe can be asked to do. Its first argument is one of these, and it tells each finding by a host call.

#![no_std]

/// Tells its flags and its floating-point modes, and then does so again.
pub const MODES: usize = 0;
/// Fills its registers with [`SECRET`], tells 0, and then tells whether the registers that a call keeps still hold it.
pub const KEEP: usize = 1;
/// Fills its registers with [`SECRET`], and leaves without the runtime.
pub const LEAK: usize = 2;
/// Runs an invalid instruction, and tells how many its handler has seen.
pub const FAULT: usize = 3;
/// Writes to its own code, or runs its own data if the second argument is 1.
pub const TRESPASS: usize = 4;
/// Allocates untrusted memory, writes [`SECRET`] there and tells its address.
pub const ALLOCATE: usize = 5;
/// Fills and frees small blocks and a large one, twice, and tells the large one's address each time.
pub const HEAP: usize = 6;
/// Uses as many KiB of stack as the second argument says, and tells that number.
pub const STACK: usize = 7;
/// Starts as many threads as the second argument says, which all wait for one lock. Tells how many got it. Does so twice.
pub const THREADS: usize = 8;
/// Tells what `cpuid` gives for the size of an XSAVE area.
pub const CPUID: usize = 9;

/// What the host must never see.
pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
