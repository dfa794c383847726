//! Getting a report from /dev/attestation.

use core::ffi::CStr;

use cloister_sem_abi::remote::LABEL;
use cloister_sgx_abi::{Report, TargetInfo};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, read, write};
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::IntoBytes;

use crate::Error;
use crate::sys::give_way;

const TARGET: &CStr = c"/dev/attestation/target_info";
const DATA: &CStr = c"/dev/attestation/user_report_data";
const TRIES: u32 = 1000;

/// A report for `target`, whose data is the label and random bytes.
pub fn create(target: &TargetInfo) -> Result<Report, Error> {
    // All the application's processes share the files, so another may get in between.
    for tries in 0..TRIES {
        match attempt(target).or(Err(Error::NoReport))? {
            Some(report) => return Ok(report),
            None => give_way(tries),
        }
    }
    Err(Error::NoReport)
}

fn attempt(target: &TargetInfo) -> Result<Option<Report>, Errno> {
    let (mut data, mut report, mut aimed) = ([LABEL; 2], Report::default(), TargetInfo::default());
    whole(getrandom(&mut data[1], GetRandomFlags::empty())?, LABEL.len())?;
    store(TARGET, target.as_bytes())?;
    store(DATA, data.as_bytes())?;
    load(c"/dev/attestation/report", report.as_mut_bytes())?;
    load(TARGET, aimed.as_mut_bytes())?;
    // The next report would otherwise be this one again, and its reader might publish it.
    [DATA, TARGET].into_iter().try_for_each(|path| store(path, &[0]))?;
    Ok((aimed == *target && report.body.report_data == data.as_bytes()).then_some(report))
}

fn store(path: &CStr, bytes: &[u8]) -> Result<(), Errno> {
    whole(write(open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, bytes)?, bytes.len())
}

fn load(path: &CStr, bytes: &mut [u8]) -> Result<(), Errno> {
    whole(read(open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?, &mut *bytes)?, bytes.len())
}

fn whole(done: usize, wanted: usize) -> Result<(), Errno> {
    if done == wanted { Ok(()) } else { Err(Errno::IO) }
}
