//! The enclave of `guests/kinds.edl`, in Rust.

#![no_std]
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure stops the enclave, and so fails the test")]

include!("../../guests/foreign.rs");
include!(concat!(env!("OUT_DIR"), "/kinds_t.rs"));

cloister_capsule_runtime::capsule!(kinds, Kinds);

struct Kinds;

impl kinds::Ecalls for Kinds {
    fn scalars(a: u8, b: u64, c: f32, d: kinds::colour, e: kinds::number) -> f64 {
        // SAFETY: both members fill the union.
        f64::from(a) + b as f64 + f64::from(c) + f64::from(d) + f64::from(unsafe { e.bytes[1] })
    }

    fn buffers(from: &[i32], to: &mut [i32], _: length_t, grid: Option<&mut [[i16; 3]; 2]>) {
        to.iter_mut().zip(from.iter().rev()).for_each(|(to, from)| *to += from);
        if let Some(grid) = grid {
            grid[1][2] += grid[0][1];
        }
    }

    fn strings(text: &mut [u8], wide: &[i32]) -> usize {
        (text[0], text[2]) = (b'X', 0);
        wide.len() - 1
    }

    fn aliases(cells: &mut [u32], digest: Option<&mut digest_t>) {
        cells[1] += cells[0];
        *digest.unwrap() = *b"abcd";
    }

    fn leak(ours: Option<&mut kinds::padded>, theirs: Option<&mut gapped_t>) {
        let ours = core::ptr::from_mut(ours.unwrap());
        // SAFETY: the one member that does not take any bytes is set afterwards.
        unsafe {
            ours.write_bytes(0x5e, 1);
            (*ours).r#type = true;
        }
        *theirs.unwrap() = [0x5e, 0x5e5e_5e5e];
    }

    fn deep(sheet: Option<&mut kinds::sheet>, change: i32) {
        let sheet = sheet.unwrap();
        // SAFETY: the test passes no null pointer, and the runtime made each as long as its count.
        unsafe {
            let rows = core::slice::from_raw_parts_mut(sheet.rows, sheet.length.try_into().unwrap());
            rows.iter().flat_map(|row| core::slice::from_raw_parts_mut(row.cells, row.length)).for_each(|it| *it *= 2);
            rows[0].length = rows[0].length.wrapping_add_signed(change as isize);
        }
    }

    fn sum(bytes: &[u8], _: usize) -> u64 {
        bytes.iter().copied().map(u64::from).sum()
    }

    fn descend(depth: i32) -> i32 {
        let mut twice = 0;
        let rest = if depth > 0 { kinds::bounce(depth, Some(c"down"), Some(&mut twice)).unwrap() } else { 0 };
        rest + twice / 2
    }

    fn fail_outside() -> i32 {
        kinds::set_errno().unwrap().1
    }

    fn private_call() -> i32 {
        7
    }

    fn crash() {
        // SAFETY: it only raises an exception.
        unsafe { core::arch::asm!("ud2") }
    }
}
