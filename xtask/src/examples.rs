//! `cargo xtask examples`: installs the programs that the recipes run, and tests the recipes.

use anyhow::{Result, ensure};

use crate::packages::{self, Package};
use crate::{command, execute};

/// Test the recipes in examples/, after installing the Debian packages that they need
#[derive(clap::Args)]
#[command(after_help = "Debian starts and enables the service of each server that it installs.\n\n\
                        Example:\n  cargo xtask examples redis")]
pub struct Options {
    /// Test only the recipe in examples/NAME
    name: Option<String>,
    /// The platform to run them on
    #[arg(long, default_value = "direct")]
    platform: String,
}

const CURL: Package = ("curl", "/usr/bin/curl");
const WRK: Package = ("wrk", "/usr/bin/wrk");

/// Each folder in `examples/`, and what it and its tests run.
const RECIPES: &[(&str, &[Package])] = &[
    ("apache", &[("apache2-bin", "/usr/sbin/apache2"), CURL, WRK]),
    ("apache-sem", &[("apache2-bin", "/usr/sbin/apache2"), CURL, WRK]),
    ("curl", &[CURL, ("openssl", "/usr/bin/openssl")]),
    ("go", &[("golang-go", "go")]),
    ("java", &[("default-jdk-headless", "javac")]),
    ("lighttpd", &[("lighttpd", "/usr/sbin/lighttpd"), CURL, WRK]),
    ("memcached", &[("memcached", "/usr/bin/memcached")]),
    ("nginx", &[("nginx", "/usr/sbin/nginx"), CURL, WRK]),
    ("node", &[("nodejs", "node")]),
    ("postgresql", &[("postgresql", "/usr/bin/pg_ctlcluster")]),
    ("postgresql-sem", &[("postgresql", "/usr/bin/pg_ctlcluster")]),
    ("postgresql-volume", &[("postgresql", "/usr/bin/pg_ctlcluster")]),
    ("python", &[("python3-numpy", "/usr/lib/python3/dist-packages/numpy"), ("mypy", "/usr/bin/mypy")]),
    ("r", &[("r-base-core", "Rscript"), ("r-cran-lintr", "/usr/lib/R/site-library/lintr")]),
    ("redis", &[("redis-server", "/usr/bin/redis-server")]),
];

/// The linters of the recipes' programs. They need the runtimes, which `cargo xtask test` does not install.
const LINTS: &[(&str, &str)] = &[
    ("go", "go vet examples/go/shout.go"),
    ("java", "javac -Xlint:all -Werror -d target/examples examples/java/Words.java"),
    ("node", "node --check examples/node/primes.js"),
    ("python", "/usr/bin/mypy --strict --cache-dir target/examples examples/python"),
    ("r", "Rscript -e quit(status=length(print(lintr::lint_dir('examples/r'))))"),
];

/// Tests one recipe, or all of them.
pub fn run(options: &Options) -> Result<()> {
    let chosen: Vec<_> =
        RECIPES.iter().filter(|(name, _)| options.name.as_ref().is_none_or(|only| only == name)).collect();
    let names: Vec<_> = RECIPES.iter().map(|&(name, _)| name).collect();
    ensure!(!chosen.is_empty(), "there is no such example; choose one of {}", names.join(", "));
    let needed = || chosen.iter().flat_map(|(_, packages)| packages.iter().copied());
    if needed().any(|(_, sign)| !packages::exists(sign)) {
        eprintln!(
            "Debian starts and enables the service of each server that it installs. The examples need none to run."
        );
    }
    packages::install(needed())?;

    for (_, line) in LINTS.iter().filter(|(recipe, _)| chosen.iter().any(|(name, _)| name == recipe)) {
        execute(&mut command(line))?;
    }

    let mut test =
        command("cargo test --locked --package cloister-tests --no-fail-fast --test servers --test runtimes");
    test.env("CLOISTER_PLATFORM", &options.platform);
    execute(test.arg("--").args(options.name.iter().map(|name| format!("examples/{name}/"))))
}
