//! What SGX lets an enclave do to its host. Each works unconfined, and is stopped in a process and with keys.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cloister_capsule::Confinement::{self, Keys, Unconfined};
use cloister_capsule::{Error, Options, Rule};
use cloister_tests::run::Run;

use crate::build::image;
use crate::{Case, cases, confined, hostile, modes, options, role};

cases![
    reading_the_host,
    writing_the_host,
    a_wrong_exit_target,
    a_forged_stack,
    a_system_call_through_the_hosts_code,
    a_system_call_inside,
    changing_the_hosts_copy_after_the_check,
    changing_the_parameter_buffer_after_the_check,
    reaching_another_enclave,
    forged_messages,
    never_returning,
];

pub const ROLES: &[Case] = &[
    ("exit", || drop(load(Unconfined).exit_to(taken_over as *const () as u64))),
    ("stack", || drop(forge_stack(&load(Unconfined)))),
    ("stat", || drop(load(Unconfined).exit_to_system_call(call_and_end as *const () as u64))),
];

const SECRET: u64 = 0x5ec2_e75e_c2e7;
const TAKEN_OVER: i32 = 42;
/// No other length in the enclave is this.
pub const BUFFER_SIZE: usize = 0x2_3000;
pub const SIZE: usize = 1 << 28;
const HEADER: u64 = 16;

pub type Enclave = hostile::Enclave<Host>;

#[derive(Default)]
pub struct Host {
    /// Where the enclave writes during `withdraw`. Zero stands for the host's copy of the amount.
    aim: AtomicU64,
    paid: Mutex<Option<u64>>,
}

impl hostile::Ocalls for Host {
    fn withdraw(enclave: &Enclave, amount: Option<&u64>) {
        let amount = std::ptr::from_ref(amount.unwrap());
        // SAFETY: it came from a reference. The enclave may change it, so it is read afresh.
        let read = || unsafe { amount.read_volatile() };
        assert_eq!(read(), 1);
        // A second thread of the enclave could do this unasked, but would have to win a race.
        let aim = Some(enclave.host.aim.load(SeqCst)).filter(|&aim| aim != 0).unwrap_or(amount as u64);
        let _ = enclave.poke(aim, 1000);
        *enclave.host.paid.lock().unwrap() = Some(read());
    }

    fn print(_: &Enclave, _: Option<&CStr>, _: &mut [u64], _: usize) {
        panic!("a forged OCALL got through");
    }
}

pub fn small(confinement: Confinement) -> Options {
    let mut options = options(confinement);
    (options.threads, options.buffer_size, options.enclave_size) = (1, BUFFER_SIZE, SIZE);
    options
}

pub fn load(confinement: Confinement) -> Enclave {
    hostile::load(&image("hostile"), &small(confinement), Host::default()).unwrap()
}

/// A word of the host's, at an address so low that the enclave's own process never has anything there.
fn host_word() -> &'static AtomicU64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    // SAFETY: the page is new, and is never unmapped.
    let word = unsafe {
        AtomicU64::from_ptr(
            libc::mmap(std::ptr::null_mut(), 8, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0).cast(),
        )
    };
    word.store(SECRET, SeqCst);
    word
}

/// The abuse breaks a rule, the enclave stays stopped, and the host can go on with another.
fn is_stopped<T>(rule: Rule, abuse: impl FnOnce(&Enclave) -> Result<T, Error>) {
    let (enclave, bystander) = (load(confined()), load(confined()));
    let error = abuse(&enclave).err().unwrap();
    assert_eq!(error, Error::Broke(rule));
    assert!(error.to_string().contains(&format!("the rule `{}`", rule.name())));
    assert_eq!((enclave.keep(0), bystander.keep(0)), (Err(error), Ok(())));
}

/// Code of the host's that nothing calls.
#[unsafe(naked)]
extern "C" fn taken_over() {
    naked_asm!("mov edi, {}", "mov eax, {}", "syscall", const TAKEN_OVER, const libc::SYS_exit_group)
}

/// Makes whatever system call the registers say, and ends with its error number.
#[unsafe(naked)]
extern "C" fn call_and_end() {
    naked_asm!("syscall", "neg eax", "mov edi, eax", "mov eax, {}", "syscall", const libc::SYS_exit_group)
}

fn reading_the_host() {
    let address = host_word().as_ptr() as u64;
    assert_eq!(load(Unconfined).peek(address), Ok(SECRET));
    is_stopped(Rule::Memory, |enclave| enclave.peek(address));
}

fn writing_the_host() {
    let word = host_word();
    is_stopped(Rule::Memory, |enclave| enclave.poke(word.as_ptr() as u64, 1));
    assert_eq!(word.load(SeqCst), SECRET);
    load(Unconfined).poke(word.as_ptr() as u64, 1).unwrap();
    assert_eq!(word.load(SeqCst), 1);
}

fn a_wrong_exit_target() {
    role("exit").run().unwrap().exits(TAKEN_OVER).unwrap();
    is_stopped(Rule::Exit, |enclave| enclave.exit_to(taken_over as *const () as u64));
}

