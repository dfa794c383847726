//! What `--statistics` counts.

macro_rules! counters {
    ($($(#[doc = $doc:literal])* $name:ident = $key:literal,)*) => {
        /// A total for all of an application's enclaves. The host counts what it sees, and a debug enclave the rest.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($(#[doc = $doc])* $name,)*
        }

        impl Counter {
            /// Every counter, in the order of their words.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Its name in JSON.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$name => $key,)*
                }
            }
        }
    };
}

counters! {
    /// Enclaves that were built.
    Enclaves = "enclaves",
    /// Exits that an enclave chose to make.
    Exits = "exits",
    /// Exceptions and interrupts that an enclave was told of. Each is an asynchronous exit and then a chosen one.
    Events = "events",
    /// Host calls that took an exit.
    CallsByExit = "host_calls_by_exit",
    /// Host calls that a worker took from the queue.
    CallsByQueue = "host_calls_by_queue",
    /// Forks that took a snapshot.
    Forks = "forks",
    /// The bytes that those copied out of their parents.
    ForkBytes = "fork_bytes",
}
