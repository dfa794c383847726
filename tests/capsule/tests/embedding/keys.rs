//! Living with an enclave that a protection key confines: the supply of keys, signals, and the calling thread's state.

use std::arch::asm;
use std::os::unix::thread::JoinHandleExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use cloister_capsule::Confinement::{Best, Keys, KeysOrProcess, Process, Unconfined};
use cloister_capsule::{Error, Options, Platform, Rule, measure};
use cloister_enclave_abi::slot;
use cloister_sgx_abi::{GprSgx, PAGE_SIZE};
use cloister_tests::keys::are_native;
use cloister_tests::run::Run;

use crate::abuses::{BUFFER_SIZE, Enclave, Host, load, small};
use crate::build::{image, path};
use crate::pkru::add_code;
use crate::{CELL, Case, cases, hostile, role};

cases![
    more_enclaves_than_keys,
    the_options_of_c,
    each_pointer_is_checked_at_each_kind_of_exit,
    signals_are_handled_while_a_thread_is_inside,
    a_breach_stops_the_other_threads,
    the_threads_state_is_hidden_and_kept,
    a_replaced_handler_stops_the_enclave,
    a_handler_for_one_signal_is_used_once,
    an_unknown_area_for_restartable_sequences_is_noticed,
];

/// This one runs on the machine itself.
pub const NATIVE_CASES: &[Case] = &[("the_default_follows_the_machine", the_default_follows_the_machine)];

pub const ROLES: &[Case] = &[("rseq", || {
    assert_eq!(load(KeysOrProcess).capsule.confinement(), Keys);
    assert_eq!(register_rseq(), Ok(()));
    assert_eq!(load(KeysOrProcess).capsule.confinement(), Process);
    assert!(refusal().contains("restartable sequences"));
})];

/// `mov byte ptr [rdi + 8], 1`, then a loop until the word at `rdi` is not zero, which it gives.
const AWAIT: [u8; 13] = [0xc6, 0x47, 0x08, 0x01, 0x48, 0x8b, 0x07, 0x48, 0x85, 0xc0, 0x74, 0xf8, 0xc3];

/// Why an explicit request for keys fails.
fn refusal() -> String {
    hostile::load(&image("hostile"), &small(Keys), Host::default()).err().unwrap().to_string()
}

fn register_rseq() -> Result<(), i32> {
    #[repr(align(32))]
    struct Area(#[expect(dead_code, reason = "it is Linux's")] [u8; 32]);
    // SAFETY: the area is never freed.
    match unsafe { libc::syscall(libc::SYS_rseq, Box::into_raw(Box::new(Area([0; 32]))), 32, 0, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error().raw_os_error().unwrap()),
    }
}

/// Has another thread wait inside the enclave, for the word at the address that this gives.
fn start_waiter() -> (Arc<Enclave>, u64, thread::JoinHandle<Result<u64, Error>>) {
    let mut options = small(Keys);
    options.threads = 2;
    let enclave = Arc::new(hostile::load(&image("hostile"), &options, Host::default()).unwrap());
    let (code, word) = (add_code(&enclave, &AWAIT), enclave.find_buffer(BUFFER_SIZE).unwrap() + 0x1000);
    let theirs = enclave.clone();
    let waiter = thread::spawn(move || theirs.call(code, word));
    while enclave.peek(word + 8).unwrap() == 0 {
        thread::sleep(Duration::from_millis(1));
    }
    (enclave, word, waiter)
}

fn the_default_follows_the_machine() {
    assert_eq!(Options::new(Platform::SgxModel).confinement, Best);
    assert_eq!(load(Best).capsule.confinement(), Process);
    if load(KeysOrProcess).capsule.confinement() == Process {
        assert!(!are_native() && refusal().contains("protection keys"));
    } else {
        load(Keys).keep(0).unwrap();
    }
}

fn more_enclaves_than_keys() {
    let mut enclaves: Vec<_> = (0..17).map(|_| load(KeysOrProcess)).collect();
    let confinements: Vec<_> = enclaves.iter().map(|enclave| enclave.capsule.confinement()).collect();
    assert_eq!(confinements, [&[Keys; 15][..], &[Process; 2]].concat());
    assert!(refusal().contains("every protection key is in use"));
    let slots: Vec<_> = enclaves.iter().map(|enclave| enclave.slot().unwrap() + slot::BLOCK as u64).collect();
    // Each can read its own memory, and not its neighbour's.
    for (index, enclave) in enclaves.iter().enumerate().take(15) {
        enclave.peek(slots[index]).unwrap();
        assert_eq!(enclave.peek(slots[(index + 1) % 15]), Err(Error::Broke(Rule::Memory)));
    }
    enclaves.swap_remove(3);
    load(Keys).keep(0).unwrap();
}

fn the_options_of_c() {
    let measurement = measure(&image("hostile"), 1 << 34).unwrap().map(|byte| format!("{byte:02x}")).concat();
    let refusal = "cannot load the enclave: `signature` must be a SIGSTRUCT, which has 1,808 bytes";
    let outcome = Command::new(path("options")).arg(path("hostile")).arg(CELL).run().unwrap();
    outcome.prints(&format!("{measurement}\nprocess\nkeys\nprocess\nkeys\n{refusal}\n")).unwrap();
}

/// Both kinds take the pointers from the thread's frame. Linux must not put a signal's frame where they point.
fn each_pointer_is_checked_at_each_kind_of_exit() {
    let stack = vec![0_u8; 64 << 10];
    let top = stack.as_ptr_range().end as u64;
    let registers = slot::FRAMES.start + PAGE_SIZE - size_of::<GprSgx>();
    let forge = [&[0x48, 0xb8][..], &top.to_le_bytes(), &[0x48, 0x89, 0x07]].concat();
    // `ret`, `ud2`, and a loop that only a signal ends.
    for ending in [&[0xc3][..], &[0x0f, 0x0b], &[0xeb, 0xfe]] {
        for pointer in [std::mem::offset_of!(GprSgx, ursp), std::mem::offset_of!(GprSgx, urbp)] {
            let enclave = load(Keys);
            let place = enclave.slot().unwrap() + (registers + pointer) as u64;
            let code = add_code(&enclave, &[&forge, ending].concat());
            assert_eq!(enclave.call(code, place), Err(Error::Broke(Rule::Exit)));
        }
    }
    assert!(std::hint::black_box(stack).iter().all(|&byte| byte == 0));
}

fn signals_are_handled_while_a_thread_is_inside() {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        HANDLED.fetch_add(1, SeqCst);
    }
    // One is blocked inside, and the other is among those that the library takes over.
    let signals = [libc::SIGUSR1, libc::SIGFPE];
    for signal in signals {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(signal, count as *const () as usize) };
    }
    let (enclave, word, waiter) = start_waiter();
    for (handled, &signal) in (0..10).zip(signals.iter().cycle()) {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(waiter.as_pthread_t(), signal) };
        while HANDLED.load(SeqCst) == handled {
            thread::sleep(Duration::from_millis(1));
        }
    }
    enclave.poke(word, 7).unwrap();
    assert_eq!((waiter.join().unwrap(), HANDLED.load(SeqCst)), (Ok(7), 10));
}

