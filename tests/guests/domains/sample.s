# A whole domain program of version 1, written by hand. It prints a line and exits with 0.
# sample-version-1 was made from it, and must never be made again: it shows that old binaries still run.
#
#     as sample.s -o sample.o && ld -s -z separate-code -z noexecstack sample.o -o sample-version-1

        .macro system_call
        .p2align 5
        lea 1f(%rip), %ecx
0:      jmp *%fs:16
        jmp 0b
1:
        .endm

        .text
        .globl _start
_start:
        # The tests put other instructions here.
        .p2align 5
        mov $print, %eax
        and $-32, %eax
        add %fs:8, %rax
        call *%rax
        .p2align 5
        mov $231, %eax
        xor %edi, %edi
        system_call

        .p2align 5
print:  mov $1, %eax
        mov $1, %edi
        mov $line, %esi
        mov %gs:-4(%esi), %edx
        system_call
        .p2align 5
        pop %rcx
        add $31, %ecx
        and $-32, %ecx
        add %fs:8, %rcx
        jmp *%rcx
        .p2align 12, 0xf4

        .section .rodata
        .long end - line
line:   .ascii "hello from a domain\n"
end:

        .section .note.cloister, "a", @note
        .p2align 2
        .long 9, 8, 1
        .asciz "Cloister"
        .p2align 2
        .long 1, 0
