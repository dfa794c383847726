//! Where the service is, by the variables that the program started with.

use core::convert::Infallible;
use core::ffi::CStr;
use core::net::SocketAddr;

use crate::lock::lazily;

/// The size of `sun_path`.
const LONGEST_SOCKET: usize = 108;

/// A copy of what the variables say, since a program may clear or overwrite them.
pub enum Settings {
    /// For a program on the host.
    Host { socket: [u8; LONGEST_SOCKET], length: usize, user: Option<u32> },
    /// For an application under `cloister run`.
    Attested { address: SocketAddr, enclave: [u8; 32] },
    /// What is wrong with them.
    Unusable(&'static str),
}

impl Settings {
    pub fn get() -> &'static Self {
        static SETTINGS: spin::Once<Settings> = spin::Once::new();
        let Ok(settings) = lazily(&SETTINGS, || Ok::<_, Infallible>(Self::read().unwrap_or_else(Self::Unusable)));
        settings
    }

    fn read() -> Result<Self, &'static str> {
        if let Some(address) = variable(c"CLOISTER_SEM_ADDRESS") {
            let address = str::from_utf8(address).ok().and_then(|text| text.parse().ok());
            let address =
                address.ok_or("CLOISTER_SEM_ADDRESS must be an address and a port, such as 127.0.0.1:7070")?;
            let mut enclave = [0; _];
            hex::decode_to_slice(variable(c"CLOISTER_SEM_ENCLAVE").unwrap_or_default(), &mut enclave)
                .or(Err("CLOISTER_SEM_ENCLAVE must be the measurement that `cloister sem measure` prints"))?;
            return Ok(Self::Attested { address, enclave });
        }
        let path = variable(c"CLOISTER_SEM_SOCKET").ok_or(
            "CLOISTER_SEM_SOCKET does not name the semaphore service; start the program with `cloister sem run`",
        )?;
        let mut socket = [0; _];
        socket
            .get_mut(..path.len())
            .ok_or("CLOISTER_SEM_SOCKET is too long for a socket's path")?
            .copy_from_slice(path);
        let number = |text| str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        let user =
            variable(c"CLOISTER_SEM_USER").map(|text| number(text).ok_or("CLOISTER_SEM_USER must be a user's id"));
        Ok(Self::Host { socket, length: path.len(), user: user.transpose()? })
    }
}

/// Whether this is an application under `cloister run`. Its own kernel and memory keep all but the named semaphores.
pub fn is_attested() -> bool {
    matches!(Settings::get(), Settings::Attested { .. })
}

fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` gives null or a string. This runs as the library is loaded, before the program can change either.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|start| CStr::from_ptr(start).to_bytes()) }
}
