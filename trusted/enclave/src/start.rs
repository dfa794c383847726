//! The first Rust code of each entry.

use cloister_enclave_abi::{Entry, Exit, Map, Parameters, Refusal, Words, XFRM_ALLOWED, area};
use cloister_hostcall::Untrusted;
use cloister_sgx_abi::{MiscSelect, PAGE_SIZE, ReportBody};

use crate::exits::stop;
use crate::thread::{self, Block};
use crate::{Application, Outside, cpuid, event, fail, report, sleep};

/// Where the parts of this enclave lie. The base is the host's choice, and is not measured.
pub fn map() -> Map {
    let image = cloister_bare::image::code().start;
    // SAFETY: the layout puts them there, in a page that is measured and read-only.
    let parameters = unsafe { *((image - PAGE_SIZE) as *const Parameters) };
    Map { base: image - parameters.image, parameters }
}

/// The bytes that were measured with the image.
pub fn measured() -> &'static [u8] {
    let range = map().measured();
    // SAFETY: as for the parameters.
    unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) }
}

/// Takes an entry that the door has found to be in order.
pub extern "sysv64" fn dispatch<A: Application>(words: &Words) -> ! {
    match Entry::decode(*words) {
        Some(Entry::Start { area, arguments }) => {
            take_area(area);
            cpuid::learn(check_attributes());
            sleep::install();
            A::main(Untrusted::new(arguments))
        }
        Some(Entry::Thread { area }) => {
            take_area(area);
            thread::run()
        }
        Some(Entry::Event { vector, counter }) => event::handle::<A>(vector, Untrusted::new(counter as u64)),
        Some(Entry::Return { .. }) | None => refuse(Refusal::Unknown),
    }
}

/// The host chooses the attributes, within the signer's masks. Returns XFRM.
fn check_attributes() -> u64 {
    let ReportBody { attributes, misc_select, .. } = report::identity();
    if attributes.xfrm & !XFRM_ALLOWED != 0 {
        fail(format_args!("the host gave the enclave registers that it does not clear (XFRM {:#x})", attributes.xfrm));
    }
    if !misc_select.contains(MiscSelect::EXINFO) {
        fail(format_args!("the host built the enclave without EXINFO, so it cannot see its page faults"));
    }
    attributes.xfrm
}

fn take_area(address: usize) {
    let area = Outside::new(address, area::SIZE).unwrap_or_else(|| refuse(Refusal::BadArea));
    Block::current().set_area(Some(area));
}

fn refuse(refusal: Refusal) -> ! {
    stop(Exit::Refuse { refusal: refusal as usize })
}
