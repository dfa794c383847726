//! What an enclave may not run.

use cloister_sgx_model::Stepping;

use crate::rig::*;

/// Whether an instruction raises #UD, with `rip` at it.
fn is_undefined(rig: &Rig, instruction: &[u8]) -> bool {
    let given = registers!(rax: 39, rdi: rig.base + DATA, rsp: rig.base + DATA + 64);
    let Err(exception) = rig.start(&[code!("nop"), instruction].concat(), given) else { return false };
    let saved = rig.saved();
    assert_eq!(
        (exception, saved.rip, saved.rax),
        (Exception::INVALID_OPCODE, rig.base + CODE + 1, 39),
        "{instruction:x?}"
    );
    assert_eq!(saved.exit_info, ExitInfo::new(vector::INVALID_OPCODE, ExitType::Hardware));
    rig.abandon();
    true
}

fn stepping(stepping: Stepping) -> Rig {
    Plan::with(|plan| plan.settings.stepping = stepping).build()
}

#[test]
fn calls_to_the_system_are_undefined() {
    let rig = Rig::new();
    let calls = [code!("syscall"), code!("int 0x80"), code!("int 0x21"), code!("int 4"), code!("int3"), &[0xcd, 3]];
    for instruction in calls.into_iter().chain([code!("in al, dx"), code!("rep outsb"), code!("ud2")]) {
        assert!(is_undefined(&rig, instruction), "{instruction:x?}");
    }
    assert!(!is_undefined(&rig, code!("rdtsc", "rdtscp", "rdfsbase rax")));
    assert_eq!(rig.run(code!("hlt"), GprSgx::default()), Err(Exception::PROTECTION));
}

#[test]
fn stepping_catches_what_the_real_processor_allows() {
    let rig = stepping(Stepping::All);
    let allowed = [code!("cpuid"), code!("sgdt [rdi]"), code!("sidt [rdi]"), code!("str ax"), code!("smsw eax")];
    let segments = [code!("mov ds, [rdi]"), code!("pop fs"), code!("lss eax, [rdi]"), code!("iretq"), code!("retf")];
    let others = [code!("sysenter"), code!("rdpmc"), code!("vmcall"), &[0xff, 0x2f]];
    for instruction in [&allowed[..], &segments, &others].concat() {
        assert!(is_undefined(&rig, instruction), "{instruction:x?}");
    }
    assert!(!is_undefined(&rig, code!("xor ecx, ecx", "xgetbv", "mov ax, ds", "push rax", "pop rax")));
    // Unlike a trapped call, this one has not changed `rcx`.
    rig.start(code!("syscall"), registers!(rcx: 5)).unwrap_err();
    assert_eq!(rig.saved().rcx, 5);
}

#[test]
fn stepping_finds_cpuid_in_a_page_that_has_run_before() {
    let rig = stepping(Stepping::Cpuid);
    for _ in 0..2 {
        assert!(!is_undefined(&rig, code!("nop")));
        assert!(is_undefined(&rig, code!("cpuid")));
        assert!(!is_undefined(&rig, code!("mov eax, 0xa20f")));
    }
    let writes_it = code!("mov ax, 0xa10e", "add ax, 0x101", "mov [rip + 2f], ax", "jmp 2f", "2: nop", "nop");
    assert_eq!(rig.run(writes_it, GprSgx::default()), Err(Exception::INVALID_OPCODE));
}

#[test]
fn stepping_finds_cpuid_across_two_pages() {
    let rig = Plan::with(|plan| {
        plan.settings.stepping = Stepping::Cpuid;
        let first = [&[0x90; PAGE_SIZE - 1][..], &[0x0f]].concat();
        plan.pages.push(Page::new(FREE, PageType::Regular, PageFlags::RWX, &first));
        plan.pages.push(Page::new(FREE + PAGE, PageType::Regular, PageFlags::RWX, &[&[0xa2], exit()].concat()));
    })
    .build();
    assert_eq!(rig.enter(TCS, FREE, GprSgx::default()), Err(Exception::INVALID_OPCODE));
    assert_eq!(rig.saved().rip, rig.base + FREE + PAGE - 1);
}

#[test]
fn cpuid_faults_unaided_only_where_the_processor_can_make_it() {
    let can_fault = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("cpuid_fault");
    assert_eq!(is_undefined(&Rig::new(), code!("cpuid")), can_fault);
}

#[test]
fn rdtsc_can_be_forbidden() {
    let rig = Plan::with(|plan| plan.settings.forbids_rdtsc = true).build();
    assert!(is_undefined(&rig, code!("rdtsc")) && is_undefined(&rig, code!("rdtscp")));
}

#[test]
fn the_trap_flag_cannot_be_set() {
    let (rig, code) = (Rig::new(), code!("pushfq", "or dword ptr [rsp], 0x100", "popfq", "nop", "pushfq", "pop rax"));
    assert_eq!(rig.run(code, registers!(rsp: rig.base + DATA + 64)).unwrap().rax & 0x100, 0);
}

#[test]
fn a_leaf_runs_only_on_its_own_side() {
    let rig = Rig::new();
    for rax in [Leaf::EEnter as u64, Leaf::EResume as u64, 99] {
        assert_eq!(rig.run(code!("enclu"), registers!(rax, rbx: rig.base + MONITOR)), Err(Exception::PROTECTION));
    }
    for leaf in [Leaf::EExit, Leaf::EAccept, Leaf::EReport] {
        assert_eq!(rig.enclu(&mut rig.state(leaf, TCS, CODE, GprSgx::default())), Err(Exception::PROTECTION));
    }
}
