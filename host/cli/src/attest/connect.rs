//! `cloister attest connect`.

use std::error::Error;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cloister_attestation::tls::Unjudged;
use rustix::event::{PollFd, PollFlags, poll};
use rustls::ClientConnection;

use super::judge::{Check, Judge};

/// How long the server may be silent during the handshake.
const PATIENCE: Duration = Duration::from_secs(60);
/// PostgreSQL's SSLRequest: its length and its code.
const ASK_POSTGRES: [u32; 2] = [8, 80_877_103];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Postgres,
}

#[derive(clap::Args)]
pub struct Options {
    /// The server
    #[arg(value_name = "HOST:PORT")]
    server: String,
    #[command(flatten)]
    check: Check,
    /// Ask for TLS in this protocol first
    #[arg(long, value_name = "PROTOCOL")]
    starttls: Option<Protocol>,
    /// If the certificate is accepted, write it here, for another client to trust alone
    #[arg(long, value_name = "FILE")]
    save_certificate: Option<PathBuf>,
    /// If it is accepted, send standard input, and print what comes back until the server closes
    #[arg(long, conflicts_with = "json")]
    talk: bool,
}

pub fn run(options: &Options) -> Result<u8, Box<dyn Error>> {
    let (judge, server) = (Judge::new(&options.check)?, &options.server);
    let (mut socket, unjudged) = shake_hands(server, options.starttls)
        .map_err(|error| format!("cannot connect to {server}: {error}; check the address"))?;
    let admitted = unjudged.admit(|certificate| match judge.certificate(certificate) {
        Ok(verdict) if verdict.objection.is_none() => {
            Ok((verdict, cloister_certificate::pem("CERTIFICATE", certificate)))
        }
        other => Err(other.map(Box::new)),
    });
    let (mut connection, (verdict, certificate)) = match admitted {
        Ok(admitted) => admitted,
        Err(verdict) => return judge.announce(server, &*verdict?),
    };
    if let Some(path) = &options.save_certificate {
        save(path, &certificate)
            .map_err(|error| format!("cannot write {}: {error}; check --save-certificate", path.display()))?;
    }
    if options.talk {
        talk(&mut connection, &mut socket).map_err(|error| format!("the connection to {server} failed: {error}"))?;
        return Ok(0);
    }
    connection.send_close_notify();
    let _ = connection.write_tls(&mut socket);
    judge.announce(server, &verdict)
}

fn shake_hands(server: &str, first: Option<Protocol>) -> io::Result<(TcpStream, Unjudged)> {
    let mut socket = TcpStream::connect(server)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    if let Some(Protocol::Postgres) = first {
        let mut answer = [0];
        socket
            .write_all(ASK_POSTGRES.map(u32::to_be_bytes).as_flattened())
            .and_then(|()| socket.read_exact(&mut answer))?;
        (answer == *b"S").then_some(()).ok_or(io::Error::other("it offers no TLS"))?;
    }
    let host = server.rsplit_once(':').map_or(server, |(host, _)| host).trim_matches(['[', ']']);
    Unjudged::connect(host, &mut socket).map(|unjudged| (socket, unjudged))
}

/// Copies both ways. The end of the input is not passed on, since many servers would then drop their answer.
fn talk(connection: &mut ClientConnection, socket: &mut TcpStream) -> io::Result<()> {
    let unless_early = |result: io::Result<usize>| match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    };
    let (input, mut output, mut buffer, mut has_input) = (io::stdin(), io::stdout(), [0; 16 << 10], true);
    socket.set_nonblocking(true)?;
    loop {
        unless_early(connection.write_tls(socket))?;
        unless_early(connection.read_tls(socket))?;
        connection.process_new_packets().map_err(io::Error::other)?;
        loop {
            match unless_early(connection.reader().read(&mut buffer)) {
                Ok(None) => break,
                Ok(Some(0)) => return Ok(()),
                Ok(Some(count)) => output.write_all(&buffer[..count]).and_then(|()| output.flush())?,
                // Many servers close without saying so.
                Err(error) => return if error.kind() == ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) },
            }
        }
        let is_sending = connection.wants_write();
        let mut sources =
            vec![PollFd::new(&*socket, if is_sending { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN })];
        sources.extend((has_input && !is_sending).then(|| PollFd::new(&input, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
        if sources.get(1).is_some_and(|input| !input.revents().is_empty()) {
            let count = rustix::io::read(&input, &mut buffer)?;
            has_input = count > 0;
            connection.writer().write_all(&buffer[..count])?;
        }
    }
}

/// It replaces only an empty file or other certificates, and so never a key.
fn save(path: &Path, certificate: &str) -> io::Result<()> {
    if path.metadata().is_ok_and(|old| old.is_file() && old.len() > 0) {
        let old = cloister_attestation::read_file(path).map_err(io::Error::other)?;
        let old = String::from_utf8_lossy(&old);
        if !old.contains("BEGIN CERTIFICATE") || old.contains("PRIVATE KEY") {
            return Err(io::Error::other("it exists, and is not just a certificate"));
        }
    }
    fs::write(path, certificate)
}
