//! `cloister cc` and `cloister c++`.

use std::env;

use cloister_toolchain::{Driver, Language};

/// Runs the compiler, if that is the subcommand. Its arguments are GCC's, so clap must not read them.
pub fn run_if_asked() -> Option<u8> {
    let mut arguments = env::args_os().skip(1);
    let language = match arguments.next()?.to_str()? {
        "cc" => Language::C,
        "c++" => Language::Cxx,
        _ => return None,
    };
    Some(Driver::open().and_then(|driver| driver.run(language, arguments.collect())).unwrap_or_else(|error| {
        crate::say_lines(error);
        // As for any other compiler's failure.
        1
    }))
}
