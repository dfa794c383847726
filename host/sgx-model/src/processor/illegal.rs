//! The instructions that raise #UD in an enclave.

/// The most bytes that an instruction has.
pub const LONGEST_INSTRUCTION: usize = 15;

/// An instruction, from its opcode on.
pub fn without_prefixes(bytes: &[u8]) -> &[u8] {
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    &bytes[bytes.iter().take_while(is_prefix).count()..]
}

/// Whether the instruction that starts these bytes is one of them.
pub fn is_illegal(bytes: &[u8], forbids_rdtsc: bool) -> bool {
    // The middle bits of a ModRM byte, which extend some opcodes.
    let extension = |byte: u8| byte >> 3 & 7;
    match *without_prefixes(bytes) {
        // ins, outs, in and out.
        [0x6c..=0x6f | 0xe4..=0xe7 | 0xec..=0xef, ..] => true,
        // mov to a segment register, far ret, int n and iret.
        [0x8e | 0xca | 0xcb | 0xcd | 0xcf, ..] => true,
        // Far call and far jmp.
        [0xff, modrm, ..] => matches!(extension(modrm), 3 | 5),
        // syscall, rdpmc, sysenter, getsec, pop fs, cpuid, pop gs, lss, lfs and lgs.
        [0x0f, 0x05 | 0x33 | 0x34 | 0x37 | 0xa1 | 0xa2 | 0xa9 | 0xb2 | 0xb4 | 0xb5, ..] => true,
        // rdtsc and rdtscp.
        [0x0f, 0x31, ..] | [0x0f, 0x01, 0xf9, ..] => forbids_rdtsc,
        // sldt and str.
        [0x0f, 0x00, modrm, ..] => extension(modrm) < 2,
        // vmcall and vmfunc.
        [0x0f, 0x01, 0xc1 | 0xd4, ..] => true,
        // sgdt and sidt, which take only memory, and smsw.
        [0x0f, 0x01, modrm, ..] => extension(modrm) < 2 && modrm < 0xc0 || extension(modrm) == 4,
        _ => false,
    }
}
