//! An enclave in the calling process, and what its runtime asks of a host. With a key, that process is safe from it.

use std::arch::x86_64::__cpuid_count;
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use cloister_abi::Errno;
use cloister_enclave_abi::{Entry, Exit, Refusal, area};
use cloister_platform::sync::{Sleep, set_sleep};
use cloister_sgx_abi::{PAGE_SIZE, PageType, vector};
use cloister_sgx_driver::keys::{self, Bare, Breach, Key};
use cloister_sgx_driver::{self as driver, Blueprint, DEVICE_PATH, Enclave, Function, Hardware, Seat};
use cloister_sgx_model::{InPlace, Settings};
use rustix::thread::futex;
use zerocopy::IntoBytes;

use crate::error::{cannot, printable};
use crate::memory::Mapping;
use crate::{Error, Options, Platform, Rule};

/// A thread that waits for one of the enclave's locks looks this often whether the holder has crashed.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// An enclave with a key shares the application's 65,530 mappings.
const MOST_CUTS: usize = 2048;
/// Below this, a fault is a null pointer's.
const LOWEST_ADDRESS: usize = 0x1_0000;

pub struct Machine {
    enclave: Enclave,
    /// The enclave's range, which outlasts the device.
    range: Mapping,
    /// The runtime's own untrusted memory: an area for each thread, and the words that its threads sleep on.
    areas: Mapping,
    bells: OnceLock<Mapping>,
    /// Each thread's control structure, once the enclave has named it.
    threads: Vec<OnceLock<usize>>,
    fate: Mutex<Option<Error>>,
    key: Option<Arc<Key>>,
    time_limit: Option<Duration>,
}

impl Machine {
    /// Builds the enclave, and runs none of its code.
    pub fn build(blueprint: Blueprint, options: &Options, key: Option<Arc<Key>>) -> Result<Self, Error> {
        set_sleep(&Futex);
        let range = Mapping::reserve(blueprint.size, key.clone()).map_err(cannot("reserve its addresses"))?;
        let blueprint = blueprint.moved(range.range().start);
        // SAFETY: the range is reserved for as long as the enclave lasts, and keeps the key.
        let enclave = unsafe {
            match options.platform {
                Platform::Sgx => build_on(open_hardware()?, &blueprint, key.clone()),
                Platform::SgxModel => build_on(
                    InPlace::open(&Settings::default()).map_err(cannot("start the SGX model"))?,
                    &blueprint,
                    key.clone(),
                ),
            }
        }?;
        let areas = Mapping::private(options.threads * area::SIZE, key.clone());
        let areas = areas.map_err(cannot("map memory for its threads"))?;
        let threads = [blueprint.tcs.into()].into_iter().chain(std::iter::repeat_with(OnceLock::new));
        let (threads, time_limit) = (threads.take(options.threads).collect(), options.time_limit);
        Ok(Self { enclave, range, areas, bells: OnceLock::new(), threads, fate: Mutex::new(None), key, time_limit })
    }

    /// Runs each thread until it has put its first message in its part of `buffers`.
    pub fn start(&self, buffers: Range<usize>) -> Result<(), Error> {
        let (count, area) = (self.threads.len(), |thread| self.areas.range().start + thread * area::SIZE);
        self.run(0, Entry::Start { area: area(0), arguments: [buffers.start, buffers.len() / count, count] })?;
        (1..count).try_for_each(|thread| self.run(thread, Entry::Thread { area: area(thread) }))
    }

    /// Lets a thread read its parameter buffer, and runs it until it has put another message there.
    pub fn resume(&self, thread: usize) -> Result<(), Error> {
        self.run(thread, Entry::Return { result: 0 })
    }

    /// Refuses every later entry. Gives the first reason that there was.
    pub fn stop(&self, reason: Error) -> Error {
        let mut fate = self.fate.lock().unwrap_or_else(PoisonError::into_inner);
        self.enclave.close();
        fate.get_or_insert(reason).clone()
    }

    fn run(&self, thread: usize, mut entry: Entry) -> Result<(), Error> {
        let mut seat = Seat::new(*self.threads[thread].get().ok_or_else(|| self.stop(Error::Broke(Rule::Interface)))?);
        self.time_limit.inspect(|&limit| seat.allow(limit));
        loop {
            let result = match self.enter(&seat, entry).map_err(|error| self.stop(error))? {
                Exit::HostCall { .. } => return Ok(()),
                exit => self.serve(thread, exit).map_err(|error| self.stop(error))?,
            };
            entry = Entry::Return { result: result.unwrap_or_else(Errno::to_register) };
        }
    }

    fn enter(&self, seat: &Seat, entry: Entry) -> Result<Exit, Error> {
        let on_event = |exception| {
            // SAFETY: the seat is this thread's, which is outside the enclave.
            if exception == Some(vector::PAGE) && self.is_foreign(unsafe { seat.faulting_page() }) {
                self.stop(Error::Broke(Rule::Memory));
            }
            exception
        };
        // SAFETY: the seat is this thread's. The enclave has a key, or this process holds nothing, or the application chose to
        // trust it.
        unsafe { self.enclave.call(seat, entry, on_event) }.map_err(|error| match error {
            driver::Error::UnknownExit(_) => Error::Broke(Rule::Interface),
            driver::Error::Broke(Breach::Target | Breach::Stack) => Error::Broke(Rule::Exit),
            driver::Error::Broke(Breach::Time) => Error::Broke(Rule::Time),
            driver::Error::Broke(Breach::Xfrm | Breach::Wrpkru(_) | Breach::WritableCode | Breach::Inspector) => {
                Error::Broke(Rule::Pkru)
            }
            driver::Error::Nested { address, .. } if self.is_foreign(address) => Error::Broke(Rule::Memory),
            driver::Error::Nested { vector, .. } => {
                Error::Failed(format!("it raised exception {vector} in its handler"))
            }
            error => Error::Failed(error.to_string()),
        })
    }

