//! Pages of the manual whose end is made from the code.

use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Checks that `docs/NAME.md` ends with `generated`, or makes it so if `CLOISTER_UPDATE` is set.
pub fn check(name: &str, generated: &str) -> Result<()> {
    /// A page is written by hand up to here.
    const MARK: &str =
        "<!-- The rest is generated: CLOISTER_UPDATE=1 cargo test -p cloister-tests --test compatibility page -->\n";
    let path = format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(&path)?;
    let (introduction, found) = page.split_once(MARK).context("the page has lost its mark")?;
    if env::var_os("CLOISTER_UPDATE").is_some() {
        return Ok(fs::write(path, [introduction, MARK, generated].concat())?);
    }
    ensure!(found == generated, "docs/{name}.md is out of date. {MARK}");
    Ok(())
}
