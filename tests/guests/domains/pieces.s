# Pieces of code for pieces.h, one to a page and in the order of its list. They go through the plain assembler, so that they
# are exactly these instructions.

        .macro piece
        .p2align 12, 0xf4
        .endm

        .macro set_stack register
        mov \register, %esp
        add %fs:8, %rsp
        .endm

        .macro system_call
        .p2align 5
        lea 1f(%rip), %ecx
0:      jmp *%fs:16
        jmp 0b
1:      .p2align 5
        .endm

        .macro return
        .p2align 5
        pop %rcx
        add $31, %ecx
        and $-32, %ecx
        add %fs:8, %rcx
        jmp *%rcx
        .endm

# HIDING: bytes 8 to 11 are `int3` to whoever gets there. The instruction after them is at 12, and a guard's second is at 15.
        .fill 7, 1, 0x90
        mov $0xcccccccc, %eax
        and $-32, %eax
        add %fs:8, %rax
        jmp *%rax

# SPIN(flag): sets the flag, and stays at byte 8.
        piece
        movl $1, %gs:(%edi)
0:      jmp 0b

# CALL_GATE(first, second, third, number, where to go on)
        piece
        mov %ecx, %eax
        mov %r8d, %ecx
        jmp *%fs:16

# CALL_ON_STACK(rsp): getpid, with that stack pointer.
        piece
        mov %esp, %edx
        set_stack %edi
        mov $39, %eax
        system_call
        set_stack %edx
        return

# REACH_UP(rsp) and REACH_DOWN(rsp): store as far from that stack pointer as an instruction can.
        piece
        set_stack %edi
        mov %rax, 0x7ffffff8(%rsp)
        ud2
        piece
        set_stack %edi
        mov %rax, -0x80000000(%rsp)
        ud2

# FILL(start, count): stores that many ones.
        piece
        mov %esi, %ecx
        mov $1, %eax
        .p2align 5
        mov %edi, %edi
        add %fs:8, %rdi
        rep stosb
        return

# GUARDS(flag, buffer): runs through each kind of guard until the flag is set. Returns 0 if each did what it should.
        piece
        mov %edi, %r8d
        mov %esi, %r9d
        mov %esp, %r10d
        xor %r11d, %r11d
        .p2align 5
again:  lea -64(%r10), %eax
        set_stack %eax
        sub %esp, %eax
        or %eax, %r11d
        .p2align 5
        set_stack %r10d
        mov %r9d, %edi
        mov $8, %ecx
        .p2align 5
        mov %edi, %edi
        add %fs:8, %rdi
        rep stosb
        sub %r9d, %edi
        xor $8, %edi
        or %edi, %r11d
        .p2align 5
        lea 2f(%rip), %eax
        and $-32, %eax
        add %fs:8, %rax
        jmp *%rax
        .p2align 5, 0xf4
2:      cmpl $0, %gs:(%r8d)
        je again
        mov %r11d, %eax
        return

# SNAPSHOTS(before, after, number, first): makes a system call between two snapshots, each of FXSAVE's 512 bytes and then the
# registers that a system call keeps.
        .macro snapshot place
        .p2align 5
        fxsave64 %gs:(\place)
        .set at, 512
        .irp register, rbx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r12, r13, r14, r15
        .p2align 4
        mov %\register, %gs:at(\place)
        .set at, at + 8
        .endr
        .endm

        piece
        mov %edi, %r8d
        mov %esi, %r9d
        mov %edx, %eax
        mov %rcx, %rdi
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        .p2align 3
        pcmpeqd %xmm\n, %xmm\n
        .endr
        snapshot %r8d
        system_call
        snapshot %r9d
        .p2align 5
        mov %rcx, %gs:at(%r9d)
        mov %r11, %gs:at+8(%r9d)
        return
        piece
