//! Named tests that can report themselves as skipped, with the reason.

use std::fmt;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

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

/// Defines a `main` that runs these functions as tests.
#[macro_export]
macro_rules! suite {
    ($($function:ident),+ $(,)?) => {
        fn main() -> std::process::ExitCode {
            $crate::suite::run(vec![$($crate::suite::test(stringify!($function), $function)),+])
        }
    };
}
