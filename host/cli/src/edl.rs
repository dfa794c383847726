//! `cloister edl`.

use std::path::PathBuf;

use cloister_edl::{Edl, Error, Language, Side};

use crate::say;

/// Write the marshalling for an enclave and its host, from Intel's EDL
#[derive(clap::Args)]
#[command(after_help = "It writes NAME_t for the enclave and NAME_u for the host.\n\n\
                        Example:\n  cloister edl vault.edl --language c -o generated")]
pub struct Options {
    /// The EDL file
    file: PathBuf,
    /// Write the files in this folder
    #[arg(short, long, value_name = "FOLDER", default_value = ".")]
    output: PathBuf,
    /// Write only this language
    #[arg(long, value_parser = ["c", "rust"])]
    language: Option<String>,
    /// Write only this side
    #[arg(long, value_parser = ["trusted", "untrusted"])]
    side: Option<String>,
    /// Also look for imports in these folders
    #[arg(short = 'I', long, value_name = "FOLDER[:FOLDER...]", value_delimiter = ':')]
    search_path: Vec<PathBuf>,
    /// Define a macro for the preprocessor
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
}

/// Checks the whole file before it writes anything.
pub fn run(Options { file, output, language, side, search_path, define }: Options) -> Result<(), Error> {
    let edl = Edl::read(&file, &cloister_edl::Options { search_path, defines: define })?;
    let mut written = Vec::new();
    for language in chosen([("c", Language::C), ("rust", Language::Rust)], language.as_deref()) {
        for side in chosen([("trusted", Side::Trusted), ("untrusted", Side::Untrusted)], side.as_deref()) {
            written.extend(edl.write(language, side, &output)?.iter().map(|path| path.display().to_string()));
        }
    }
    say(format_args!("wrote {}", written.join(", ")));
    Ok(())
}

fn chosen<T>(all: [(&str, T); 2], only: Option<&str>) -> impl Iterator<Item = T> {
    all.into_iter().filter(move |&(name, _)| only.is_none_or(|only| only == name)).map(|(_, choice)| choice)
}
