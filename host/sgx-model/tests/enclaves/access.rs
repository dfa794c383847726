//! Who can reach which memory.

use crate::rig::*;

#[test]
fn the_host_cannot_read_the_enclave() {
    let rig = Rig::new();
    assert_eq!(rig.read::<[u8; 8]>(CONSTANT), *b"constant");
    let pipe = std::io::pipe().unwrap();
    let send = |address: u64| unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&pipe.1), address as _, 8) };
    assert_eq!(send(rig.outside), 8);
    assert_eq!((send(rig.base + CONSTANT), std::io::Error::last_os_error().raw_os_error()), (-1, Some(libc::EFAULT)));
}

#[test]
fn the_enclave_uses_untrusted_memory_but_cannot_run_it() {
    let rig = Rig::new();
    rig.run(code!("mov qword ptr [rdi], 42"), registers!(rdi: rig.outside)).unwrap();
    assert_eq!(unsafe { *(rig.outside as *const u64) }, 42);
    assert_eq!(rig.touch(rig.outside.wrapping_sub(rig.base), PageFlags::X), Err(Exception::PROTECTION));
    assert_eq!(rig.touch(0_u64.wrapping_sub(rig.base), PageFlags::R), fault(0, PageFlags::R, ABSENT));
}

#[test]
fn the_hosts_code_is_stopped_at_its_first_system_call() {
    let (rig, call) = (Rig::new(), code!("mov eax, 231", "syscall").as_ptr() as u64);
    assert_eq!(rig.touch(call.wrapping_sub(rig.base), PageFlags::X), Err(Exception::PROTECTION));
}

#[test]
fn stepping_stops_the_hosts_code_at_once() {
    let back = code!("jmp rsi").as_ptr() as u64;
    let visit = |rig: Rig| rig.touch(back.wrapping_sub(rig.base), PageFlags::X);
    assert_eq!(visit(Rig::new()), Ok(()));
    let plan = Plan::with(|plan| plan.settings.stepping = cloister_sgx_model::Stepping::All);
    assert_eq!(visit(plan.build()), Err(Exception::PROTECTION));
}

#[test]
fn the_page_tables_are_checked_before_the_epcm() {
    let rig = Rig::new();
    assert_eq!(rig.touch(CONSTANT, PageFlags::R), Ok(()));
    assert_eq!(rig.touch(CONSTANT, PageFlags::W), fault(rig.base + CONSTANT, PageFlags::W, PageFault::PRESENT));
    assert_eq!(rig.touch(DATA, PageFlags::X), fault(rig.base + DATA, PageFlags::X, PageFault::PRESENT));
    assert_eq!(rig.touch(DATA, PageFlags::W), Ok(()));
    rig.mprotect(DATA..DATA + PAGE, NONE).unwrap();
    assert_eq!(rig.touch(DATA, PageFlags::W), fault(rig.base + DATA, PageFlags::W, ABSENT));
    rig.mprotect(DATA..DATA + PAGE, PageFlags::RW).unwrap();
    assert_eq!(rig.touch(DATA, PageFlags::W), Ok(()));
}

#[test]
fn a_tcs_is_out_of_the_enclaves_reach() {
    let rig = Rig::new();
    assert_eq!(rig.touch(TCS, PageFlags::R), fault(rig.base + TCS, PageFlags::R, EPCM));
}

#[test]
fn more_stretches_of_pages_than_linux_has_mappings() {
    let rig = Rig::new();
    rig.write(DATA, &SecInfo::new(PageType::Regular, PageFlags::RW | PageFlags::PENDING));
    let given = registers!(rbx: rig.base + DATA, rcx: rig.base + FREE, rdi: 34_000);
    let fill = code!("2: mov eax, 5", "enclu", "mov [rcx], rdi", "add rcx, 8192", "dec rdi", "jnz 2b");
    rig.run(fill, given).unwrap();
    let sum = code!("2: add rax, [rcx]", "add rcx, 8192", "dec rdi", "jnz 2b");
    assert_eq!(rig.run(sum, given).unwrap().rax, 34_000 * 34_001 / 2);
}
