//! Names and attributes in host folders.

use cloister_abi::Metadata;

use crate::{Handle, Reply};

/// A host file: one name in an open folder or, if the name is empty, the open file itself.
///
/// The kernel resolves paths, so a name holds no `/` and is never `..`, and the host follows no link.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The folder, or the file.
    pub handle: Handle,
    /// The name in the folder.
    pub name: &'a [u8],
}

host_calls! {
    /// Calls on the host's file systems.
    pub trait Files {
        /// Reads a file's attributes. Their form is checked; their values are whatever the host says.
        #[risk(Unsafe)]
        fn stat(&self, place: Place<'_>) -> Reply<Metadata>;
    }
}
