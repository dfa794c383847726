//! `cloister exec` and `cloister gdb`. The kernel that answers them is not trusted.

pub mod exec;
pub mod gdb;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::SystemTime;

use cloister_boot::debug::{Job, News, Order};
use cloister_boot::frame;

#[derive(Clone, clap::Args)]
pub struct Socket {
    /// The run's --debug-socket
    #[arg(long, env = "CLOISTER_DEBUG_SOCKET", value_name = "PATH")]
    debug_socket: PathBuf,
}

/// A process that we have started.
struct Started {
    id: u32,
    streams: [UnixStream; 3],
    news: UnixStream,
}

impl Socket {
    fn order(&self, order: &Order) -> io::Result<UnixStream> {
        let mut connection = UnixStream::connect(&self.debug_socket).map_err(|error| {
            io::Error::other(format!(
                "cannot reach {}: {error}; start the run with --debug-socket",
                self.debug_socket.display()
            ))
        })?;
        connection.write_all(&frame::encode(order).ok_or(io::Error::other("the command is too long"))?)?;
        Ok(connection)
    }

    fn start(&self, job: Job) -> io::Result<Started> {
        // Clients in different containers can have the same process id.
        let session = u64::from(std::process::id()) << 32
            | u64::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos());
        let stream = || self.order(&Order::Stream(session));
        let (streams, news) = ([stream()?, stream()?, stream()?], self.order(&Order::Start(session, job))?);
        match next(&news) {
            Ok(News::Started(id)) => Ok(Started { id, streams, news }),
            _ => Err(io::Error::other("no process could start; check that the application runs, and its --threads")),
        }
    }
}

impl Started {
    /// Waits for its status, and passes on to `complain` why it could not run.
    fn wait(&self, mut complain: impl FnMut(String)) -> io::Result<u8> {
        loop {
            match next(&self.news)? {
                News::Ended(status) => return Ok(status),
                News::Failed(reason) => complain(reason),
                News::Started(_) | News::Thread(_) => {}
            }
        }
    }
}

fn next(mut connection: &UnixStream) -> io::Result<News> {
    frame::read(|buffer| connection.read_exact(buffer).ok()).ok_or(io::Error::other("the application has ended"))
}
