//! Runs the manual's commands. `tests/manual/pages.sh` says what each page needs, and which commands cannot be run.
//!
//! The unit tests of `host/cli` check that every `cloister` command parses, whether it is run here or not.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Result, anyhow};
use cloister_tests::configuration::User;
use cloister_tests::domain::{BUILD_LIMIT, Toolchain};
use cloister_tests::manual::{self, Block};
use cloister_tests::run::{Run, TIME_LIMIT};
use cloister_tests::scratch::Scratch;
use cloister_tests::{product, suite};

const TESTS: &str = env!("CARGO_MANIFEST_DIR");
const TEMPORARY: &str = env!("CARGO_TARGET_TMPDIR");
const TOOLCHAIN: Toolchain = Toolchain::new(TEMPORARY);
const SCRIPTS: [&str; 4] =
    ["volumes/prelude.bash", "deployment/prelude.bash", "manual/prelude.bash", "manual/pages.sh"];

fn main() -> Result<ExitCode> {
    let mut tests = Vec::new();
    for page in manual::pages()? {
        let mut blocks = page.blocks();
        // These build or test the project, and so cannot be part of its tests.
        blocks.iter_mut().for_each(|block| block.commands.retain(|command| !command.starts_with("cargo ")));
        blocks.retain(|block| !block.commands.is_empty());
        if !blocks.is_empty() {
            tests.push(suite::test(page.name.clone(), move || follow(&page.name, &blocks)));
        }
    }
    Ok(suite::run(tests))
}

/// The `cloister` that all pages share.
fn installed() -> Result<&'static Path> {
    static COPY: LazyLock<Result<PathBuf>> =
        LazyLock::new(|| product::strip_into(&Path::new(TEMPORARY).join("manual")));
    product::binary()?;
    COPY.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn follow(page: &str, blocks: &[Block]) -> Result<()> {
    let (scratch, cloister) = (Scratch::new()?, installed()?);
    let folder = scratch.path().join("blocks");
    fs::create_dir(&folder)?;
    for Block { line, commands, shown } in blocks {
        for (ending, lines) in [("commands", commands), ("shown", shown)] {
            let text = String::from_iter(lines.iter().map(|text| format!("{text}\n")));
            fs::write(folder.join(format!("{line:04}.{ending}")), text)?;
        }
        // The first use downloads, which may need variables that the script does not get.
        for compiler in ["cc", "c++"] {
            if commands.iter().any(|command| command.contains(&format!("cloister {compiler}"))) {
                TOOLCHAIN.tool(&scratch, compiler)?.arg("--prepare").run_within(BUILD_LIMIT)?.success()?;
            }
        }
    }
    let read = |script| fs::read_to_string(Path::new(TESTS).join(script));
    let text = SCRIPTS.into_iter().map(read).collect::<Result<String, _>>()? + "finish";
    let mut bash = User::Current.command(&scratch, "bash")?;
    bash.args(["-c", &text]).env_remove("CLOISTER_PLATFORM").env("CLOISTER", cloister);
    bash.env("PATH", env::join_paths([cloister.with_file_name(""), "/usr/bin".into(), "/usr/sbin".into()])?);
    bash.env("PROJECT", Path::new(TESTS).join("..")).env("PAGE", page).env("BLOCKS", folder);
    bash.env("TOOLCHAIN", TOOLCHAIN.cache()).run_within(5 * TIME_LIMIT)?.success()?.prints("done\n").map(drop)
}
