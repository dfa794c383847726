//! Named tests that can report themselves as skipped, with the reason.

use std::fmt;
use std::process::ExitCode;

pub use libtest_mimic::Trial;
use libtest_mimic::{Arguments, Completion};

use crate::configuration::System;

/// The error with which a test says that it cannot run here, and why.
#[derive(Debug)]
pub struct Skip(pub &'static str);

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for Skip {}

/// Makes a test that fails on any error but [`Skip`].
pub fn test(name: impl Into<String>, body: impl FnOnce() -> anyhow::Result<()> + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match body() {
        Ok(()) => Ok(Completion::Completed),
        Err(error) => match error.downcast_ref::<Skip>() {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => Err(format!("{error:#}").into()),
        },
    })
}

/// Runs the tests that the command line selects.
pub fn run(tests: Vec<Trial>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}

/// Makes one test for each platform, or just one if `CLOISTER_PLATFORM` has chosen the platform for all.
pub fn on_each_platform(name: &str, body: fn(System) -> anyhow::Result<()>) -> Vec<Trial> {
    let on = |(group, systems): (_, &'static [System])| test(format!("{group}{name}"), move || body(systems[0]));
    System::groups().into_iter().map(on).collect()
}

/// Makes a list of tests, named `MODULE::FUNCTION`. A function in `on_each_platform` is given the [`System`] to run on.
#[macro_export]
macro_rules! tests {
    ($(once: [$($once:ident),* $(,)?] $(,)?)? $(on_each_platform: [$($each:ident),* $(,)?] $(,)?)?) => {{
        let name = |function| format!("{}::{function}", module_path!().rsplit("::").next().unwrap_or_default());
        let mut tests = Vec::new();
        $(tests.extend([$($crate::suite::test(name(stringify!($once)), $once)),*]);)?
        $($(tests.extend($crate::suite::on_each_platform(&name(stringify!($each)), $each));)*)?
        tests
    }};
}

/// Defines a `main` that runs these functions as tests.
#[macro_export]
macro_rules! suite {
    ($($function:ident),+ $(,)?) => {
        fn main() -> std::process::ExitCode {
            $crate::suite::run(vec![$($crate::suite::test(stringify!($function), $function)),+])
        }
    };
}
