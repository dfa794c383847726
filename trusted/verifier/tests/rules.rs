//! Each rule refuses code, and accepts a twin that differs as little as it can.

#![cfg(test)]

use std::fs;
use std::process::Command;

use cloister_domain_abi::{BUNDLE_SIZE, MAX_PIECE_SIZE};
use cloister_verifier::{Rule, may_start, settle, verify};

/// Assembles statements, and fills the last bundle with `hlt`.
fn assemble(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.s"), format!("start: {source}\n.p2align 5, 0xf4\n")).unwrap();
    let script = "as a.s -o a.o && objcopy -O binary -j .text a.o a.bin";
    let output = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{source}: {}", String::from_utf8_lossy(&output.stderr));
    fs::read(folder.path().join("a.bin")).unwrap()
}

/// Each pair is code that breaks the rule, and its twin. The culprit follows a `!`, or else comes first.
#[track_caller]
fn refuses(rule: Rule, pairs: &[(&str, &str)]) {
    for (bad, twin) in pairs {
        let refusal = verify(&assemble(&bad.replace('!', ""))).expect_err(bad);
        assert_eq!(refusal.rule, rule, "{bad}");
        let marked = if bad.contains('!') { bad.replace('!', "culprit:") } else { format!("culprit: {bad}") };
        let code = assemble(&format!("{marked}; .p2align 5; .fill 31; .byte culprit - start"));
        assert_eq!(refusal.offset, usize::from(*code.last().unwrap()), "{bad}");
        assert_eq!(verify(&assemble(twin)), Ok(()), "{twin}");
    }
}

#[test]
fn a_piece_is_whole_bundles_and_not_too_many() {
    assert_eq!(verify(&[0x90; 64]), Ok(()));
    assert_eq!(verify(&[0x90; 63]).unwrap_err().rule, Rule::Size);
    assert_eq!(verify(&vec![0; MAX_PIECE_SIZE + BUNDLE_SIZE]).unwrap_err().rule, Rule::Size);
}

#[test]
fn every_byte_belongs_to_one_instruction() {
    refuses(
        Rule::Undecodable,
        &[
            ("nop; ! .byte 0x06", "nop; .byte 0x90"),
            (".fill 15, 1, 0x66; nop", ".fill 13, 1, 0x66; nop"),
            (".fill 28, 1, 0x90; ! .byte 0xb8, 0, 0, 0", ".fill 27, 1, 0x90; .byte 0xb8, 0, 0, 0, 0"),
            // APX gives meanings to these prefixes, and so more registers to addresses.
            (".byte 0x62, 0xf9, 0x7c, 0x48, 0x10, 0x04, 0x24", ".byte 0x62, 0xf1, 0x7c, 0x48, 0x10, 0x04, 0x24"),
            (".byte 0x62, 0xf1, 0x78, 0x48, 0x10, 0x04, 0x24", ".byte 0x62, 0xf1, 0x7c, 0x48, 0x10, 0x04, 0x24"),
            (".byte 0xd5, 0x10, 0x89, 0xc0", ".byte 0x41, 0x89, 0xc0"),
        ],
    );
    refuses(Rule::CrossesBundle, &[(".fill 28, 1, 0x90; ! mov $1,%eax", ".fill 27, 1, 0x90; mov $1,%eax")]);
}

#[test]
fn prefixes_must_mean_one_thing() {
    refuses(
        Rule::Prefixes,
        &[
            (".byte 0x65, 0x3e; mov (%eax),%eax", ".byte 0x65, 0x65; mov (%eax),%eax"),
            (".fill 14, 1, 0x66; nop", ".fill 13, 1, 0x66; nop"),
            (".byte 0x64; mov %gs:(%eax),%eax", "mov %gs:(%eax),%eax"),
            (".byte 0x48, 0x66; mov %eax,%eax", ".byte 0x66, 0x48; mov %eax,%eax"),
            (".byte 0xf2; popcnt %eax,%eax", ".byte 0x66; popcnt %eax,%eax"),
            (".byte 0xf3; add %eax,%eax", ".byte 0xf3; nop"),
            (".byte 0x66; jmp 1f; 1:", ".byte 0x3e; jmp 1f; 1:"),
            // The twin is how a compiler calls `__tls_get_addr`.
            (".byte 0x66; call 1f; 1:", ".byte 0x66, 0x66, 0x48; call 1f; 1:"),
            (".byte 0x66; jmp *%fs:16", "jmp *%fs:16"),
        ],
    );
}

#[test]
fn there_is_one_way_into_the_kernel() {
    let ways = ["syscall", "sysenter", "int $0x80", ".byte 0xcd, 3", "int1", "enclu", "vmcall", "vmfunc", "in $1,%al"];
    refuses(Rule::NotAllowed, &ways.map(|way| (way, "jmp *%fs:16")));
}

