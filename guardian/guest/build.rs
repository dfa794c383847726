//! Lists the sources of the guest, which the command carries so that it can build them with no checkout.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use walkdir::WalkDir;

/// Each list's name, and its files and folders in the workspace.
const LISTS: [(&str, &[&str]); 2] = [
    ("LINUX", &["guardian/linux"]),
    ("MONITOR", &["Cargo.toml", "Cargo.lock", "common/abi", "guardian/core", "guardian/format", "guardian/monitor"]),
];

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let mut code = String::new();
    for (name, sources) in LISTS {
        writeln!(code, "pub const {name}: Sources = &[")?;
        for source in sources.iter().map(|source| workspace.join(source)) {
            println!("cargo::rerun-if-changed={}", source.display());
            let walk = WalkDir::new(source).sort_by_file_name().into_iter();
            for file in walk.filter_entry(|it| it.path().file_stem().is_none_or(|stem| stem != "tests")) {
                let path = file?.into_path();
                if path.is_file() {
                    writeln!(code, "({:?}, include_bytes!({path:?})),", path.strip_prefix(&workspace)?)?;
                }
            }
        }
        writeln!(code, "];")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("sources.rs"), code)?)
}
