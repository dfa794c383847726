//! Has the C compiler compare our definitions with Linux's own header.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use cloister_sgx_abi::linux::*;

#[test]
fn the_header_agrees() {
    let mut source = String::from("#include <stddef.h>\n#include <asm/sgx.h>\n");
    let mut equal = |theirs: &str, ours: usize| source += &format!("_Static_assert({theirs} == {ours}, \"\");\n");
    macro_rules! same {
        (request $ours:ty, $theirs:literal: $($field:ident),*) => {
            equal(concat!("SGX_IOC_ENCLAVE_", $theirs).to_uppercase().as_str(), <$ours>::NUMBER as usize);
            same!($ours, $theirs: $($field),*);
        };
        ($ours:ty, $theirs:literal: $($field:ident),*) => {
            equal(concat!("sizeof(struct sgx_enclave_", $theirs, ")"), size_of::<$ours>());
            $(equal(
                concat!("offsetof(struct sgx_enclave_", $theirs, ", ", stringify!($field), ")"),
                offset_of!($ours, $field),
            );)*
        };
    }
    same!(request Create, "create": src);
    same!(request AddPages, "add_pages": src, offset, length, secinfo, flags, count);
    same!(request Init, "init": sigstruct);
    same!(request RestrictPermissions, "restrict_permissions": offset, length, permissions, result, count);
    same!(request ModifyTypes, "modify_types": offset, length, page_type, result, count);
    same!(request RemovePages, "remove_pages": offset, length, count);
    same!(Run, "run": tcs, function, exception_vector, exception_error_code, exception_addr, user_handler, user_data,
        reserved);
    equal("SGX_PAGE_MEASURE", PAGE_MEASURE.try_into().unwrap());

    let mut gcc = Command::new("gcc").args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    gcc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(gcc.wait().unwrap().success());
}
