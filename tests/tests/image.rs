//! The gate saves only xmm0 to xmm15, so each image of the kernel must leave all other vector and floating-point state alone.
//! The exception is AVX in the section `.aead`, which runs only while `cloister-aead` has saved registers 0 to 15.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::product::{self, Image};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    the_direct_image_has_no_avx_x87_or_mmx,
    the_enclave_image_has_no_avx_x87_or_mmx,
    the_enclave_image_names_no_folder_of_this_machine,
    the_check_finds_each_kind_of_instruction
];

struct Instruction {
    bytes: String,
    text: String,
    is_in_cipher: bool,
}

/// Each instruction in a file's code.
fn disassemble(file: &Path) -> Result<Vec<Instruction>> {
    let output = Command::new("objdump").args(["-d", "--insn-width=15"]).arg(file).run()?.success()?.stdout;
    let mut is_in_cipher = false;
    let instruction = |line: &str| {
        if let Some(section) = line.strip_prefix("Disassembly of section ") {
            is_in_cipher = section == ".aead:";
        }
        let (bytes, text) = line.split_once(":\t")?.1.split_once('\t')?;
        Some(Instruction { bytes: bytes.into(), text: text.into(), is_in_cipher })
    };
    Ok(output.lines().filter_map(instruction).collect())
}

/// The instructions that could change what the gate does not save.
fn forbidden(code: &[Instruction]) -> Vec<&str> {
    let is_prefix =
        |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let is_forbidden = |Instruction { bytes, text, is_in_cipher }: &&Instruction| {
        let opcode =
            bytes.split(' ').filter_map(|byte| u8::from_str_radix(byte, 16).ok()).find(|byte| !is_prefix(byte));
        let is_avx = matches!(opcode, Some(0xc4 | 0xc5));
        let is_avx_512 = opcode == Some(0x62) || text.contains("%k");
        let is_x87_or_mmx = matches!(opcode, Some(0x9b | 0xd8..=0xdf)) || text.contains("%mm");
        // What objdump cannot decode may be anything.
        is_avx && !is_in_cipher || is_avx_512 || is_x87_or_mmx || ["emms", "femms", "(bad)"].contains(&text.trim())
    };
    code.iter().filter(is_forbidden).map(|instruction| instruction.text.as_str()).collect()
}

fn the_direct_image_has_no_avx_x87_or_mmx() -> Result<()> {
    check(Image::Direct)
}

fn the_enclave_image_has_no_avx_x87_or_mmx() -> Result<()> {
    check(Image::Enclave)
}

/// It is measured, so it must be the same whoever builds it, and wherever.
fn the_enclave_image_names_no_folder_of_this_machine() -> Result<()> {
    let command = fs::read(product::binary()?)?;
    let image = &command[Image::Enclave.find(&command)?];
    let holds = |text: &str| memchr::memmem::find(image, text.as_bytes()).is_some();
    ensure!(holds("trusted/kernel/src/") && holds("/crates/"), "the image names no source file at all");
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("trusted");
    for folder in [&workspace.to_string_lossy(), "/registry/src/", "/lib/rustlib/"] {
        ensure!(!holds(folder), "the image names {folder}");
    }
    Ok(())
}

fn check(which: Image) -> Result<()> {
    let (command, scratch) = (fs::read(product::binary()?)?, Scratch::new()?);
    let image = scratch.path().join("image");
    fs::write(&image, &command[which.find(&command)?])?;

    let code = disassemble(&image)?;
    ensure!(code.iter().any(|found| found.text.starts_with("wrgsbase")), "this is not the image: it has no gate");
    let found = forbidden(&code);
    ensure!(found.is_empty(), "the image uses state that the gate does not save:\n{}", found.join("\n"));
    Ok(())
}

fn the_check_finds_each_kind_of_instruction() -> Result<()> {
    const ALLOWED: &str = "movups (%rax),%xmm15; pxor %xmm1,%xmm0; mov $0xc5,%al; xsave64 (%rax)
        .section .aead,\"ax\"; vpxor %ymm0,%ymm0,%ymm15; .text";
    const FORBIDDEN: [&str; 12] = [
        "vzeroupper",
        "vpxor %xmm0,%xmm0,%xmm0",
        "vmovdqu %fs:(%r8),%ymm0",
        "vpxord %xmm16,%xmm16,%xmm16",
        "kmovw %eax,%k1",
        "fld1",
        "fldt (%r8)",
        "movq %rax,%mm0",
        "emms",
        ".section .aead; vpxord %xmm16,%xmm16,%xmm16",
        ".section .aead; kmovw %eax,%k1",
        ".section .aead; fld1",
    ];
    let scratch = Scratch::new()?;
    let (source, object) = (scratch.path().join("code.s"), scratch.path().join("code.o"));
    for (extra, expected) in FORBIDDEN.map(|instruction| (instruction, 1)).into_iter().chain([("", 0)]) {
        fs::write(&source, format!("{ALLOWED}\n{extra}\n"))?;
        Command::new("as").arg(&source).arg("-o").arg(&object).run()?.success()?;
        let code = disassemble(&object)?;
        ensure!(forbidden(&code).len() == expected, "with \"{extra}\" the check found {:?}", forbidden(&code));
    }
    Ok(())
}
