//! Links the image as a static PIE with no libc.

fn main() {
    for argument in ["-nostdlib", "-static-pie"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
