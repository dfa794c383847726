//! How a run fits into what supervises it: its log, its stop and its debug socket.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cloister_manifest::StopSignal;
use rustix::fs::Mode;
use rustix::process::umask;

use crate::Error;
use crate::helper::Helper;

/// A longer line of the kernel's is logged in pieces.
const MAX_LINE: u64 = 64 << 10;

/// What the user asks for.
#[derive(Clone, Debug, Default)]
pub struct Operation {
    /// Whether each of Cloister's own lines is a JSON object.
    pub json_log: bool,
    /// What the program gets in place of SIGTERM.
    pub stop_signal: Option<StopSignal>,
    /// How long it may then take.
    pub stop_timeout: Option<Duration>,
    /// Where to take orders from `cloister exec`.
    pub debug_socket: Option<PathBuf>,
}

/// One line of a JSON log, with its line end.
pub fn json_line(source: &str, message: &str) -> String {
    let time = jiff::Timestamp::now().to_string();
    format!("{}\n", serde_json::json!({ "time": time, "source": source, "message": message }))
}

/// A pipe for the kernel's words, and the helper that copies them to `log` as JSON.
pub(crate) fn scribe(log: OwnedFd) -> io::Result<(OwnedFd, Helper)> {
    let (reader, writer) = io::pipe()?;
    let work = |input| {
        let (mut input, mut log, mut line) = (BufReader::new(File::from(input)), File::from(log), Vec::new());
        while let Ok(1..) = (&mut input).take(MAX_LINE).read_until(b'\n', &mut line) {
            let text = String::from_utf8_lossy(line.trim_ascii_end());
            let _ = log.write_all(json_line("kernel", text.strip_prefix("cloister: ").unwrap_or(&text)).as_bytes());
            line.clear();
        }
    };
    Ok((writer.into(), Helper { input: reader.into(), work: Box::new(work) }))
}

/// The name of a debug socket, which is removed when this is dropped.
pub(crate) struct DebugSocket<'a>(&'a Path);

impl<'a> DebugSocket<'a> {
    /// Listens at `path`, for this user alone. It replaces only a socket that a killed run has left.
    pub fn bind(path: &'a Path) -> Result<(Self, OwnedFd), Error> {
        let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
        if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(path);
        }
        let mask = umask(Mode::from(0o177));
        let listener = UnixListener::bind(path).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        umask(mask);
        listener
            .map(|listener| (Self(path), listener.into()))
            .map_err(|source| Error::DebugSocket { path: path.into(), source })
    }
}

impl Drop for DebugSocket<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0);
    }
}
