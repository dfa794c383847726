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

#[test]
fn arm64_differs_from_x86_64_only_where_linux_does() {
    let arm64 = super::aarch64::TABLE;
    assert!(arm64.is_sorted_by(|a, b| a.number < b.number));
    let shape = |call: &super::Signature, values| {
        let kinds = call.resolve(&values).map(|kind| if matches!(kind, Flags(_)) { U32 } else { kind });
        alloc::format!("{:?} {:?}", kinds.collect::<Vec<_>>(), call.returns)
    };
    let differs = |call: &&super::Signature| {
        let other = all().find(|other| other.name == call.name).unwrap();
        [1, 2, CLONE_SETTLS as usize].into_iter().any(|value| shape(call, [value; 6]) != shape(other, [value; 6]))
    };
    let names: Vec<_> = arm64.iter().filter(differs).map(|call| call.name).collect();
    assert_eq!(names, ["epoll_ctl", "epoll_pwait", "newfstatat", "fstat", "semctl", "clone", "epoll_pwait2"]);
}

/// Memory in which each word holds a tenth of its own address.
struct Tenths(Vec<(usize, usize, Direction)>);

impl super::Follower for Tenths {
    type Error = ();

    fn read<const N: usize>(&mut self, address: usize) -> Result<[u8; N], ()> {
        (address / 10).to_le_bytes().first_chunk().copied().filter(|_| address != 0).ok_or(())
    }

    fn touches(&mut self, start: usize, size: usize, direction: Direction) {
        self.0.push((start, size, direction));
    }

    fn updates(&mut self, address: usize, _: core::ops::RangeInclusive<u32>) {
        self.touches(address, 4, Out);
    }
}

#[test]
fn pointers_and_sizes_in_memory_are_followed() {
    let follow = |number: u32, values| {
        let mut memory = Tenths(Vec::new());
        lookup(number as usize).unwrap().follow(&values, &mut memory).map(|()| memory.0)
    };
    assert_eq!(follow(__NR_pselect6, [0, 0, 0, 0, 0, 800]).unwrap(), [(80, 8, In)]);
    assert_eq!(follow(__NR_ioctl, [3, 0x8912, 802, 0, 0, 0]).unwrap(), [(802, 4, Out), (81, 80, Out)]);
    assert_eq!(follow(__NR_futex_waitv, [802, 2, 0, 0, 0, 0]).unwrap(), [(81, 4, In), (83, 4, In)]);
    assert_eq!(follow(__NR_futex, [40, FUTEX_WAKE_OP as usize, 0, 0, 80, 0]).unwrap(), [(80, 4, InOut)]);
    assert_eq!(follow(__NR_futex, [40, FUTEX_WAKE as usize, 0, 0, 80, 0]).unwrap(), []);
    assert_eq!(follow(__NR_capget, [0; 6]), Err(()));
}
