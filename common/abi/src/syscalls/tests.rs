//! Checks that the table is whole and agrees with itself.

use alloc::vec::Vec;

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::TCGETS;

use super::shorthand::*;
use super::{all, lookup};

fn kind(number: u32, index: usize, values: [u32; 6]) -> Argument {
    lookup(number as usize).unwrap().resolve(&values.map(|value| value as usize)).nth(index).unwrap()
}

#[test]
fn every_number_has_its_row_in_order() {
    let expected = (0..=__NR_uretprobe).chain(__NR_pidfd_send_signal..=__NR_file_setattr);
    assert!(all().map(|call| call.number).eq(expected.map(|number| number as usize)));
    assert_eq!(lookup(257).unwrap().name, "openat");
    assert!(lookup(400).is_none() && lookup(usize::MAX).is_none());
}

#[test]
fn every_length_names_an_argument_that_can_give_it() {
    for call in all() {
        assert!(call.arguments.len() <= 6, "{}", call.name);
        for command in (0..64).chain(0x5400..0x5460) {
            let kinds: Vec<_> = call.resolve(&[command; 6]).collect();
            for kind in &kinds {
                let sound = match *kind {
                    Depends(_) => false,
                    Memory(_, Fixed(len), _) => len > 0,
                    Memory(_, Behind(index), _) => matches!(kinds[usize::from(index)], Memory(InOut, Fixed(4), Ints)),
                    Memory(In | InOut, Returned { .. }, _) => false,
                    Memory(_, Counted { count, .. } | Returned { count, .. } | Bits { count, .. }, _)
                    | Memory(_, Pages(count) | Iovecs(count) | Messages(count), _) => {
                        call.count(count, &[1; 6]) == Some(1)
                    }
                    _ => true,
                };
                assert!(sound, "{}: {kind:?}", call.name);
            }
        }
    }
}

#[test]
fn a_count_has_the_width_that_linux_reads() {
    let count = |number: u32, index, value| lookup(number as usize).unwrap().count(index, &[value; 6]);
    assert_eq!(count(__NR_read, 2, 1 << 32 | 5), Some(1 << 32 | 5));
    assert_eq!(count(__NR_getdents64, 2, 1 << 32 | 5), Some(5));
    assert_eq!(count(__NR_readlink, 2, 0xffff_ffff), None);
}

#[test]
fn a_command_chooses_the_kind() {
    assert!(matches!(kind(__NR_ioctl, 2, [0, TCGETS, 0, 0, 0, 0]), Memory(Out, Fixed(36), _)));
    assert!(matches!(kind(__NR_ioctl, 2, [0, 0x1234, 0, 0, 0, 0]), Opaque));
    assert!(matches!(kind(__NR_fcntl, 2, [0, F_GETLK, 0, 0, 0, 0]), Memory(InOut, Fixed(32), _)));
    assert!(matches!(kind(__NR_futex, 3, [0, FUTEX_WAIT_PRIVATE, 0, 0, 0, 0]), Memory(In, Fixed(16), Time)));
    assert!(matches!(kind(__NR_futex, 3, [0, FUTEX_REQUEUE, 0, 0, 0, 0]), U32));
    assert!(matches!(kind(__NR_clone, 2, [SIGCHLD, 0, 0, 0, 0, 0]), Unused));
    assert!(matches!(kind(__NR_clone, 2, [CLONE_PIDFD, 0, 0, 0, 0, 0]), Memory(Out, Fixed(4), _)));
}

#[test]
fn sizes_are_the_kernels_and_not_the_c_librarys() {
    for (number, index, size) in [(__NR_stat, 1, 144), (__NR_rt_sigaction, 1, 32), (__NR_epoll_ctl, 3, 12)] {
        assert!(matches!(kind(number, index, [0; 6]), Memory(_, Fixed(len), _) if len == size), "{number}");
    }
}
