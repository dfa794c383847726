//! Lines for ordinary calls and for hostile ones.

use alloc::format;
use alloc::string::String;

use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

use super::{format_arguments, format_result, must_format_before};
use crate::{Errno, signal_name, syscalls};

/// Where a test's memory starts.
const BASE: usize = 0x1000;
const CWD: usize = AT_FDCWD.cast_unsigned() as usize;

fn reader(memory: &[u8]) -> impl Fn(usize, &mut [u8]) -> usize {
    |at, buffer| {
        let rest = memory.get(at.wrapping_sub(BASE)..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        len
    }
}

fn format_call(
    number: usize,
    args: &[usize; 6],
    result: Option<Result<usize, Errno>>,
    read: &dyn Fn(usize, &mut [u8]) -> usize,
) -> String {
    format_arguments(number, args, result, read) + &format_result(number, result)
}

fn line(number: u32, args: &[usize], result: Result<usize, Errno>, memory: &[u8]) -> String {
    let args = core::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    format_call(number as usize, &args, Some(result), &reader(memory))
}

#[test]
fn flags_and_commands_have_names() {
    let open = |flags: u32, mode| line(__NR_openat, &[CWD, BASE, flags as usize, mode], Ok(3), b"/etc/passwd\0");
    assert_eq!(open(O_CLOEXEC, 0), r#"openat(AT_FDCWD, "/etc/passwd", O_RDONLY|O_CLOEXEC, 0) = 3"#);
    assert!(open(O_RDWR | O_TMPFILE | 1 << 30, 0o644).ends_with(" O_RDWR|O_TMPFILE|0x40000000, 0644) = 3"));
    assert_eq!(
        line(__NR_mmap, &[0, 8192, 3, 0x22, usize::MAX], Ok(0x7000), b""),
        "mmap(NULL, 8192, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x7000"
    );
    assert_eq!(line(__NR_mprotect, &[BASE, 1, 0], Ok(0), b""), "mprotect(0x1000, 1, PROT_NONE) = 0");
    assert_eq!(line(__NR_fcntl, &[3, 1, 99], Ok(1), b""), "fcntl(3, F_GETFD) = 1");
    assert_eq!(line(__NR_clone, &[0x4111], Ok(9), b""), "clone(SIGCHLD|CLONE_VM|CLONE_VFORK, NULL) = 9");
    assert_eq!(line(__NR_umask, &[0o77], Ok(0o22), b""), "umask(077) = 022");
}

#[test]
fn signals_have_names() {
    assert!((0..70).all(|signal| signal_name(signal).is_some() == (1..32).contains(&signal)));
    for (signal, name) in [(0, "0"), (11, "SIGSEGV"), (34, "SIGRT_2"), (65, "65")] {
        assert_eq!(line(__NR_kill, &[usize::MAX, signal], Ok(0), b""), format!("kill(-1, {name}) = 0"));
    }
}

#[test]
fn output_is_shown_only_as_far_as_it_was_written() {
    let read = |result| line(__NR_read, &[3, BASE, 4096], result, &[b'x'; 64]);
    assert_eq!(read(Ok(2)), r#"read(3, "xx", 4096) = 2"#);
    assert_eq!(read(Ok(1234)), format!(r#"read(3, "{}"..., 4096) = 1234"#, "x".repeat(32)));
    assert_eq!(read(Err(Errno::EBADF)), "read(3, 0x1000, 4096) = -1 EBADF");
    assert_eq!(read(Err(Errno::ERESTARTSYS)), "read(3, 0x1000, 4096) = ? ERESTARTSYS");
    assert_eq!(line(__NR_pipe, &[BASE], Ok(0), [3, 4].as_bytes()), "pipe([3, 4]) = 0");

    let memory = [[BASE + 32, 2, BASE + 34, 4].as_bytes(), b"abcdef"].concat();
    assert_eq!(line(__NR_readv, &[0, BASE, 2], Ok(3), &memory), r#"readv(0, ["ab", "c"], 2) = 3"#);
    assert_eq!(line(__NR_writev, &[1, BASE, 2], Ok(3), &memory), r#"writev(1, ["ab", "cdef"], 2) = 3"#);
}

#[test]
fn text_is_escaped_and_bounded() {
    let chdir = |memory| line(__NR_chdir, &[BASE], Ok(0), memory);
    assert_eq!(chdir(b"a\n\x1b[2J\"\\\xc3\xa9\0"), r#"chdir("a\n\x1b[2J\"\\\xc3\xa9") = 0"#);
    assert_eq!(chdir(&[b'x'; 9999]), format!(r#"chdir("{}"...) = 0"#, "x".repeat(256)));
    assert_eq!(chdir(b"runs off the end"), "chdir(0x1000) = 0");
}

#[test]
fn execve_is_formatted_in_halves_without_its_environment() {
    let number = __NR_execve as usize;
    assert!(must_format_before(number) && !must_format_before(__NR_read as usize));
    let memory = [[BASE + 24, 5, 0].as_bytes(), b"sh\0"].concat();
    let first = format_arguments(number, &[BASE + 24, BASE, BASE, 0, 0, 0], None, &reader(&memory));
    assert_eq!(first + &format_result(number, Some(Ok(0))), r#"execve("sh", ["sh", 0x5], 0x1000) = 0"#);
}

#[test]
fn calls_with_no_result_or_no_name_still_get_a_line() {
    assert_eq!(format_call(__NR_exit_group as usize, &[0; 6], None, &reader(b"")), "exit_group(0) = ?");
    assert_eq!(line(__NR_fork, &[], Err(Errno::ERESTARTNOINTR), b""), "fork() = ? ERESTARTNOINTR");
    assert_eq!(line(999, &[1], Err(Errno::ENOSYS), b""), "syscall_999(0x1, 0x0, 0x0, 0x0, 0x0, 0x0) = -1 ENOSYS");
}

#[test]
fn any_call_gives_one_bounded_printable_line() {
    let values = [0, 1, 16, BASE, 1 << 31, u32::MAX as usize, 1 << 63, usize::MAX - 3, usize::MAX];
    let mut state = 1_usize;
    let mut pick = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        values[(state >> 33) % values.len()]
    };
    for call in syscalls::all() {
        for fill in [0, b'\n', 0x1b, 0x9b, 0xff].repeat(10) {
            let endless = |_, buffer: &mut [u8]| {
                buffer.fill(fill);
                buffer.len()
            };
            let line = format_call(call.number, &core::array::from_fn(|_| pick()), Some(Ok(pick())), &endless);
            assert!(line.len() < 20_000 && line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
        }
    }
}
