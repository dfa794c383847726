//! The semaphore enclave, through `cloister sem` and its library. Each test has a service of its own.

mod applications;
mod board;
mod command;
mod guards;
mod library;
mod service;

fn main() -> std::process::ExitCode {
    let tests = [applications::tests(), board::tests(), command::tests(), guards::tests(), library::tests()];
    cloister_tests::suite::run(tests.into_iter().flatten().collect())
}
