//! /dev/attestation, with the files that programs written for Gramine expect.

use cloister_platform::{Identity, ReportData, SealedTo, Target};
use cloister_release::{LABEL, Quoter, printable};

use super::Content::{Bytes, Folder, Text};
use super::Row;
use crate::prelude::*;

pub const ROWS: &[Row] = &[
    ("attestation_type", Text(|_, _| Ok(b"dcap".into()))),
    ("keys", Folder(KEYS)),
    ("my_target_info", Text(|task, _| Ok(identity(task)?.target().into()))),
    ("quote", Text(|task, _| quote(task))),
    ("report", Text(|task, _| report(task))),
    (
        "target_info",
        Bytes(
            |task, _| Ok(task.kernel.next_report.lock().target.into()),
            |task, offset, bytes| store(&mut task.kernel.next_report.lock().target, offset, bytes),
        ),
    ),
    (
        "user_report_data",
        Bytes(
            |task, _| Ok(task.kernel.next_report.lock().data.into()),
            |task, offset, bytes| store(&mut task.kernel.next_report.lock().data, offset, bytes),
        ),
    ),
];

const KEYS: &[Row] = &[
    ("_sgx_mrenclave", Text(|task, _| key(task, SealedTo::Enclave))),
    ("_sgx_mrsigner", Text(|task, _| key(task, SealedTo::Signer))),
];

/// What the next report will be for, and will say.
pub struct NextReport {
    target: Target,
    data: ReportData,
    /// Whether clients know the application by an attested certificate.
    has_certificate: bool,
}

impl NextReport {
    pub fn new(has_certificate: bool) -> Self {
        Self { target: [0; _], data: [0; _], has_certificate }
    }
}

fn identity(task: &Task) -> Result<&'static dyn Identity> {
    task.kernel.platform.identity().ok_or(Errno::ENODEV)
}

/// With no target, the report is for the application itself.
fn report(task: &Task) -> Result<Vec<u8>> {
    let (identity, target) = (identity(task)?, task.kernel.next_report.lock().target);
    let target = if target == [0; _] { identity.target() } else { target };
    identity.report(&target, &data(task)?).map(Vec::from).ok_or(Errno::EPERM)
}

fn quote(task: &Task) -> Result<Vec<u8>> {
    task.kernel.courier().or(Err(Errno::ENODEV))?.quote(&data(task)?).map_err(|reason| {
        task.kernel.log(format_args!("cannot get a quote: {}", printable(&reason)));
        Errno::EIO
    })
}

/// A program that attests to what others give it must not be their way to the application's secrets, or to a certificate.
fn data(task: &Task) -> Result<ReportData> {
    let NextReport { data, has_certificate, .. } = *task.kernel.next_report.lock();
    // A certificate's is a SHA-256 and then zeros. Nobody can find a SHA-256 whose second half is zeros too.
    let could_certify = data[32..] == [0; 32] && data[16..32] != [0; 16];
    if data.starts_with(&LABEL) || (has_certificate && could_certify) { Err(Errno::EPERM) } else { Ok(data) }
}

/// A volume's label has a random name, so this key opens none.
fn key(task: &Task, holder: SealedTo) -> Result<Vec<u8>> {
    let identity = identity(task)?;
    identity.key(holder, &identity.label([0; _])).map(Vec::from).ok_or(Errno::EACCES)
}

/// Puts `bytes` at `offset` and zeros after them. What does not fit is dropped.
fn store(value: &mut [u8], offset: usize, bytes: &[u8]) {
    let padded = bytes.iter().copied().chain(core::iter::repeat(0));
    value.iter_mut().skip(offset).zip(padded).for_each(|(place, byte)| *place = byte);
}
