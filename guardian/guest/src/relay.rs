//! Carries the job's streams and status between us and `init.c`, and listens to the console.
//!
//! Each message is two 32-bit words and some bytes: a stream's number and their count, or `STATUS` and the status.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::thread;

use cloister_guardian_format::board::REPORT_PREFIX;
use zerocopy::IntoBytes;

use crate::Error;

const INPUT: u32 = 0;
const OUTPUT: u32 = 1;
const STATUS: u32 = 3;
/// The status of a program whose output nobody reads any more.
const BROKEN_PIPE: u8 = 128 + 13;
/// How many of the console's last lines are kept, and how much of each.
const LAST_LINES: usize = 40;
const MAX_LINE: u64 = 1024;

pub fn run(qemu: &mut Command, verbose: bool, report: &(dyn Fn(&str) + Sync)) -> Result<u8, Error> {
    let failed = |cause| cloister_toolchain::Error::Start { program: crate::machine::QEMU.into(), cause };
    let mut child = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(failed)?;
    let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut input, output), console) = streams.ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;
    // It may wait for a terminal for ever. Closing the pipe would hang up the guest's port, so it never does.
    thread::spawn(move || {
        let _ = feed(&mut input);
        loop {
            thread::park();
        }
    });
    thread::scope(|scope| {
        let listener = scope.spawn(|| listen(console, verbose, report));
        let status = drain(output);
        let _ = child.kill().and_then(|()| child.wait());
        let last_words = listener.join().unwrap_or_default();
        status?.ok_or(Error::Ended(last_words))
    })
}

/// An empty message is the end of the input.
fn feed(guest: &mut impl Write) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        let count = io::stdin().read(&mut buffer).unwrap_or(0);
        guest.write_all(&[[INPUT, u32::try_from(count).unwrap_or(0)].as_bytes(), &buffer[..count]].concat())?;
        if count == 0 {
            return Ok(());
        }
    }
}

/// Gives no status if the guest ends first.
fn drain(mut guest: impl Read) -> Result<Option<u8>, Error> {
    let mut header = [0_u32; 2];
    while guest.read_exact(header.as_mut_bytes()).is_ok() {
        let mut stream: Box<dyn Write> = match header {
            [STATUS, status] => return Ok(Some(status.to_le_bytes()[0])),
            [OUTPUT, _] => Box::new(io::stdout()),
            _ => Box::new(io::stderr()),
        };
        match io::copy(&mut (&mut guest).take(header[1].into()), &mut stream).and_then(|_| stream.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Some(BROKEN_PIPE)),
            result => result.map_err(Error::Output)?,
        }
    }
    Ok(None)
}

/// Passes on the Guardian's reports, and gives the last lines. QEMU's own complaints are among them.
fn listen(console: impl Read, verbose: bool, report: &dyn Fn(&str)) -> String {
    let (mut console, mut last) = (BufReader::new(console), VecDeque::new());
    let mut line = Vec::new();
    while (&mut console).take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        let text = String::from_utf8_lossy(&line).trim_end().to_owned();
        match text.split_once(REPORT_PREFIX) {
            Some((_, message)) => report(&format!("the Guardian {message}")),
            None if verbose => report(&format!("console: {text}")),
            None => (),
        }
        last.push_back(text);
        last.drain(..last.len().saturating_sub(LAST_LINES));
        line.clear();
    }
    Vec::from(last).join("\n")
}
