//! The cell's side. It gives up all that it inherited, builds the enclave and starts its threads, and puts the filter on
//! them all before any of the enclave's code runs.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::sync::Barrier;
use std::thread;

use rustix::process::{Resource, Rlimit, Signal, getppid, set_parent_process_death_signal, setrlimit};
use zerocopy::{FromZeros, IntoBytes};

use super::filter;
use super::shared::{Shared, Side, Spinner, Terms, VERSION};
use crate::error::cannot;
use crate::machine::Machine;
use crate::{Error, Options, Platform, blueprint};

/// The status of a cell that cannot even report.
pub const UNUSABLE: u8 = 125;

/// The whole of the program `cloister-capsule`, whose standard input is the shared file.
pub fn main() -> ExitCode {
    match inherit() {
        Ok((terms, shared, image)) => {
            let Err(error) = hold(&terms, &shared, image);
            end(&shared, &error)
        }
        Err(error) => {
            eprintln!("cloister-capsule: only version {VERSION} of Cloister's host library can start this: {error}");
            UNUSABLE.into()
        }
    }
}

fn inherit() -> io::Result<(Terms, Shared, Vec<u8>)> {
    // SAFETY: nothing in this program owns a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut terms = Terms::new_zeroed();
    file.read_exact_at(terms.as_mut_bytes(), 0)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let parent = getppid().map(|parent| parent.as_raw_pid().unsigned_abs() as usize);
    if terms.version != VERSION || parent != Some(terms.host) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut image = vec![0; terms.image_size + terms.signature_size];
    file.read_exact_at(&mut image, terms.mapped_size() as u64)?;
    let shared = Shared::map(file.as_fd(), &terms)?;
    // Standard output is /dev/null.
    rustix::stdio::dup2_stdin(io::stdout())?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Ok((terms, shared, image))
}

fn hold(terms: &Terms, shared: &Shared, mut image: Vec<u8>) -> Result<std::convert::Infallible, Error> {
    let platform = if terms.is_model == 1 { Platform::SgxModel } else { Platform::Sgx };
    let signature = Some(image.split_off(terms.image_size)).filter(|bytes| !bytes.is_empty());
    let options =
        Options { threads: terms.threads, enclave_size: terms.enclave_size, signature, ..Options::new(platform) };
    let machine = &Machine::build(blueprint::draw(&image, &options)?, &options, None)?;
    drop(image);
    // A thread makes calls as it starts that the filter does not allow.
    let (arrived, started) = (&Barrier::new(terms.threads), &Barrier::new(terms.threads));
    thread::scope(|scope| {
        let begin = || {
            for thread in 1..terms.threads {
                let life = move || {
                    arrived.wait();
                    started.wait();
                    serve(machine, shared, thread)
                };
                thread::Builder::new().spawn_scoped(scope, life).map_err(cannot("start its threads"))?;
            }
            arrived.wait();
            filter::install(platform).map_err(cannot("filter its system calls"))?;
            machine.start(shared.buffers())
        };
        if let Err(error) = begin() {
            end(shared, &error);
        }
        started.wait();
        serve(machine, shared, 0)
    })
}

fn serve(machine: &Machine, shared: &Shared, thread: usize) -> ! {
    let (turn, spinner) = (shared.turn(thread), Spinner::default());
    loop {
        turn.pass(Side::Host);
        if !spinner.spin(&turn, Side::Cell) {
            while !turn.sleep(Side::Cell, None) {}
        }
        if let Err(error) = machine.resume(thread) {
            end(shared, &error);
        }
    }
}

fn end(shared: &Shared, error: &Error) -> ! {
    shared.set_report(error);
    // SAFETY: it only ends the process, and runs nothing that the filter could object to.
    unsafe { libc::_exit(1) }
}
