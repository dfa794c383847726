//! The vault.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::ffi::CStr;

use cloister_capsule_runtime::Mutex;

include!(concat!(env!("OUT_DIR"), "/vault_t.rs"));

cloister_capsule_runtime::capsule!(vault, Vault);

struct Vault {
    secret: Vec<u8>,
    pin: u32,
    tries: i32,
}

static VAULT: Mutex<Vault> = Mutex::new(Vault { secret: Vec::new(), pin: 0, tries: 0 });

impl vault::Ecalls for Vault {
    fn store(pin: u32, secret: Option<&CStr>) -> bool {
        secret.map(|secret| *VAULT.lock() = Self { secret: secret.to_bytes().into(), pin, tries: 3 }).is_some()
    }

    fn fetch(pin: u32, secret: &mut [u8], _room: usize) -> vault::answer {
        let mut kept = VAULT.lock();
        if kept.tries == 0 {
            return vault::LOCKED;
        }
        if pin != kept.pin {
            kept.tries -= 1;
            let _ = vault::alarm_raised(kept.tries);
            return vault::WRONG_PIN;
        }
        secret.iter_mut().zip(&kept.secret).for_each(|(place, &byte)| *place = byte);
        vault::OPENED
    }
}