#[test]
fn segments_keys_and_flags_cannot_be_changed() {
    refuses(
        Rule::NotAllowed,
        &[
            ("wrfsbase %rax", "rdpid %rax"),
            ("wrgsbase %rax", "rdrand %rax"),
            ("rdfsbase %rax", "mov %fs:0,%rax"),
            ("swapgs", "rdtscp"),
            ("mov %eax,%gs", "mov %eax,%ebx"),
            ("mov %eax,%ss", "mov %al,%ah"),
            ("pop %fs", "pop %rax"),
            ("lgs %gs:(%eax),%eax", "mov %gs:(%eax),%eax"),
            ("wrpkru", "xgetbv"),
            ("xrstor %gs:(%eax)", "fxrstor %gs:(%eax)"),
            ("xrstor64 (%rsp)", "fxrstor64 (%rsp)"),
            ("xrstors (%rsp)", "ldmxcsr (%rsp)"),
            ("popf", "pushf"),
        ],
    );
}

#[test]
fn instructions_with_hidden_addresses_are_refused() {
    refuses(
        Rule::NotAllowed,
        &[
            ("vpgatherdd %ymm0,%gs:(%eax,%ymm1),%ymm2", "vpmaskmovd %gs:(%eax,%ecx),%ymm0,%ymm2"),
            ("vgatherqpd %gs:(%eax,%zmm1),%zmm2{%k1}", "vmovupd %gs:(%eax,%ecx),%zmm2{%k1}"),
            ("vpscatterdd %zmm2,%gs:(%eax,%zmm1){%k1}", "vpcompressd %zmm2,%gs:(%eax,%ecx){%k1}"),
            ("maskmovq %mm0,%mm1", "movq %mm0,%mm1"),
            ("maskmovdqu %xmm0,%xmm1", "movdqu %xmm0,%xmm1"),
            ("vmaskmovdqu %xmm0,%xmm1", "vmovdqu %xmm0,%xmm1"),
            ("xlat", "movzbl %gs:(%ebx,%eax),%eax"),
            ("clzero", "clflush %gs:(%eax)"),
            ("movdir64b %gs:(%eax),%ecx", "movnti %ecx,%gs:(%eax)"),
            ("monitor", "pause"),
            ("enter $8,$2", "push %rbp"),
            ("leave", "mov %ebp,%esp; add %fs:8,%rsp; pop %rbp"),
            // This no-op is `rdssp` on some processors.
            (".byte 0xf3, 0x0f, 0x1e, 0xcc", "endbr64"),
        ],
    );
}

#[test]
fn returns_and_far_transfers_are_refused() {
    let transfers = ["ret", "ret $8", "lretq", "iretq", "ljmp *(%rsp)", "lcall *(%rsp)", "xbegin 1f; 1:", "uiret"];
    let twin = "pop %rcx; add $31,%ecx; and $-32,%ecx; add %fs:8,%rcx; jmp *%rcx";
    refuses(Rule::NotAllowed, &transfers.map(|transfer| (transfer, twin)));
}

#[test]
fn an_indirect_branch_needs_its_whole_guard() {
    let bad = [
        "call *%r11",
        "call *%gs:(%eax)",
        "jmp *(%rip)",
        "call *%fs:16",
        "jmp *%fs:8",
        "add %fs:8,%r11; ! call *%r11",
        "and $-32,%r11d; ! call *%r11",
        "and $-16,%r11d; add %fs:8,%r11; ! call *%r11",
        "and $-32,%r11; add %fs:8,%r11; ! call *%r11",
        "and $-32,%r11w; add %fs:8,%r11; ! call *%r11",
        "and $-32,%ebx; add %fs:8,%r11; ! call *%r11",
        "and $-32,%r11d; add %fs:0,%r11; ! call *%r11",
        "and $-32,%r11d; add %fs:8,%r11d; ! call *%r11",
        "and $-32,%r11d; add %fs:8,%r11; ! call *%rbx",
        "and $-32,%r11d; add %fs:8,%r11; inc %r11; ! call *%r11",
        "and $-32,%esp; add %fs:8,%rsp; ! jmp *%rsp",
        ".fill 28, 1, 0x90; and $-32,%r11d; add %fs:8,%r11; ! call *%r11",
    ];
    refuses(Rule::UnguardedBranch, &bad.map(|bad| (bad, "and $-32,%r11d; add %fs:8,%r11; call *%r11")));
}

