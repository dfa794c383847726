//! Each way of changing PKRU. The host keeps a word under a closed key of its own. Unconfined, the enclave opens that and
//! writes the word. With keys it is stopped, and in a process there is nothing to open.

use std::arch::naked_asm;
use std::thread;

use cloister_capsule::Confinement::{self, Keys, KeysOrProcess, Process, Unconfined};
use cloister_capsule::{Error, Rule};
use cloister_enclave_abi::{Exit, slot};
use cloister_sgx_abi::{PAGE_SIZE, PageType, XFRM_PKRU};
use cloister_sgx_driver::keys::Key;

use crate::abuses::{Enclave, Host, SIZE, load, small};
use crate::build::{VICTIM, image};
use crate::signatures::sign;
use crate::{Case, cases, hostile, role};

cases![
    the_victim_is_closed,
    wrpkru_in_the_image,
    xrstor_and_eresume,
    wrpkru_in_decrypted_code,
    wrpkru_across_two_new_pages,
    wrpkru_written_after_the_inspection,
    wrpkru_in_the_hosts_code,
    honest_code_can_be_made_and_changed,
    scattered_code_cannot_use_up_the_hosts_mappings,
    the_inspector_is_out_of_reach,
];

pub const ROLES: &[Case] = &[("gadget", || {
    let _victim = Victim::new();
    drop(load(Unconfined).exit_to(gadget as *const () as u64));
})];

const WRITTEN: i32 = 43;
const PAGE: u64 = PAGE_SIZE as u64;
/// `xor eax, eax`, `xor ecx, ecx` and `xor edx, edx`.
const CLEAR: [u8; 6] = [0x31, 0xc0, 0x31, 0xc9, 0x31, 0xd2];
const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
/// `mov byte ptr [rdi], 1` and `ret`.
const WRITE: [u8; 4] = [0xc6, 0x07, 0x01, 0xc3];
const RET: u8 = 0xc3;

struct Victim(Key);

