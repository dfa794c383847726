//! Runs the recipes in `examples/` as a user would: from a copy of the folder, with `cloister` on `PATH`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::configuration::User;
use crate::product;
use crate::run::Run;
use crate::scratch::Scratch;
use crate::suite::{self, Skip};

/// A copy of one recipe, and the user who runs it.
pub struct Example {
    /// Its working folder is the copy, which belongs to the user.
    pub scratch: Scratch,
    /// Who runs the recipe.
    pub user: User,
}

impl Example {
    /// Copies `examples/NAME`, and puts `cloister` where the user can run it.
    pub fn new(name: &str, user: User) -> Result<Self> {
        let this = Self { scratch: Scratch::new()?, user };
        this.scratch.install(product::binary()?, "cloister")?;
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name);
        // The clone may be closed to the user, so the copy that they own is made from a second one.
        let staged = this.scratch.path().join("original");
        Command::new("cp").arg("-R").arg(original).arg(&staged).run()?.success().context("no such example")?;
        Command::new("chmod").args(["-R", "a+rX"]).arg(&staged).run()?.success()?;
        user.command(&this.scratch, "cp")?.arg("-RT").arg(staged).arg(".").run()?.success()?;
        Ok(this)
    }

    /// The copy, where the recipe starts.
    pub fn folder(&self) -> PathBuf {
        self.scratch.work()
    }

    /// A command that runs the recipe's `run.sh`.
    pub fn script(&self) -> Result<Command> {
        self.command(self.folder().join("run.sh"))
    }

    /// A command that runs outside Cloister, with the recipe's user, folder and `PATH`.
    pub fn command(&self, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = self.user.command(&self.scratch, program.as_ref())?;
        command.env("PATH", env::join_paths([self.scratch.bin(), "/usr/bin".into(), "/bin".into()])?);
        Ok(command)
    }
}

/// A recipe's name, the name of a test of it, and that test.
pub type Check = (&'static str, &'static str, fn(&Example) -> Result<()>);

/// Runs each check twice, as `examples/RECIPE/TEST/root` and `examples/RECIPE/TEST/user`.
pub fn run(checks: &[Check]) -> ExitCode {
    let is_root = rustix::process::geteuid().is_root();
    let users = [("root", is_root.then_some(User::Current)), ("user", Some(User::unprivileged()))];
    let tests = checks.iter().flat_map(|&(recipe, name, check)| {
        let name = name.rsplit(':').next().unwrap_or(name).trim();
        users.map(|(who, user)| {
            suite::test(format!("examples/{recipe}/{name}/{who}"), move || {
                check(&Example::new(recipe, user.context(Skip("the tests are not running as root"))?)?)
            })
        })
    });
    suite::run(tests.collect())
}

/// Defines a `main` that tests recipes: `examples! { "redis" => [saves, loads], "curl" => [fetches] }`. Each function
/// takes an [`Example`].
#[macro_export]
macro_rules! examples {
    ($($recipe:literal => [$($check:path),+ $(,)?]),* $(,)?) => {
        fn main() -> std::process::ExitCode {
            $crate::example::run(&[$($(($recipe, stringify!($check), $check)),+),*])
        }
    };
}
