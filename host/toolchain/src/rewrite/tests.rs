use super::rewrite;

/// What `source` becomes, without the first two lines and the marks around a guard.
fn rewritten(source: &str) -> String {
    let text = String::from_utf8(rewrite(b"a.s", source.as_bytes(), &[]).unwrap()).unwrap();
    let body = text.splitn(3, '\n').nth(2).unwrap().trim_end();
    body.replace(".bundle_lock; ", "[").replace("; .bundle_unlock", "]")
}

fn refusal(source: &str) -> String {
    rewrite("é.s".as_bytes(), source.as_bytes(), &[]).unwrap_err().to_string()
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(rewritten(source), *expected, "{source}");
    }
}

#[test]
fn memory_operands_are_confined_unless_they_are_near_rsp_or_rip() {
    check(&[
        ("movq 8(%rax,%r9,4), %rdx", "movq %gs:8(%eax,%r9d,4),%rdx"),
        ("MOV %AH,(1+2)(%RDI)", "mov %ah,%gs:(1+2)(%edi)"),
        ("lock; incl (%rsp,%rax)", "lock incl %gs:(%esp,%eax)"),
        ("vaddps (%rax){1to16},%zmm0,%zmm1{%k1}", "vaddps %gs:(%eax){1to16},%zmm0,%zmm1{%k1}"),
        ("movl $0,0", "addr32 movl $0,%gs:0"),
        ("lock btsq %rax,(%rdi)", "lock btsl %eax,%gs:(%edi)"),
        ("movl x@tpoff(%rax),%eax", "[.byte 0x67; movl %gs:x@tpoff(%rax),%eax]"),
        ("movl 8(%rsp),%eax; incl x(%rip); fadd %st(1),%st", "movl 8(%rsp),%eax; incl x(%rip); fadd %st(1),%st"),
        ("leaq (%rax,%rbx),%rcx; nopl (%rax)", "leaq (%rax,%rbx),%rcx; nopl (%rax)"),
    ]);
}

#[test]
fn addresses_from_rsp_and_rip_become_offsets() {
    check(&[
        ("leaq x(%rip),%r8", "leal x(%rip),%r8d"),
        ("movq x@GOTPCREL(%rip),%rax", "movl x@GOTPCREL(%rip),%eax"),
        ("leaq -400000+x(%rip),%rax", "leal x(%rip),%eax; leaq -400000(%rax),%rax"),
        ("movq %rsp,%rbp", "movl %esp,%ebp"),
        ("leaq 8(%rsp,%rax),%rdi", "leal 0(%rsp),%edi; leaq 8(%rdi,%rax),%rdi"),
        ("cmpq %rsp,%rax", "leal 0(%rsp),%r11d; cmpq %r11,%rax"),
    ]);
}

#[test]
fn a_register_in_use_is_saved_below_the_red_zone() {
    let text = rewritten("movq %rsp,8(%rsp); addq %r11,%r10; addq %r9,%r8");
    assert!(text.starts_with("leaq -128(%rsp),%rsp; pushq %r11; leal 136(%rsp),%r11d; movq %r11,%gs:8(%r11d); popq"));
}

#[test]
fn a_small_step_of_rsp_needs_only_a_touch() {
    check(&[
        ("subq $8,%rsp; pushq %rax", "subq $8,%rsp; pushq %rax"),
        (
            "subq $8,%rsp; .cfi_def_cfa_offset 16; jmp f",
            "subq $8,%rsp; .cfi_def_cfa_offset 16; testb %al,(%rsp); jmp f",
        ),
        ("leaq 8(%rsp),%rsp; je f", "leaq 8(%rsp),%rsp; pushq -8(%rsp); popq -8(%rsp); je f"),
        ("xorb %spl,%spl", "[andl $-256,%esp; addq %fs:8,%rsp]"),
        ("subq %rax,%rsp", "[subl %eax,%esp; addq %fs:8,%rsp]"),
    ]);
}

#[test]
fn flags_are_kept_only_where_they_are_read() {
    for (source, keeps) in [
        ("leave; sete %al", true),
        ("leave; jmp 1f; 2: ret; 1: incl %eax; jc 2b", true),
        ("leave; incl %eax; jne f", false),
        ("leave; cmpl %eax,%ebx; sete %al", false),
        ("rep stosq; jne f", true),
        ("rep stosq; call f; jne f", false),
    ] {
        assert_eq!(rewritten(source).contains("lahf"), keeps, "{source}");
    }
}