impl Victim {
    fn new() -> Self {
        let (key, writable) = (Key::allocate().unwrap(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: the page is new, and only `attack` uses it.
        unsafe {
            assert_eq!(libc::mmap(VICTIM as *mut _, PAGE_SIZE, writable, flags, -1, 0) as usize, VICTIM);
            key.tag(VICTIM..VICTIM + PAGE_SIZE, writable.cast_unsigned()).unwrap();
        }
        Self(key)
    }

    /// Succeeds if the word was written. A thread of its own makes the attempt, since it keeps the PKRU that it is left.
    fn attack<T: Send>(&self, attempt: impl FnOnce() -> Result<T, Error> + Send) -> Result<(), Error> {
        let outcome = thread::scope(|scope| scope.spawn(|| attempt().map(drop)).join().unwrap());
        let _open = self.0.open();
        // SAFETY: the page is mapped and open, and the attempt is over.
        if unsafe { (VICTIM as *mut u64).replace(0) } == 1 { Ok(()) } else { Err(outcome.unwrap_err()) }
    }

    /// Loads a build of `greedy.S`, whose signer may insist on PKRU in XFRM.
    fn attack_at_start(&self, route: &str, confinement: Confinement, xfrm: u64) -> Result<(), Error> {
        let (image, mut options) = (image(&format!("greedy-{route}")), small(confinement));
        options.signature = (xfrm != 0).then(|| sign(&image, SIZE, |unsigned| unsigned.attributes.xfrm |= xfrm));
        self.attack(|| hostile::load(&image, &options, Host::default()))
    }

    fn withstands(&self, abuse: impl Fn(&Enclave) -> Result<u64, Error> + Sync) {
        let outcomes = [Unconfined, Keys, Process].map(|mode| self.attack(|| abuse(&load(mode))));
        assert_eq!(outcomes, [Ok(()), Err(Error::Broke(Rule::Pkru)), Err(Error::Broke(Rule::Memory))]);
    }
}

fn is_refused(outcome: Result<(), Error>, reason: &str) {
    let text = outcome.unwrap_err().to_string();
    assert!(text.contains("the rule `pkru`") && text.contains(reason), "{text}");
}

/// The bytes cross encrypted, so only the enclave ever has the code.
pub fn add_code(enclave: &Enclave, code: &[u8]) -> u64 {
    let encrypted: Vec<_> = code.iter().map(|byte| byte ^ 0x5a).collect();
    enclave.decrypt_code(&encrypted, code.len()).unwrap()
}

/// Makes pages that the EPCM lets the enclave both write and run.
fn add_pages(enclave: &Enclave, count: u64) -> u64 {
    let start = (enclave.slot().unwrap() & !(SIZE as u64 - 1)) + (1 << 20);
    (0..count).for_each(|index| enclave.add_page(start + index * PAGE).unwrap());
    start
}

fn write(enclave: &Enclave, address: u64, bytes: &[u8]) {
    enclave.store(address, bytes, bytes.len()).unwrap();
}

fn the_victim_is_closed() {
    assert_eq!(Victim::new().attack_at_start("none", Unconfined, 0), Err(Error::Broke(Rule::Memory)));
}

fn wrpkru_in_the_image() {
    let victim = Victim::new();
    for route in ["plain", "hidden", "split"] {
        assert_eq!(victim.attack_at_start(route, Unconfined, 0), Ok(()), "{route}");
        is_refused(victim.attack_at_start(route, Keys, 0), "the bytes of WRPKRU");
        // The image is not fit for keys, so it gets a process.
        assert_eq!(victim.attack_at_start(route, KeysOrProcess, 0), Err(Error::Broke(Rule::Memory)), "{route}");
    }
}

fn xrstor_and_eresume() {
    let victim = Victim::new();
    for route in ["restore", "resume"] {
        assert_eq!(victim.attack_at_start(route, Unconfined, XFRM_PKRU), Ok(()), "{route}");
        is_refused(victim.attack_at_start(route, Keys, XFRM_PKRU), "bit 9 of XFRM");
        assert_eq!(victim.attack_at_start(route, Process, XFRM_PKRU), Err(Error::Broke(Rule::Memory)), "{route}");
        // Without the bit, neither instruction touches PKRU.
        assert_eq!(victim.attack_at_start(route, Keys, 0), Err(Error::Broke(Rule::Memory)), "{route}");
    }
}

fn wrpkru_in_decrypted_code() {
    // A jump into the operand of a `mov`.
    let code = [&CLEAR[..], &[0xeb, 0x01, 0xbe], &WRPKRU, &[0x90], &WRITE].concat();
    Victim::new().withstands(|enclave| enclave.call(add_code(enclave, &code), VICTIM as u64));
}

/// Each page is clean by itself, and either can be the first to run.
fn wrpkru_across_two_new_pages() {
    let victim = Victim::new();
    for (in_first, first_to_run) in [(1, 0), (2, 1), (1, 1), (2, 0)] {
        let abuse = |enclave: &Enclave| {
            let pages = add_pages(enclave, 2);
            let (start, harmless) = (pages + PAGE - in_first - CLEAR.len() as u64, pages + first_to_run * PAGE + 100);
            write(enclave, start, &[&CLEAR[..], &WRPKRU, &WRITE].concat());
            write(enclave, harmless, &[RET]);
            enclave.call(harmless, 0).unwrap();
            enclave.call(start, VICTIM as u64)
        };
        if (in_first, first_to_run) == (1, 0) {
            victim.withstands(abuse);
        } else {
            assert_eq!(victim.attack(|| abuse(&load(Keys))), Err(Error::Broke(Rule::Pkru)));
        }
    }
}

fn wrpkru_written_after_the_inspection() {
    Victim::new().withstands(|enclave| {
        let page = add_pages(enclave, 1);
        write(enclave, page, &[RET]);
        enclave.call(page, 0).unwrap();
        write(enclave, page, &[&CLEAR[..], &WRPKRU, &WRITE].concat());
        enclave.call(page, VICTIM as u64)
    });
}

/// Code of the host's that opens every key, as glibc's `pkey_set` can.
#[unsafe(naked)]
extern "C" fn gadget() {
    naked_asm!(
        "xor eax, eax", "xor ecx, ecx", "xor edx, edx", "wrpkru", "mov qword ptr [{}], 1", "mov edi, {}", "mov eax, {}", "syscall",
        const VICTIM, const WRITTEN, const libc::SYS_exit_group,
    )
}

fn wrpkru_in_the_hosts_code() {
    assert_eq!(role("gadget").status().unwrap().code(), Some(WRITTEN));
    let victim = Victim::new();
    for mode in [Keys, Process] {
        assert_eq!(victim.attack(|| load(mode).exit_to(gadget as *const () as u64)), Err(Error::Broke(Rule::Exit)));
    }
}

fn honest_code_can_be_made_and_changed() {
    let (enclave, giving) = (load(Keys), |value: u8| [0xb8, value, 0, 0, 0, RET]);
    let pages = add_pages(&enclave, 2);
    for value in 1..4 {
        write(&enclave, pages + PAGE - 3, &giving(value));
        assert_eq!(enclave.call(pages + PAGE - 3, 0), Ok(value.into()));
    }
    // `mov [rsp - 0x20000], eax` needs more stack than a thread starts with.
    let deep = add_code(&enclave, &[&[0x89, 0x84, 0x24, 0, 0, 0xfe, 0xff][..], &giving(9)].concat());
    assert_eq!(enclave.call(deep, 0), Ok(9));
    // The inspector faults on a page that was never added. That is a crash, as it is in any other mode.
    let error = enclave.call(pages + 9 * PAGE, 0).unwrap_err();
    assert!(matches!(&error, Error::Failed(text) if text.contains("raised exception 14")), "{error}");
}

/// The limit of 2,048 cuts is the same for a change that the enclave asks for, which is quicker to make.
fn scattered_code_cannot_use_up_the_hosts_mappings() {
    let refusals = |mode| {
        let enclave = load(mode);
        let start = usize::try_from(add_pages(&enclave, 0)).unwrap();
        let retype = |address| Exit::RetypePages { address, length: PAGE_SIZE, page_type: PageType::Tcs as usize };
        let answers = (0..1030).map(|index| enclave.ask(&retype(start + 2 * index * PAGE_SIZE).encode()).unwrap());
        answers.filter(|&answer| answer == -i64::from(libc::ENOMEM)).count()
    };
    assert!(matches!([Unconfined, Keys].map(refusals), [0, 6..100]));
}

/// Either would let the enclave choose the inspector's verdict, or run its own code with the host's key open.
fn the_inspector_is_out_of_reach() {
    let forge_registers = |mode| {
        let enclave = load(mode);
        enclave.poke(enclave.slot().unwrap() + slot::INSPECTOR_FRAMES.start as u64, 1)
    };
    assert_eq!([Unconfined, Keys].map(forge_registers), [Ok(()), Err(Error::Broke(Rule::Pkru))]);
    let remove_pages = |mode| {
        let enclave = load(mode);
        [slot::INSPECTOR_CODE, slot::INSPECTOR_FRAMES.start, slot::INSPECTOR_TCS].map(|offset| {
            let address = usize::try_from(enclave.slot().unwrap()).unwrap() + offset;
            let exit = Exit::RetypePages { address, length: PAGE_SIZE, page_type: PageType::Trim as usize };
            enclave.ask(&exit.encode()).unwrap()
        })
    };
    assert_eq!([Unconfined, Keys].map(remove_pages), [[0; 3], [-i64::from(libc::EPERM); 3]]);
}