#[test]
fn a_direct_branch_goes_to_an_entry() {
    let guards = [
        ["and $-32,%eax", "add %fs:8,%rax", "jmp *%rax"],
        ["mov %edi,%edi", "add %fs:8,%rdi", "rep stosb"],
        ["mov %esi,%esi; add %fs:8,%rsi", "mov %edi,%edi; add %fs:8,%rdi", "rep movsb"],
    ];
    for [a, b, c] in guards {
        let twin = format!("jz 1f; 1: {a}; {b}; {c}");
        let bad = [format!("jz 1f; {a}; 1: {b}; {c}"), format!("{a}; {b}; 1: {c}; ! loop 1b")];
        refuses(Rule::BranchTarget, &[(&bad[0], &twin), (&bad[1], &twin)]);
    }
    refuses(
        Rule::BranchTarget,
        &[
            ("jmp 1f; mov %eax,%esp; 1: add %fs:8,%rsp", "jmp 1f; mov %eax,%esp; add %fs:8,%rsp; 1:"),
            // The immediate holds `syscall`.
            ("jmp 1f+1; 1: mov $0x050f,%eax", "jmp 1f; 1: mov $0x050f,%eax"),
            ("1: mov %gs:(%eax),%eax; ! call 1b+1", "1: mov %gs:(%eax),%eax; call 1b"),
            ("jmp start-1", "jmp start-32"),
            ("call start+0x1001", "call start+0x1000"),
        ],
    );
}

#[test]
fn loads_and_stores_are_confined() {
    refuses(
        Rule::UnguardedAccess,
        &[
            ("mov (%rax),%eax", "mov %gs:(%eax),%eax"),
            ("mov %eax,(%rax)", "lea (%rax),%eax"),
            ("mov %eax,(%eax)", "nopl (%eax)"),
            ("mov %eax,%gs:(%rax)", "mov %eax,%gs:-1(%eax,%ebx,8)"),
            ("mov %gs:-8,%ebx", "addr32 mov %gs:-8,%ebx"),
            ("movabs %gs:0x100000000,%eax", ".byte 0x65, 0x67, 0xa1; .long 0xffffffff"),
            ("mov (%rsp,%rax),%eax", "mov 0x7fffffff(%rsp),%eax"),
            ("mov (%r12),%eax", "mov (%rsp),%eax"),
            ("mov (%rsp,%r12),%eax", "mov (%rsp),%r12d"),
            ("mov (%esp),%eax", "mov %gs:(%esp),%eax"),
            ("mov %gs:(%rsp),%eax", ".byte 0x3e; mov (%rsp),%eax"),
            ("mov (%eip),%eax", "mov (%rip),%eax"),
            ("mov %gs:(%rip),%eax", "mov %gs:(%eip),%eax"),
            ("pop (%rax)", "pop 8(%rsp)"),
            ("push (%rax)", "push %gs:(%eax)"),
            ("prefetcht0 (%rax)", "prefetcht0 %gs:(%eax)"),
            ("fldt (%rax)", "fldt %gs:(%eax)"),
            ("lock cmpxchg16b (%rax)", "lock cmpxchg16b %gs:(%eax)"),
            ("vaddps (%rax){1to16},%zmm0,%zmm0", "vaddps %gs:(%eax){1to16},%zmm0,%zmm0"),
        ],
    );
    refuses(Rule::BitOffset, &[("bt %rax,(%rsp)", "bt %eax,(%rsp)"), ("btsq %rax,%gs:(%eax)", "btsq $63,%gs:(%eax)")]);
}

#[test]
fn the_block_at_fs_is_only_read() {
    let bad = [
        "mov %rax,%fs:8",
        "add %rax,%fs:8",
        "xchg %fs:8,%rax",
        "mov %fs:9,%rax",
        "mov %fs:16,%rax",
        "mov %fs:-8,%rax",
        "mov %fs:8(%rax),%rax",
        "mov %fs:8(,%rax),%rax",
        "mov %fs:8(%rip),%rax",
        "movups %fs:8,%xmm0",
    ];
    refuses(Rule::ThreadBlock, &bad.map(|bad| (bad, "mov %fs:8,%rax; add %fs:0,%eax")));
}

#[test]
fn string_instructions_need_their_guards() {
    let [rsi, rdi] = ["mov %esi,%esi; add %fs:8,%rsi", "mov %edi,%edi; add %fs:8,%rdi"];
    refuses(
        Rule::UnguardedString,
        &[
            ("rep stosq", &format!("{rdi}; rep stosq")),
            ("add %fs:8,%rdi; ! stosb", &format!("{rdi}; stosb")),
            ("mov %rdi,%rdi; add %fs:8,%rdi; ! repnz scasb", &format!("{rdi}; repnz scasb")),
            (&format!("{rdi}; ! lodsb"), &format!("{rsi}; lodsb")),
            (&format!("{rdi}; ! rep movsb"), &format!("{rsi}; {rdi}; rep movsb")),
            (&format!("{rsi}; {rsi}; ! repz cmpsb"), &format!("{rdi}; {rsi}; repz cmpsb")),
            (&format!("{rdi}; ! addr32 stosb"), &format!("{rdi}; stosw")),
            (&format!("{rsi}; ! lodsb %gs:(%rsi)"), &format!("{rsi}; lodsb")),
        ],
    );
}

