//! The process that holds a confined enclave. Only the library starts it.

fn main() -> std::process::ExitCode {
    cloister_capsule::cell_main()
}