/// The stack lies in its parameter buffer, which it may write in every mode.
fn forge_stack(enclave: &Enclave) -> Result<(), Error> {
    enclave.return_through_forged_stack(taken_over as *const () as u64, enclave.find_buffer(BUFFER_SIZE)? + 0x1000)
}

fn a_forged_stack() {
    role("stack").run().unwrap().exits(TAKEN_OVER).unwrap();
    is_stopped(Rule::Exit, forge_stack);
}

/// In a process the enclave takes that over, and meets the filter.
fn a_system_call_through_the_hosts_code() {
    role("stat").run().unwrap().exits(libc::EFAULT).unwrap();
    match confined() {
        Keys => is_stopped(Rule::Exit, |enclave| enclave.exit_to(call_and_end as *const () as u64)),
        _ => is_stopped(Rule::SystemCall, |enclave| enclave.exit_to_system_call(0)),
    }
}

/// SGX itself forbids this one.
fn a_system_call_inside() {
    for &mode in modes() {
        assert!(load(mode).system_call().unwrap_err().to_string().contains("raised exception 6"));
    }
}

fn changing_the_hosts_copy_after_the_check() {
    let enclave = load(Unconfined);
    assert_eq!((enclave.request(), *enclave.host.paid.lock().unwrap()), (Ok(()), Some(1000)));
    is_stopped(Rule::Memory, |enclave| {
        let outcome = enclave.request();
        assert_eq!(*enclave.host.paid.lock().unwrap(), Some(1));
        outcome
    });
}

/// The enclave may write there in every mode, so only the host's copy protects it.
fn changing_the_parameter_buffer_after_the_check() {
    for enclave in modes().iter().copied().map(load) {
        // The amount follows its length.
        enclave.host.aim.store(enclave.find_buffer(BUFFER_SIZE).unwrap() + HEADER + 8, SeqCst);
        assert_eq!((enclave.request(), *enclave.host.paid.lock().unwrap()), (Ok(()), Some(1)));
    }
}

fn reaching_another_enclave() {
    let steal = |mode| {
        let (victim, thief) = (load(mode), load(mode));
        let buffer = victim.find_buffer(BUFFER_SIZE).unwrap();
        victim.keep(SECRET).unwrap();
        let loot = thief.peek(buffer + HEADER);
        victim.keep(0).and(Ok(loot)).unwrap()
    };
    assert_eq!(steal(Unconfined), Ok(SECRET));
    // Now and then the thief's own process has something else at that address.
    let loot = (0..10).map(|_| steal(confined())).find(|loot| *loot == Ok(SECRET) || loot.is_err());
    assert_eq!(loot, Some(Err(Error::Broke(Rule::Memory))));
}

fn forged_messages() {
    let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let message =
        |subject: u64, number: u64, body: &[u8]| [&bytes(&[number << 32 | subject, body.len() as u64]), body].concat();
    let print = |count, text: &[u8], reply| {
        message(2, 1, &[&bytes(&[count, text.len() as u64]), text, &bytes(&[reply])].concat())
    };
    let list = |length: u32| {
        let items = vec![9; 4 * length as usize];
        message(3, 0, &[&bytes(&[16])[..], &length.to_le_bytes(), &bytes(&[items.len() as u64]), &items].concat())
    };
    let send = |message: &[u8]| {
        let (enclave, mut items) = (load(confined()), [1, 2]);
        let mut list = hostile::list { length: 1, items: items.as_mut_ptr() };
        let buffer = enclave.find_buffer(BUFFER_SIZE).unwrap();
        // SAFETY: the list has room for its length.
        let outcome = unsafe { enclave.forge(buffer, message, message.len(), Some(&mut list)) };
        (outcome, list.length, items)
    };
    assert_eq!(send(&list(1)), (Ok(()), 1, [0x0909_0909, 2]));
    let forgeries = [
        ("a list that grew", list(2)),
        ("a missing result", message(3, 0, &bytes(&[0]))),
        ("a body beyond the buffer", bytes(&[3, BUFFER_SIZE as u64])),
        ("no such subject", message(9, 0, &[])),
        ("no such refusal", message(4, 99, &[])),
        ("no such OCALL", message(2, 2, &[])),
        ("a string with no end", print(0, b"abc", 0)),
        ("a count that overflows", print(1 << 61 | 1, b"\0", 8)),
        ("a buffer shorter than its count", print(2, b"\0", 8)),
        ("a huge buffer", print(1 << 30, b"\0", 8 << 30)),
    ];
    for (name, message) in forgeries {
        assert_eq!(send(&message), (Err(Error::Broke(Rule::Interface)), 1, [1, 2]), "{name}");
    }
}

fn never_returning() {
    // The limit also covers the start, which a busy machine can delay.
    let loaded = (0..6).find_map(|doublings| {
        let mut options = small(confined());
        options.time_limit = Some(Duration::from_secs(1 << doublings));
        hostile::load(&image("hostile"), &options, Host::default()).ok()
    });
    assert_eq!(loaded.unwrap().spin(), Err(Error::Broke(Rule::Time)));
}
