//! Links the image as a static PIE with no libc.

fn main() {
    let script = concat!("-T", env!("CARGO_MANIFEST_DIR"), "/../aead/section.ld");
    for argument in ["-nostdlib", "-static-pie", script] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