#[test]
fn the_stack_pointer_is_checked() {
    let bad = [
        "mov %rax,%rsp",
        "mov %eax,%esp",
        "mov %ax,%sp",
        "mov %al,%spl",
        "pop %rsp",
        "inc %rsp",
        "bswap %rsp",
        "and $-16,%rsp",
        "sub %rax,%rsp",
        "xchg %rsp,%rax",
        "xchg %rsp,%gs:(%eax)",
        "xadd %rsp,%rax",
        "cmpxchg %rax,%rsp",
        "mulx %rax,%rsp,%rbx",
        "mulx %rax,%rbx,%rsp",
        "blsr %rax,%rsp",
        "movq %xmm0,%rsp",
        "kmovq %k0,%rsp",
        "vcvtsd2si {rn-sae},%xmm0,%rsp",
        "lea 8(%rsp,%rax),%rsp",
        "lea 8(%esp),%rsp",
        "add %fs:8,%rsp",
        "mov %rax,%rsp; add %fs:8,%rsp",
        "mov %eax,%esp; add %fs:0,%rsp",
        "mov %eax,%esp; nop; add %fs:8,%rsp",
        "mov %eax,%esp; add %fs:8,%rsp; ! add %fs:8,%rsp",
        ".fill 30, 1, 0x90; ! mov %eax,%esp; add %fs:8,%rsp",
        // These may leave all of rsp as it was.
        "bsf %eax,%esp; add %fs:8,%rsp",
        "shl %cl,%esp; add %fs:8,%rsp",
        "cmovz %eax,%esp; add %fs:8,%rsp",
        "cmpxchg %eax,%esp; add %fs:8,%rsp",
        "sub $0x10000001,%rsp; push %rax",
        "sub $0x10000000,%rsp; ! sub $1,%rsp; push %rax",
    ];
    let twin = "sub %eax,%esp; add %fs:8,%rsp; sub $0x10000000,%rsp; push %rsp; mov %al,%ah";
    refuses(Rule::UnguardedStack, &bad.map(|bad| (bad, twin)));
}

#[test]
fn a_stack_that_has_moved_is_touched_before_a_jump() {
    let pairs = [
        ("nop", "push %rax"),
        ("jz 1f; 1: push %rax", "call 1f; 1:"),
        ("lea (%rsp),%rax", "mov (%rsp),%rax"),
        ("nopl (%rsp)", "testb $0,(%rsp)"),
        ("prefetcht0 (%rsp)", "movaps %xmm0,(%rsp)"),
        ("mov %gs:(%esp),%eax", "and $-16,%esp; add %fs:8,%rsp"),
        ("mov 0x10000001(%rsp),%eax", "mov 0x10000000(%rsp),%eax"),
        ("fistpl (%rsp)", "movss %xmm0,(%rsp)"),
        ("fisttpl (%rsp)", "movd %mm0,(%rsp)"),
        ("bt %eax,(%rsp)", "and %eax,(%rsp)"),
        ("vmaskmovps (%rsp),%ymm0,%ymm1", "vmovups (%rsp),%ymm1"),
        ("vmovups (%rsp),%zmm1{%k1}", "vmovups (%rsp),%zmm1"),
    ];
    for (bad, twin) in pairs {
        let [bad, twin] = [bad, twin].map(|touch| format!("lea -24(%rsp),%rsp; {touch}; jmp start"));
        refuses(Rule::StackDrift, &[(&bad, &twin)]);
    }
    // A piece may run on into the next.
    refuses(Rule::StackDrift, &[("add $8,%rsp; .p2align 5", "add $8,%rsp; .p2align 5; pop %rax")]);
}

#[test]
fn a_thread_starts_only_at_entries_and_settles_at_a_guards_edge() {
    // The instructions start at 0, 1, 4, 13, 15, 17 and 26.
    let source = "nop; and $-32,%eax; add %fs:8,%rax; jmp *%rax; mov %eax,%esp; add %fs:8,%rsp; nopw 1(%rax,%rax)";
    let bundle = assemble(source).try_into().unwrap();
    assert_eq!((0..40).filter(|&offset| may_start(&bundle, offset)).collect::<Vec<_>>(), [0, 1, 15, 26]);
    assert_eq!([0, 1, 4, 13, 15, 17, 26].map(|offset| settle(&bundle, offset)), [0, 1, 1, 1, 15, 26, 26]);
    assert!(!may_start(&[0x06; BUNDLE_SIZE], 0));
    assert_eq!(settle(&[0x06; BUNDLE_SIZE], 5), 5);
}
