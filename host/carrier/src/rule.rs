//! What a confined enclave must keep to. The rules have the same names as an embedded enclave's.

use core::fmt;

use cloister_cell::fail;

#[derive(Clone, Copy)]
pub enum Rule {
    Memory,
    Exit,
    SystemCall,
    Interface,
    Pkru,
}

impl Rule {
    /// Ends the application. `deed` completes the sentence "it ...".
    pub fn broken(self, deed: impl fmt::Display) -> ! {
        let (name, text) = match self {
            Self::Memory => ("memory", "touch only its own memory and its parameter buffers"),
            Self::Exit => ("exit", "exit only to the address, and with the stack, that it was entered from"),
            Self::SystemCall => ("system-call", "reach the system only through host calls"),
            Self::Interface => ("interface", "make only the exits and host calls that the interface has"),
            Self::Pkru => ("pkru", "run no page that holds WRPKRU; if it must, use --confine process"),
        };
        fail(format_args!(
            "an enclave was stopped for breaking the rule `{name}`: it {deed}, and may {text}; the program is hostile, \
             or has a stray pointer"
        ))
    }
}
