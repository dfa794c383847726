// Every way into the monitor, and the moving of registers that Rust cannot name.

.arch armv8-a+fp+simd

// Turns on translation at EL2, and moves to this core's stack. It keeps x19.
.macro prepare_core
    ldr     x0, ={mair}
    msr     mair_el2, x0
    ldr     x0, ={tcr}
    msr     tcr_el2, x0
    adr     x0, own_table
    msr     ttbr0_el2, x0
    adr     x0, vectors
    msr     vbar_el2, x0
    tlbi    alle2
    dsb     sy
    isb
    ldr     x0, ={sctlr}
    msr     sctlr_el2, x0
    isb
    mrs     x0, mpidr_el1
    and     x0, x0, #0xff
    ldr     x1, =stacks + {stack}
    mov     x2, #{stack}
    madd    x0, x0, x2, x1
    mov     sp, x0
.endm

.section .text.start, "ax"
.global start
start:
    prepare_core
    ldr     x0, =bss_start
    ldr     x1, =image_end
1:  stp     xzr, xzr, [x0], #16
    cmp     x0, x1
    b.lo    1b
    bl      {first_core}
    mov     x19, #{linux}
    b       enter_linux

// Where PSCI starts another core. x0 is where Linux asked for it to start.
.global start_other_core
start_other_core:
    mov     x19, x0
    prepare_core

enter_linux:
    mov     x0, x19
    bl      {each_core}
    // Some have held parts of keys.
.irp number, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18
    mov     x\number, #0
.endr
    eret
.ltorg

// The monitor's own translation maps the first two GiB to themselves: devices, then memory. Of that, the block that
// holds its code is read-only, and no other can run.
.set NEVER_RUNS, 1 << 54
.set READ_ONLY, 1 << 7
.set BLOCK, (1 << 10) + (1 << 6) + 1
.set DEVICE, 1 << 2
.set SHARED, 3 << 8
.balign 4096
own_table:
    .quad   BLOCK + DEVICE + NEVER_RUNS, own_blocks + 3, 0, 0
.balign 4096
own_blocks:
.set address, {linux}
.rept 512
.if address == {guardian}
    .quad   address + BLOCK + SHARED + READ_ONLY
.else
    .quad   address + BLOCK + SHARED + NEVER_RUNS
.endif
.set address, address + (2 << 20)
.endr

// Interrupts go to EL1, so only a trap from below is expected.
.balign 2048
vectors:
.rept 8
    b       {unexpected}
    .balign 128
.endr
    b       trap
    .balign 128
.rept 7
    b       {unexpected}
    .balign 128
.endr

// Applies `ldp` or `stp` to x0 to x29, or to q0 to q31.
.macro pairs operation, kind, size, base, first, second, rest:vararg
    \operation \kind\first, \kind\second, [\base, #\first * \size]
.ifnb \rest
    pairs   \operation, \kind, \size, \base, \rest
.endif
.endm

trap:
    sub     sp, sp, #256
    pairs   stp, x, 8, sp, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29
    str     x30, [sp, #240]
    mov     x0, sp
    bl      {trap}
    pairs   ldp, x, 8, sp, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29
    ldr     x30, [sp, #240]
    add     sp, sp, #256
    eret

// (vectors, two words for FPSR and FPCR)
.global save_vectors
save_vectors:
    pairs   stp, q, 16, x0, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    mrs     x2, fpsr
    mrs     x3, fpcr
    stp     x2, x3, [x1]
    ret

// (vectors, FPSR, FPCR)
.global load_vectors
load_vectors:
    pairs   ldp, q, 16, x0, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    msr     fpsr, x1
    msr     fpcr, x2
    ret

// The secure vectors: all that runs at EL1 while a protected thread's tables are loaded.
.balign 4096
.global secure_vectors
secure_vectors:
.rept 16
    hvc     #0
    .balign 128
.endr
.balign 4096

.section .bss.stacks, "aw", @nobits
.balign 16
stacks:
    .space  {stack} * {cores}