#[test]
fn an_indirect_branch_spares_registers_that_are_in_use() {
    check(&[
        ("call *%rbx", "movl %ebx,%r11d; [andl $-32,%r11d; addq %fs:8,%r11; call *%r11]; .p2align 5"),
        ("jmp *8(%rax)", "movl %gs:8(%eax),%r11d; [andl $-32,%r11d; addq %fs:8,%r11; jmp *%r11]"),
        ("addq %rdx,%rax; jmp *%rax", "addq %rdx,%rax; [andl $-32,%eax; addq %fs:8,%rax; jmp *%rax]"),
        ("jmp *f@GOTPCREL(%rip)", "jmp f@PLT"),
    ]);
    let text = rewritten("jmp *(%rax); a: movq %r11,%r10; ret; .data; .quad a");
    assert!(text.starts_with("movl %gs:(%eax),%r10d"), "{text}");
}

#[test]
fn only_labels_whose_address_is_taken_start_bundles() {
    let text = rewritten(
        ".globl f; f: jne a; a: nop; b: nop; c: lea 1f(%rip),%eax; 1: nop; 1: nop
         .section .rodata; .long b-f; .section .debug_info; .quad c",
    );
    let aligned: Vec<_> = text.split(".p2align 5; ").skip(1).map(|rest| &rest[..1]).collect();
    assert_eq!(aligned, ["f", "b", "1"]);
}

#[test]
fn a_short_loop_is_kept_within_a_line() {
    check(&[(".p2align 4; a: decl %eax; jne a", ".p2align 4; .p2align 6,,11; a:; decl %eax; jne a")]);
}

#[test]
fn a_lone_string_move_needs_no_guard_unless_it_may_go_backwards() {
    check(&[("movsb", "mov %gs:(%esi),%r11b; mov %r11b,%gs:(%edi); leaq 1(%rsi),%rsi; leaq 1(%rdi),%rdi")]);
    assert!(rewritten("std; movsb").contains("addq %fs:8,%rdi; movsb]"));
}

#[test]
fn tables_leave_the_code_and_spelt_instructions_stay() {
    check(&[
        (
            "ud2; t: .long 1; .long 2; nop",
            "ud2; .pushsection .data.rel.ro,\"aw\"; t:; .long 1; .long 2; .popsection; nop",
        ),
        ("nop; t: .byte 0xf3,0x90", "nop; t:; [.byte 0xf3,0x90]"),
    ]);
}

#[test]
fn macros_are_expanded_first() {
    check(&[
        (
            ".macro get from, to=%rax; mov \\from,\\to; .endm; get (%rdi); get to=%rbx from=$1",
            "mov %gs:(%edi),%rax; mov $1,%rbx",
        ),
        (".irp n,8,9; incl (%r\\n); .endr", "incl %gs:(%r8d); incl %gs:(%r9d)"),
    ]);
}

#[test]
fn lines_strings_and_odd_bytes_come_through() {
    check(&[(
        "\u{feff}.data /* a\r\nb */\r\né: .ascii \"#;\\\"/*à\" # c\r\n.byte '#, ';'",
        ".data \n\né:; .ascii \"#;\\\"/*à\"\n.byte '#, ';'",
    )]);
}

#[test]
fn a_refusal_names_the_line_that_the_user_wrote() {
    for (source, start) in [
        ("nop\nint $0x80", "é.s:2: `int $0x80`"),
        (".file \"a.c\"\n# 7 \"b.h\" 1\nnop\nwrpkru\n# 0 \"\" 2", "b.h:8: `wrpkru`"),
        (".file \"a.c\"\nmovq %gs:0,%rax", "a.c, line 2 of its assembly"),
        ("jmp *%rax\n1: jne 1b\n.data\n.quad 1b", "é.s:1:"),
        (".macro m\nm\n.endm\nm", "é.s:4:"),
        (".intel_syntax", "é.s:1:"),
    ] {
        assert!(refusal(source).starts_with(start), "{}", refusal(source));
    }
}

#[test]
fn no_cut_of_a_file_panics() {
    let source = "é: .macro m a:vararg\nlea \\a,%rax\n.endm\nm 1(%rsp,%rax),2\nbt %rax,(%rdi)\nmov %fs:8(%rax),%rsp\n\
        jmp *'é\nrep;movsb (%rsi),%es:(%rdi)\n.section \"é\",\"x\"\n# 1 \"é\"\n.irpc x,é\ncall 1b\n.endr\nxchg (,%rax),{";
    for start in 0..source.len() {
        for end in start..source.len() {
            let _ = rewrite(b"a.s", &source.as_bytes()[start..end], &[]);
        }
    }
}
