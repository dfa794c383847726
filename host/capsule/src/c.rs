//! What `include/cloister.h` declares.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use cloister_capsule_abi::{Interface, Refusal};
use cloister_enclave_abi::MAX_IMAGE;

use crate::{Capsule, Confinement, Error, Options, Platform};

const OPTIONS_VERSION: u32 = 1;
/// What each value of `enum cloister_confinement` means.
const CONFINEMENTS: [Confinement; 5] =
    [Confinement::Best, Confinement::Unconfined, Confinement::Process, Confinement::Keys, Confinement::KeysOrProcess];
const NOT_LOADED: u32 = 16;
const BROKE_RULE: u32 = 17;
const FAILED: u32 = 18;

#[repr(C)]
struct RawOptions {
    version: u32,
    platform: u32,
    confinement: u32,
    threads: u32,
    buffer_size: usize,
    enclave_size: usize,
    time_limit_ms: u64,
    program: *const c_char,
    signature: *const c_char,
}

thread_local! {
    /// The text of this thread's latest error, and the name of its rule.
    static LATEST: RefCell<[CString; 2]> = RefCell::default();
}

fn status(outcome: Result<(), Error>) -> u32 {
    let Err(error) = outcome else { return 0 };
    let (status, rule) = match error {
        Error::Load(_) => (NOT_LOADED, ""),
        Error::Refused(refusal) => (refusal as u32, ""),
        Error::Broke(rule) => (BROKE_RULE, rule.name()),
        Error::Failed(_) => (FAILED, ""),
    };
    // A thread that is ending has nowhere to keep them.
    let _ = LATEST
        .try_with(|latest| latest.replace([&*error.to_string(), rule].map(|it| CString::new(it).unwrap_or_default())));
    status
}

fn latest(index: usize) -> *const c_char {
    LATEST.try_with(|latest| latest.borrow()[index].as_ptr()).unwrap_or(c"".as_ptr())
}

/// # Safety
/// The pointer is null, or a string that lasts.
unsafe fn path_at<'a>(string: *const c_char) -> Option<&'a Path> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(string) }.to_bytes())))
}

/// # Safety
/// The options are as long as their version says.
unsafe fn convert(raw: *const RawOptions) -> Result<Options, Error> {
    // SAFETY: every version starts with its number.
    let version = unsafe { raw.cast::<u32>().read() };
    if version != OPTIONS_VERSION {
        return Err(Error::Load(format!("the options have version {version}, and this library has {OPTIONS_VERSION}")));
    }
    // SAFETY: they have our version, and each path is null or a string.
    let (raw, program, signature) = unsafe { (&*raw, path_at((*raw).program), path_at((*raw).signature)) };
    let unknown = |field| Error::Load(format!("there is no such `{field}`; use a constant from cloister.h"));
    let platform = [Platform::Sgx, Platform::SgxModel].get(raw.platform as usize).ok_or_else(|| unknown("platform"))?;
    let confinement = CONFINEMENTS.get(raw.confinement as usize);
    let (defaults, or) = (Options::new(*platform), |given, default| if given == 0 { default } else { given });
    Ok(Options {
        confinement: *confinement.ok_or_else(|| unknown("confinement"))?,
        threads: or(raw.threads as usize, defaults.threads),
        buffer_size: or(raw.buffer_size, defaults.buffer_size),
        enclave_size: or(raw.enclave_size, defaults.enclave_size),
        time_limit: (raw.time_limit_ms != 0).then(|| Duration::from_millis(raw.time_limit_ms)),
        program: program.map_or(defaults.program, Path::to_path_buf),
        signature: signature.map(read).transpose()?,
        platform: defaults.platform,
    })
}

/// Reads a file, or enough of it to show that it is too large.
fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_IMAGE as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| Error::Load(format!("cannot read {}: {error}", path.display())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_load(
    path: *const c_char,
    interface: Option<&'static Interface>,
    options: *const RawOptions,
    enclave: *mut *mut Capsule,
) -> u32 {
    // SAFETY: each pointer is null or as the header says.
    let load = || unsafe {
        if !enclave.is_null() {
            enclave.write(std::ptr::null_mut());
        }
        let (Some(path), Some(interface), false) = (path_at(path), interface, options.is_null() || enclave.is_null())
        else {
            return Err(Error::Load("an argument of cloister_load is NULL".into()));
        };
        let (options, image) = (convert(options)?, read(path)?);
        Capsule::load(&image, interface, &options).map(|capsule| enclave.write(Box::into_raw(capsule.into())))
    };
    status(load())
}

#[unsafe(no_mangle)]
extern "C" fn cloister_unload(_enclave: Option<Box<Capsule>>) {}

#[unsafe(no_mangle)]
extern "C" fn cloister_confinement_of(enclave: Option<&Capsule>) -> u32 {
    let confinement = enclave.map_or(Confinement::Best, Capsule::confinement);
    (0..).zip(CONFINEMENTS).find(|&(_, it)| it == confinement).map_or(0, |(value, _)| value)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_measure(path: *const c_char, size: usize, measurement: Option<&mut [u8; 32]>) -> u32 {
    let size = if size == 0 { Options::new(Platform::Sgx).enclave_size } else { size };
    // SAFETY: the path is null or a string.
    status(match unsafe { path_at(path) }.zip(measurement) {
        Some((path, place)) => read(path).and_then(|image| crate::measure(&image, size)).map(|it| *place = it),
        None => Err(Error::Load("an argument of cloister_measure is NULL".into())),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cloister_error() -> *const c_char {
    latest(0)
}

#[unsafe(no_mangle)]
extern "C" fn cloister_broken_rule() -> *const c_char {
    latest(1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cloister_ecall(
    enclave: Option<&Capsule>,
    interface: &Interface,
    number: usize,
    frame: *mut u8,
    serve: unsafe extern "C" fn(usize, *mut u8),
) -> u32 {
    // SAFETY: generated code passes that function's frame, with its own caller's pointers, and its own dispatcher.
    let call =
        |enclave: &Capsule| unsafe { enclave.call(interface, number, frame, &|number, frame| serve(number, frame)) };
    status(enclave.map_or(Err(Refusal::BadArgument.into()), call))
}
