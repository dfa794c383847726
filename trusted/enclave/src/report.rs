//! Reports, which prove an enclave's identity to another on the same processor, and the keys that the processor derives.

use core::arch::asm;

use aes::Aes128;
use cloister_enclave_abi::HANDSHAKE_LABEL;
use cloister_sgx_abi::{
    Aligned, ErrorCode, Key, KeyName, KeyRequest, Leaf, Report, ReportBody, ReportData, TargetInfo,
};
use cmac::{Cmac, KeyInit, Mac};
use zerocopy::IntoBytes;
use zeroize::{Zeroize, Zeroizing};

/// A report over `data` that only `target` can check. There is none for data that starts with [`HANDSHAKE_LABEL`], so a
/// program may choose both.
pub fn create(target: &TargetInfo, data: &ReportData) -> Option<Report> {
    // EREPORT faults on a reserved bit. Linux builds no enclave with CET, whose attributes most processors reserve.
    let target = TargetInfo { cet_attributes: 0, reserved1: 0, reserved2: [0; _], reserved3: [0; _], ..*target };
    (!data.starts_with(&HANDSHAKE_LABEL)).then(|| ereport(&target, data))
}

/// A report for an enclave of our own identity, which vouches for the handshake with this digest.
pub fn vouch(digest: &[u8; 32]) -> Report {
    let mut data = [0; _];
    data.copy_from_slice([HANDSHAKE_LABEL, *digest].as_flattened());
    ereport(&TargetInfo::from(&identity()), &data)
}

/// What the processor knows of this enclave. The data is zeros.
pub fn identity() -> ReportBody {
    ereport(&TargetInfo::default(), &[0; _]).body
}

/// Whether this processor made `report` for this enclave. It says nothing of which enclave asked for it.
pub fn is_authentic(report: &Report) -> bool {
    cmac(&report.body, &report.key_id).is_some_and(|mac| mac.verify_slice(&report.mac).is_ok())
}

/// The MAC that this processor puts on such a report for this enclave. Whoever learns it can pass the report off as real.
pub fn mac(body: &ReportBody, key_id: &[u8; 32]) -> Option<[u8; 16]> {
    cmac(body, key_id).map(|mac| mac.finalize().into_bytes().into())
}

fn cmac(body: &ReportBody, &key_id: &[u8; 32]) -> Option<Cmac<Aes128>> {
    let key = key(&KeyRequest { key_name: KeyName::Report as u16, key_id, ..KeyRequest::default() }).ok()?;
    Some(Cmac::<Aes128>::new((&*key).into()).chain_update(body.as_bytes()))
}

/// The key that `request` describes. The error is `None` for a code that the manual does not list.
///
/// The processor faults, and so the enclave stops, if the request has a reserved bit or asks for a feature that the
/// enclave lacks. So build it here, and never take a whole one from a program or a file.
pub fn key(request: &KeyRequest) -> Result<Zeroizing<Key>, Option<ErrorCode>> {
    let mut output = Aligned(Key::default());
    // SAFETY: EGETKEY reads a request and writes a key. Both are aligned, and inside the enclave like all Rust's values.
    let code =
        unsafe { enclu(Leaf::EGetKey, (&raw const *request).cast(), (&raw mut output).cast(), core::ptr::null_mut()) };
    let key = Zeroizing::new(output.0);
    output.0.zeroize();
    if code == 0 { Ok(key) } else { Err(ErrorCode::from_raw(code)) }
}

fn ereport(target: &TargetInfo, data: &ReportData) -> Report {
    let (mut data, mut report) = (Aligned(*data), Aligned(Report::default()));
    // SAFETY: EREPORT reads the first two and writes the third. All are aligned, and inside the enclave.
    unsafe { enclu(Leaf::EReport, (&raw const *target).cast(), (&raw mut data).cast(), (&raw mut report).cast()) };
    report.0
}

/// # Safety
/// The operands are what `leaf` needs.
unsafe fn enclu(leaf: Leaf, rbx: *const u8, rcx: *mut u8, rdx: *mut u8) -> u32 {
    let code;
    // SAFETY: the caller vouches for the operands. The compiler keeps rbx for itself, so it is put back.
    unsafe {
        asm!(
            "xchg rbx, rsi",
            "enclu",
            "mov rbx, rsi",
            inout("eax") leaf as u32 => code, inout("rsi") rbx => _, in("rcx") rcx, in("rdx") rdx,
            options(nostack),
        );
    }
    code
}
