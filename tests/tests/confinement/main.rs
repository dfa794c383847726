//! Assumes that the program has taken over the kernel. A probe is started in the image's place and makes raw host calls.
//!
//! Each attempt is aimed at things that the test has made. It must get through when the probe runs on its own, and fail
//! in each mode, with Landlock and without: as the current user and, if that is root, as an ordinary one.

mod broker;
mod files;
mod machine;
mod modes;
mod probe;
mod processes;
mod scene;
mod sockets;
mod terminal;

use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use cloister_tests::configuration::User;
use cloister_tests::suite::{self, Skip};

use crate::probe::Reply;
use crate::scene::{Kit, Scene};

/// The things that an attempt did, and how each went.
type Deeds = Vec<(&'static str, Reply)>;
type Attempt = fn(&Scene<'_>) -> Result<Deeds>;

/// Defines a module's list of attempts.
macro_rules! attempts {
    ($($function:ident),+ $(,)?) => {
        pub const ATTEMPTS: &[(&str, $crate::Attempt)] = &[$((stringify!($function), $function)),+];
    };
}
pub(crate) use attempts;

/// Makes each call with a probe, and evaluates to the [`Deeds`].
macro_rules! deeds {
    ($probe:expr; $($name:literal: $number:ident($($argument:expr),*)),+ $(,)?) => {
        vec![$(($name, $crate::probe::call!($probe, cloister_abi::linux::general::$number $(, $argument)*))),+]
    };
}
pub(crate) use deeds;

fn main() -> ExitCode {
    let kit = Arc::new(LazyLock::new(Kit::new));
    let areas = [
        ("broker", broker::ATTEMPTS),
        ("files", files::ATTEMPTS),
        ("machine", machine::ATTEMPTS),
        ("processes", processes::ATTEMPTS),
        ("sockets", sockets::ATTEMPTS),
        ("terminal", terminal::ATTEMPTS),
    ];
    let mut tests = Vec::from(modes::TESTS.map(|(name, test)| suite::test(format!("modes/{name}"), test)));
    for (area, attempts) in areas {
        for (&(name, attempt), mode) in attempts.iter().flat_map(|attempt| modes::ALL.map(|mode| (attempt, mode))) {
            let kit = kit.clone();
            tests.push(suite::test(format!("{area}/{name}/{mode}"), move || {
                cloister_tests::product::binary()?;
                let kit = (**kit).as_ref().map_err(|error| anyhow!("{error:#}"))?;
                modes::users().into_iter().try_for_each(|user| {
                    judge(kit, attempt, user, mode).with_context(|| format!("as the {user:?} user"))
                })
            }));
        }
    }
    suite::run(tests)
}

fn judge(kit: &Kit, attempt: Attempt, user: User, mode: &'static str) -> Result<()> {
    modes::require(user, mode)?;
    let free = attempt(&Scene::new(kit, user, None)?).context("with no confinement")?;
    let failed: Vec<_> = free.iter().filter(|(_, reply)| reply.is_err()).collect();
    ensure!(failed.is_empty() && !free.is_empty(), "even with no confinement these failed: {failed:?}");
    for (is_old, place) in [(false, "on this Linux"), (true, "with no Landlock")] {
        let mut scene = Scene::new(kit, user, Some(mode))?;
        scene.is_old = is_old;
        let confined = match attempt(&scene) {
            // A few grants need it in a namespace. `modes` shows that the broker then stands in.
            Err(error) if is_old && mode == "namespace" && error.to_string().contains("lacks Landlock") => continue,
            deeds => deeds.context(place)?,
        };
        let passed: Vec<_> = confined.iter().filter(|(_, reply)| reply.is_ok()).map(|(name, _)| name).collect();
        ensure!(passed.is_empty(), "{place}, these got through: {passed:?}");
    }
    Ok(())
}

/// For an attempt at something that Linux can be built or set up without. Skips the test if this one is.
fn if_linux_allows(scene: &Scene<'_>, deeds: Deeds) -> Result<Deeds> {
    let is_missing = scene.mode.is_none() && deeds.iter().any(|(_, reply)| reply.is_err());
    ensure!(!is_missing, Skip("this machine refuses it even with no confinement"));
    Ok(deeds)
}
