//! An honest enclave, in each language and each mode.

use std::ffi::CStr;
use std::sync::{Barrier, Mutex};
use std::thread;

use cloister_capsule::abi::Refusal;
use cloister_capsule::{Error, Options};

use crate::build::image;
use crate::{cases, kinds, modes, options};

cases![
    every_kind_of_parameter_crosses,
    padding_stays_behind,
    structures_are_copied_deeply_and_cannot_grow,
    bad_sizes_are_refused_and_the_enclave_goes_on,
    calls_nest_as_the_edl_allows,
    threads_are_inside_at_once_and_share_the_buffers,
    a_crash_stops_the_enclave,
    a_panic_in_an_ocall_stops_the_enclave,
];

type Enclave = kinds::Enclave<Host>;

#[derive(Default)]
pub struct Host {
    /// What the innermost `bounce` does.
    at_bottom: Option<fn(&Enclave)>,
    meeting: Option<Barrier>,
    nested: Mutex<Vec<Result<i32, Error>>>,
}

impl kinds::Ocalls for Host {
    fn bounce(enclave: &Enclave, depth: i32, note: Option<&CStr>, twice: Option<&mut i32>) -> i32 {
        let rest = enclave.descend(depth - 1).unwrap_or(-1000);
        enclave.host.at_bottom.filter(|_| depth == 1).inspect(|action| action(enclave));
        // The nested calls have used the same parameter buffer.
        assert_eq!(note, Some(c"down"));
        *twice.unwrap() = 2 * depth;
        rest
    }

    fn set_errno(enclave: &Enclave) -> (i32, i32) {
        enclave.host.nested.lock().unwrap().extend([enclave.private_call(), enclave.descend(0)]);
        (-1, libc::EDOM)
    }
}

fn each_with(adjust: fn(&mut Options), host: fn() -> Host, test: impl Fn(&Enclave)) {
    for (name, mode) in ["kinds", "cloister-capsule-test-enclave"]
        .into_iter()
        .flat_map(|name| modes().iter().map(move |&it| (name, it)))
    {
        println!("{name}, {mode:?}");
        let mut options = options(mode);
        adjust(&mut options);
        test(&kinds::load(&image(name), &options, host()).unwrap());
    }
}

fn each(test: impl Fn(&Enclave)) {
    each_with(|_| {}, Host::default, test);
}

fn every_kind_of_parameter_crosses() {
    each(|enclave| {
        assert_eq!(enclave.scalars(1, 20, 0.5, kinds::BLUE, kinds::number { whole: 100 << 8 }), Ok(127.5));
        let (mut to, mut grid) = ([9; 4], [[0, 2, 0], [0, 0, 3]]);
        enclave.buffers(&[1, 2, 3], &mut to, 3, Some(&mut grid)).unwrap();
        assert_eq!((to, grid), ([3, 2, 1, 9], [[0, 2, 0], [0, 0, 5]]));
        enclave.buffers(&[], &mut [], 0, None).unwrap();
        let mut text = *b"hello\0!";
        assert_eq!(enclave.strings(&mut text, &[0x100, 0x1_0000, 0]), Ok(2));
        assert_eq!(&text, b"Xe\0lo\0!");
        let (mut cells, mut digest) = ([1, 2], [0; 4]);
        enclave.aliases(&mut cells, Some(&mut digest)).unwrap();
        assert_eq!((cells, &digest), ([1, 3], b"abcd"));
        assert_eq!(enclave.fail_outside(), Ok(libc::EDOM));
    });
}

fn padding_stays_behind() {
    each(|enclave| {
        let (mut ours, mut theirs) = ([0_u128; 3], [0; 2]);
        // SAFETY: zeros are such a struct, and the array has its size and alignment.
        enclave.leak(unsafe { ours.as_mut_ptr().cast::<kinds::padded>().as_mut() }, Some(&mut theirs)).unwrap();
        assert_eq!(ours, [0x5e5e_5e5e_5e5e_5e5e_0000_0000_0000_005e, 0x5e5e_5e5e_5e5e_5e5e_5e5e, 1]);
        assert_eq!(theirs, [0x5e, 0x5e5e_5e5e]);
    });
}

