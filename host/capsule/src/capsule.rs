//! Calls, whatever confines the enclave.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;

use cloister_capsule_abi::{Interface, Message, Refusal, Subject, VERSION};
use cloister_sgx_driver::keys::{Key, check_blueprint};

use crate::local::Local;
use crate::memory::Buffer;
use crate::process::Process;
use crate::{Confinement, Error, Options, Platform, Rule, blueprint};

/// How deeply ECALLs nest on one thread. The enclave chooses when to make an OCALL, and must not exhaust the host's stack.
const MAX_NESTING: usize = 32;

/// A way of confining an enclave that has started. Each of its threads has left a message in its buffer.
pub trait Holder: Send + Sync {
    fn buffer(&self, thread: usize) -> Buffer<'_>;

    /// Has a thread read its buffer, and returns when it has left another message there. Only its borrower calls this.
    /// After an error the enclave is stopped.
    fn resume(&self, thread: usize) -> Result<(), Error>;

    /// Stops the enclave for good, and gives the first reason that there was.
    fn stop(&self, reason: Error) -> Error;
}

/// A loaded enclave. Any thread may call it, and dropping it ends it.
pub struct Capsule {
    holder: Box<dyn Holder>,
    confinement: Confinement,
    interface: &'static Interface,
    pool: Mutex<Pool>,
    freed: Condvar,
}

/// Who has each of the enclave's threads.
struct Pool {
    /// The host's thread, and how many of its calls are in progress.
    borrowers: Vec<Option<(ThreadId, usize)>>,
    waiting: usize,
}

/// One call's hold on a thread of the enclave.
struct Loan<'a> {
    capsule: &'a Capsule,
    thread: usize,
    /// Whether the enclave has answered. If an OCALL panics, it never will.
    is_settled: bool,
}

/// Starts the enclave in the way that the options ask for, and says which that was.
fn hold(image: &[u8], options: &Options) -> Result<(Box<dyn Holder>, Confinement), Error> {
    let unfit = |fault| Error::Load(format!("{fault}; confine it in a process instead"));
    let keyed = || {
        let key = Key::allocate().map_err(|lack| unfit(lack.to_string()))?;
        let blueprint = blueprint::draw(image, options)?;
        check_blueprint(&blueprint).map_err(|breach| unfit(format!("it breaks the rule `pkru`, since it {breach}")))?;
        Ok::<_, Error>((blueprint, Some(Arc::new(key))))
    };
    let local = match options.confinement {
        Confinement::Best if options.platform == Platform::SgxModel => None,
        Confinement::Best | Confinement::KeysOrProcess => keyed().ok(),
        Confinement::Keys => Some(keyed()?),
        Confinement::Process => None,
        Confinement::Unconfined => Some((blueprint::draw(image, options)?, None)),
    };
    let Some((blueprint, key)) = local else {
        return Ok((Box::new(Process::start(image, options)?), Confinement::Process));
    };
    let confinement = if key.is_some() { Confinement::Keys } else { Confinement::Unconfined };
    Ok((Box::new(Local::start(blueprint, options, key)?), confinement))
}

impl Capsule {
    /// Loads and starts the enclave in an image, which must have been built with the same interface.
    pub fn load(image: &[u8], interface: &'static Interface, options: &Options) -> Result<Self, Error> {
        if interface.version() != VERSION {
            return Err(Error::Load("the host's marshalling is from another version of `cloister edl`".into()));
        }
        options.check(image)?;
        let (holder, confinement) = hold(image, options)?;
        let fault = match holder.buffer(0).take() {
            Ok(hello) if hello == Message::hello(interface.fingerprint()) => {
                let pool = Mutex::new(Pool { borrowers: vec![None; options.threads], waiting: 0 });
                return Ok(Self { holder, confinement, interface, pool, freed: Condvar::new() });
            }
            Ok(Message { subject: Subject::Hello, number: VERSION, .. }) => {
                "it was built from another EDL file than the host; build both from one".into()
            }
            Ok(Message { subject: Subject::Hello, number, .. }) => {
                format!("it has version {number} of the runtime, and this library has {VERSION}")
            }
            _ => "it was not built with Cloister's runtime for embedded enclaves".into(),
        };
        Err(Error::Load(fault))
    }

    /// What confines it, which is a key, a process or nothing.
    pub fn confinement(&self) -> Confinement {
        self.confinement
    }

    /// Makes an ECALL, for generated code. `serve` carries out an OCALL, on a private copy of its arguments.
    ///
    /// # Safety
    /// As for [`Interface::read_reply`].
    #[doc(hidden)]
    pub unsafe fn call(
        &self,
        interface: &Interface,
        number: usize,
        frame: *mut u8,
        serve: &dyn Fn(usize, *mut u8),
    ) -> Result<(), Error> {
        if !std::ptr::eq(interface, self.interface) {
            return Err(Refusal::NotAllowed.into());
        }
        let room = self.holder.buffer(0).room();
        // SAFETY: the caller's promise.
        let mut message = unsafe { interface.write_request(interface.ecalls(), number, frame, room) }?;
        let mut loan = self.borrow()?;
        let buffer = self.holder.buffer(loan.thread);
        loop {
            buffer.put(&message);
            self.holder.resume(loan.thread)?;
            message = buffer.take().map_err(|refusal| self.reject(refusal))?;
            if message.subject != Subject::Request {
                break;
            }
            // SAFETY: the functions are the interface's.
            let answer = unsafe { interface.serve(interface.ocalls(), message, room, serve) };
            message = answer.map_err(|refusal| self.reject(refusal))?;
        }
        loan.is_settled = true;
        // SAFETY: the caller's promise.
        let outcome = unsafe { interface.read_reply(&interface.ecalls()[number], message, frame, room) };
        Ok(outcome.map_err(|refusal| self.reject(refusal))??)
    }

    /// Stops the enclave over a message that cannot be read.
    fn reject(&self, refusal: Refusal) -> Error {
        self.holder.stop(match refusal {
            Refusal::NoMemory => Error::Failed(format!("in the host, {refusal}")),
            _ => Error::Broke(Rule::Interface),
        })
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A nested call goes to the thread that made the OCALL. Any other waits for one that is free.
    fn borrow(&self) -> Result<Loan<'_>, Error> {
        let (caller, mut pool) = (std::thread::current().id(), self.pool());
        loop {
            let own = pool.borrowers.iter().position(|it| it.is_some_and(|(borrower, _)| borrower == caller));
            if let Some(thread) = own.or_else(|| pool.borrowers.iter().position(Option::is_none)) {
                let (_, depth) = pool.borrowers[thread].get_or_insert((caller, 0));
                if *depth == MAX_NESTING {
                    return Err(Refusal::NotAllowed.into());
                }
                *depth += 1;
                return Ok(Loan { capsule: self, thread, is_settled: false });
            }
            pool.waiting += 1;
            pool = self.freed.wait(pool).unwrap_or_else(PoisonError::into_inner);
            pool.waiting -= 1;
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if !self.is_settled {
            self.capsule.holder.stop(Error::Failed("one of the host's OCALLs panicked".into()));
        }
        let mut pool = self.capsule.pool();
        let borrower = &mut pool.borrowers[self.thread];
        *borrower = borrower.map(|(caller, depth)| (caller, depth - 1)).filter(|&(_, depth)| depth != 0);
        if borrower.is_none() && pool.waiting != 0 {
            self.capsule.freed.notify_one();
        }
    }
}