fn a_breach_stops_the_other_threads() {
    let (enclave, _, waiter) = start_waiter();
    assert_eq!(enclave.peek(&raw const enclave as u64), Err(Error::Broke(Rule::Memory)));
    assert_eq!(waiter.join().unwrap(), Err(Error::Broke(Rule::Memory)));
}

fn the_threads_state_is_hidden_and_kept() {
    const SECRET: u64 = 0x5ec2e7;
    const ROUNDING_DOWN: u32 = 0x3f80;
    let rights = || {
        let rights: u32;
        // SAFETY: this machine has the register.
        unsafe { asm!("rdpkru", in("ecx") 0, out("eax") rights, out("edx") _) };
        rights
    };
    let attempt = |mode| {
        let (enclave, mut control) = (load(mode), 0_u32);
        let before = rights();
        // SAFETY: nothing in a call rounds a number, and the mode is put back.
        let seen = unsafe {
            asm!("movq xmm15, {}", "ldmxcsr [{}]", in(reg) SECRET, in(reg) &ROUNDING_DOWN, out("xmm15") _);
            let seen = enclave.seen_at_entry();
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut control, in(reg) &0x1f80);
            seen
        };
        assert_eq!(rights(), before);
        (seen, control)
    };
    let had_rseq = thread::spawn(register_rseq).join().unwrap();
    assert_eq!([Unconfined, Keys].map(attempt), [(Ok(SECRET), 0x1f80), (Ok(0), ROUNDING_DOWN)]);
    assert_eq!(register_rseq(), had_rseq);
}

fn a_replaced_handler_stops_the_enclave() {
    let enclave = load(Keys);
    // SAFETY: nothing else in this process raises it.
    unsafe { libc::signal(libc::SIGTRAP, libc::SIG_IGN) };
    assert!(enclave.keep(0).unwrap_err().to_string().contains("replaced the handler of signal 5"));
    assert_eq!(load(KeysOrProcess).capsule.confinement(), Process);
}

fn a_handler_for_one_signal_is_used_once() {
    extern "C" fn nothing(_: i32) {}
    // SAFETY: the handler does nothing, and the structures are plain data.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (nothing as *const () as usize, libc::SA_RESETHAND);
        libc::sigaction(libc::SIGFPE, &raw const action, std::ptr::null_mut());
        let _enclave = load(Keys);
        libc::raise(libc::SIGFPE);
        libc::signal(libc::SIGFPE, libc::SIG_DFL)
    };
    assert_eq!(handler, libc::SIG_DFL);
}

fn an_unknown_area_for_restartable_sequences_is_noticed() {
    assert!(role("rseq").env("GLIBC_TUNABLES", "glibc.pthread.rseq=0").status().unwrap().success());
}