    /// Whether a page fault here was at memory that is not the enclave's.
    fn is_foreign(&self, address: u64) -> bool {
        usize::try_from(address)
            .is_ok_and(|address| address >= LOWEST_ADDRESS && !self.range.range().contains(&address))
    }

    /// The answer to an exit, unless that ends the enclave.
    fn serve(&self, thread: usize, exit: Exit) -> Result<Result<usize, Errno>, Error> {
        let (area, span) = (thread * area::SIZE, |address: usize, length| address..address.saturating_add(length));
        // Linux reads a bell with this thread's rights.
        let _open = self.areas.open();
        let outcome = match exit {
            Exit::Allocate { length } if self.bells.get().is_none() && length <= area::SIZE => {
                let bells =
                    Mapping::private(length.next_multiple_of(PAGE_SIZE), self.key.clone()).map_err(|_| Errno::ENOMEM);
                return Ok(bells.map(|bells| self.bells.get_or_init(|| bells).range().start));
            }
            Exit::StartThread { thread, tcs } => {
                self.threads.get(thread).and_then(|it| it.set(tcs).ok()).ok_or(Errno::EAGAIN)
            }
            Exit::Wait { address, expected, nanoseconds } => self.bell(address).map(|bell| {
                let timeout = Duration::from_nanos(nanoseconds as u64).min(LONGEST_WAIT).try_into().ok();
                let _ =
                    futex::wait(bell, futex::Flags::PRIVATE, expected.try_into().unwrap_or_default(), timeout.as_ref());
            }),
            Exit::Wake { address, .. } => self.bell(address).map(|bell| Futex.wake(bell)),
            Exit::Cpuid { count } if count <= area::BUFFER.len() / size_of::<[u32; 4]>() => {
                (0..count).for_each(|index| self.cpuid(area + area::BUFFER.start + index * size_of::<[u32; 4]>()));
                Ok(())
            }
            Exit::RestrictPages { address, length, permissions } => {
                self.enclave.restrict(span(address, length), permissions as u64)
            }
            Exit::RetypePages { address, length, page_type } => {
                let page_type = page_type.try_into().ok().and_then(PageType::from_raw).ok_or(Errno::EINVAL);
                page_type.and_then(|page_type| self.enclave.retype(span(address, length), page_type))
            }
            Exit::RemovePages { address, length } => self.enclave.remove(span(address, length)),
            Exit::Fail { length } => {
                let mut text = vec![0; length.min(area::MESSAGE.len())];
                self.areas.read(area + area::MESSAGE.start, &mut text);
                return Err(Error::Failed(printable(&text)));
            }
            Exit::Refuse { refusal } => {
                return Err(Error::Failed(Refusal::from_raw(refusal).unwrap_or(Refusal::Unknown).to_string()));
            }
            _ => return Err(Error::Broke(Rule::Interface)),
        };
        Ok(outcome.map(|()| 0))
    }

    fn bell(&self, address: usize) -> Result<&AtomicU32, Errno> {
        let is_bell =
            self.bells.get().is_some_and(|bells| bells.range().contains(&address)) && address.is_multiple_of(4);
        // SAFETY: the word is aligned and in a mapping that lasts as long as we do.
        is_bell.then(|| unsafe { AtomicU32::from_ptr(address as *mut u32) }).ok_or(Errno::EINVAL)
    }

    fn cpuid(&self, offset: usize) {
        let mut question = [0_u32; 2];
        self.areas.read(offset, question.as_mut_bytes());
        let answer = __cpuid_count(question[0], question[1]);
        self.areas.write(offset, [answer.eax, answer.ebx, answer.ecx, answer.edx].as_bytes());
    }
}

/// # Safety
/// As for [`keys::confine`].
unsafe fn build_on(
    device: impl Bare + 'static,
    blueprint: &Blueprint,
    key: Option<Arc<Key>>,
) -> Result<Enclave, Error> {
    // SAFETY: the caller's promise.
    let enclave = unsafe {
        match key {
            Some(key) => keys::confine(device, key, blueprint, MOST_CUTS),
            None => Enclave::build(Box::new(device), blueprint),
        }
    };
    enclave.map_err(|error| Error::Load(error.to_string()))
}

fn open_hardware() -> Result<Hardware, Error> {
    let file = File::options().read(true).write(true).open(DEVICE_PATH);
    let file =
        file.map_err(|error| Error::Load(format!("cannot open {DEVICE_PATH}: {error}; see `cloister doctor`")))?;
    // SAFETY: the first call only reads, and gives zero or the vDSO's address.
    let enter = unsafe {
        let vdso = usize::try_from(libc::getauxval(libc::AT_SYSINFO_EHDR)).ok().filter(|&address| address != 0);
        vdso.and_then(|vdso| Function::enter_enclave(vdso))
    };
    let enter =
        enter.ok_or_else(|| Error::Load("Linux's vDSO has no way into an enclave; see `cloister doctor`".into()))?;
    Ok(Hardware { file: file.into(), enter })
}

/// How the driver's and the model's locks sleep. It uses no thread-local storage, since the model's handler has none.
struct Futex;

impl Sleep for Futex {
    fn wait(&self, word: &AtomicU32, expected: u32) {
        let _ = futex::wait(word, futex::Flags::PRIVATE, expected, None);
    }

    fn wake(&self, word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
    }
}
