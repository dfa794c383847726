# What the fuzzer mutates besides compiled code: each guard, and the instructions that come nearest to a rule.
# Each line is a bundle that verifies.
        .macro seed statements:vararg
        .irp statement, \statements
        \statement
        .endr
        .p2align 5
        .endm

        seed "and $-32,%eax", "add %fs:8,%rax", "jmp *%rax"
        seed "mov %gs:(%ebx),%r11", "and $-32,%r11d", "add %fs:8,%r11", "call *%r11"
        seed "pop %rcx", "add $31,%ecx", "and $-32,%ecx", "add %fs:8,%rcx", "jmp *%rcx"
        seed "jz 1f", "inc %edx", "1: and $-32,%edx", "add %fs:8,%rdx", "jmp *%rdx"
        seed "jmp 1f", "mov $0x07892e2e,%eax", "1: mov %gs:(%esi),%rdx"
        seed "jnz 1f", "1: mov %rax,%gs:(%edi)", "js 2f", "2: mov %gs:(%esi),%rdx"
        seed "call 1f", "1: pop %rax", "mov %rax,%gs:(%eax)"

        seed "mov %ebp,%esp", "add %fs:8,%rsp", "pop %rbp"
        seed "sub %eax,%esp", "add %fs:8,%rsp", "push %rbx"
        seed "and $-64,%esp", "add %fs:8,%rsp", "mov %rax,0x7fffffff(%rsp)"
        seed "jc 1f", "1: mov %gs:(%eax),%esp", "add %fs:8,%rsp", "mov -0x80000000(%rsp),%rax"
        seed "mov $99,%ecx", "1: sub $0x10000000,%rsp", "push %rax", "loop 1b"
        seed "mov $99,%ecx", "1: lea 0x8000000(%rsp),%rsp", "mov (%rsp),%rax", "loop 1b"
        seed "pushf", "pop 8(%rsp)", "push %gs:(%eax)", "push %rsp", "popw %ax"
        seed "xchg %rax,%rbx", "xadd %rcx,%gs:(%edx)", "mulx %rax,%rbx,%rbp", "cmovz %rsp,%rbp"
        seed "movq %xmm0,%rbp", "pextrq $1,%xmm1,%rbx", "cvttsd2si %xmm2,%rbp", "bsf %eax,%ebp"

        seed "mov %edi,%edi", "add %fs:8,%rdi", "rep stosq"
        seed "std", "mov %esi,%esi", "add %fs:8,%rsi", "mov %edi,%edi", "add %fs:8,%rdi", "rep movsb"
        seed "jp 1f", "1: mov %esi,%esi", "add %fs:8,%rsi", "lodsq"
        seed "mov %edi,%edi", "add %fs:8,%rdi", "mov %esi,%esi", "add %fs:8,%rsi", "repz cmpsb"

        seed "mov %gs:(%eax),%rbx", "mov %rcx,%gs:(%edx)", "mov %gs:-8(%esi,%edi,8),%r8"
        seed "mov %fs:0,%rax", "add %fs:8,%rbx", "mov %gs:(%ebx),%rcx"
        seed "mov 0x7fffffff(%rip),%rax", "mov %rax,-0x80000000(%rip)"
        seed "btc %r8d,(%rsp)", "bt %r9d,(%rsp)", "bt %r10d,%gs:(%ebx)", "lock bts %r11d,%gs:(%edx)"
        seed "lock cmpxchg16b %gs:(%edi)", "movbe %gs:(%esi),%rax", "prefetcht0 %gs:(%eax)", "clflush %gs:(%ebx)"
        seed "fldt %gs:(%eax)", "fistpq %gs:(%ebx)", "fnstenv %gs:(%ecx)", "movq %gs:(%edx),%mm0"
        seed "fxsave %gs:(%eax)", "fxrstor %gs:(%eax)", "ldmxcsr %gs:(%ebx)"
        seed "movups %gs:(%eax),%xmm0", "movntdq %xmm1,%gs:(%ebx)", "pcmpistri $0,%gs:(%ecx),%xmm2"
        seed "vmovdqu %gs:(%eax),%ymm0", "vpmaskmovq %ymm1,%ymm2,%gs:(%ebx)", "shlx %rax,%gs:(%ecx),%rdx"
        seed "kmovq %rax,%k1", "vmovdqu64 %gs:(%ebx),%zmm0{%k1}", "vpcompressq %zmm1,%gs:64(%ecx){%k1}"