fn structures_are_copied_deeply_and_cannot_grow() {
    each(|enclave| {
        let call = |change| {
            let mut cells = [[1, 2, 3], [4, 5, 6]];
            let mut rows = cells.each_mut().map(|cells| kinds::row { length: 2, cells: cells.as_mut_ptr() });
            // SAFETY: each pointer has room for its length.
            let outcome =
                unsafe { enclave.deep(Some(&mut kinds::sheet { length: 2, rows: rows.as_mut_ptr() }), change) };
            (outcome, rows[0].length, cells)
        };
        assert_eq!(call(1), (Err(Refusal::BadArgument.into()), 2, [[1, 2, 3], [4, 5, 6]]));
        assert_eq!(call(0), (Ok(()), 2, [[2, 4, 3], [8, 10, 6]]));
        assert_eq!(call(-1), (Ok(()), 1, [[2, 2, 3], [8, 10, 6]]));
    });
}

fn bad_sizes_are_refused_and_the_enclave_goes_on() {
    each_with(
        |options| options.buffer_size = 4 << 20,
        Host::default,
        |enclave| {
            let bad = || Err(Refusal::BadArgument.into());
            assert_eq!(enclave.buffers(&[1], &mut [0], 2, None), bad());
            assert_eq!(enclave.buffers(&[1; 0x1_0000], &mut [0; 0x1_0000], -1, None), bad());
            assert_eq!(enclave.strings(&mut [b'a'; 4], &[0]).map(drop), bad());
            let mut row = kinds::row { length: 1 << 63, cells: &mut 0 };
            // SAFETY: the length overflows, so the pointer is not followed.
            assert_eq!(unsafe { enclave.deep(Some(&mut kinds::sheet { length: 1, rows: &mut row }), 0) }, bad());
            let bytes = vec![3; 4 << 20];
            assert_eq!(enclave.sum(&bytes, bytes.len()), Err(Refusal::TooLarge.into()));
            // The enclave's heap gives a block of this size pages of its own, and then gives them back.
            assert_eq!(enclave.sum(&bytes, 2 << 20), Ok(6 << 20));
        },
    );
}

fn calls_nest_as_the_edl_allows() {
    let host = || Host {
        at_bottom: Some(|enclave| {
            enclave.host.nested.lock().unwrap().extend([enclave.private_call(), enclave.fail_outside()])
        }),
        ..Host::default()
    };
    each_with(
        |options| options.threads = 1,
        host,
        |enclave| {
            let refused = || Err(Refusal::NotAllowed.into());
            assert_eq!(enclave.private_call(), refused());
            assert_eq!(enclave.descend(31), Ok(31 * 32 / 2));
            enclave.host.nested.lock().unwrap().clear();
            assert_eq!((enclave.descend(2), enclave.fail_outside()), (Ok(3), Ok(libc::EDOM)));
            assert_eq!(*enclave.host.nested.lock().unwrap(), [Ok(7), refused(), refused(), refused()]);
            // The 33rd is refused.
            assert_eq!(enclave.descend(40), Ok((9..=40).sum::<i32>() - 1000));
        },
    );
}

fn threads_are_inside_at_once_and_share_the_buffers() {
    let at_bottom: fn(&Enclave) = |enclave| _ = enclave.host.meeting.as_ref().map(Barrier::wait);
    for &mode in modes() {
        let host = Host { at_bottom: Some(at_bottom), meeting: Some(Barrier::new(4)), ..Host::default() };
        let enclave = &kinds::load(&image("kinds"), &options(mode), host).unwrap();
        thread::scope(|scope| {
            for depth in 1..=8 {
                scope.spawn(move || {
                    assert_eq!(enclave.descend(depth), Ok((1..=depth).sum()));
                    let bytes = [u8::try_from(depth).unwrap(); 5000];
                    (0..50).for_each(|_| assert_eq!(enclave.sum(&bytes, 5000), Ok(5000 * u64::from(bytes[0]))));
                });
            }
        });
    }
}

fn a_crash_stops_the_enclave() {
    each(|enclave| {
        let error = enclave.crash().unwrap_err();
        assert!(matches!(&error, Error::Failed(text) if text.contains("raised exception 6 at offset")), "{error}");
        assert_eq!(enclave.descend(0), Err(error));
    });
}

fn a_panic_in_an_ocall_stops_the_enclave() {
    let host = || Host { at_bottom: Some(|_| panic!("on purpose")), ..Host::default() };
    each_with(
        |_| {},
        host,
        |enclave| {
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| enclave.descend(1))).is_err());
            assert_eq!(enclave.descend(0), Err(Error::Failed("one of the host's OCALLs panicked".into())));
        },
    );
}
