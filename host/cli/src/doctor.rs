//! `cloister doctor`.

use std::io;

use cloister_launcher::Platform;
use cloister_launcher::probe::{self, Feature, features};
use cloister_toolchain::{Cache, tool};
use serde_json::{Map, json};

use crate::print;

/// Say what this machine supports
#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 1 if the direct platform cannot run here.\n\nExample:\n  cloister doctor --json"
)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// What building and running domains needs. The other programs do without.
static TOOLCHAIN: [Feature; 2] = [
    Feature { key: "domain_compiler", name: "gcc, for domains", platforms: &[], probe: compiler },
    Feature { key: "domain_libraries", name: "domains' libraries", platforms: &[], probe: libraries },
];

fn compiler() -> probe::Finding {
    Ok(Some(tool::locate("gcc").map_err(io::Error::other)?.display().to_string()))
}

fn libraries() -> probe::Finding {
    let folder = Cache::open().map_err(io::Error::other)?.libraries();
    match folder.join("libc.so").is_file() {
        true => Ok(Some(folder.display().to_string())),
        false => Err(io::Error::other(format!("`cloister cc` builds them on first use, in {}", folder.display()))),
    }
}

struct Finding {
    feature: &'static Feature,
    available: bool,
    /// A version or a number, or why the feature is not available.
    detail: Option<String>,
}

/// Prints the report, and returns the status to exit with.
pub fn run(options: &Options) -> Result<u8, String> {
    let findings: Vec<_> = features().chain(&TOOLCHAIN).map(examine).collect();
    print(if options.json { as_json(&findings) } else { as_table(&findings) } + "\n")?;
    Ok(missing(&findings, Platform::Direct).next().is_some().into())
}

fn examine(feature: &'static Feature) -> Finding {
    let result = (feature.probe)();
    Finding { feature, available: result.is_ok(), detail: result.unwrap_or_else(|reason| Some(reason.to_string())) }
}

/// What `platform` needs and this machine lacks.
fn missing(findings: &[Finding], platform: Platform) -> impl Iterator<Item = &Feature> {
    let lacked = findings.iter().filter(|found| !found.available).map(|found| found.feature);
    lacked.filter(move |feature| feature.platforms.contains(&platform))
}

/// What a user must know before relying on `platform`.
fn caveat(platform: Platform) -> Option<&'static str> {
    match platform {
        Platform::Direct => None,
        Platform::Sgx => Some("It has not yet been run on hardware, only on sgx-model."),
        Platform::SgxModel => Some("It tests the sgx code, and does not protect memory from root."),
    }
}

fn as_json(findings: &[Finding]) -> String {
    let feature = |Finding { feature, available, detail }: &Finding| {
        let required = feature.platforms.contains(&Platform::Direct);
        (feature.key.to_owned(), json!({ "available": available, "required": required, "detail": detail }))
    };
    let platform = |platform: Platform| {
        let missing: Vec<_> = missing(findings, platform).map(|feature| feature.key).collect();
        let value = json!({ "available": missing.is_empty(), "missing": missing, "caveat": caveat(platform) });
        (platform.name().to_owned(), value)
    };
    let features: Map<_, _> = findings.iter().map(feature).collect();
    format!("{:#}", json!({ "features": features, "platforms": Map::from_iter(Platform::ALL.map(platform)) }))
}

fn as_table(findings: &[Finding]) -> String {
    let row = |found: &Finding| {
        let answer = if found.available { "yes" } else { "no" };
        let need = match found.feature.platforms {
            [] => "",
            [Platform::Sgx] => "for sgx",
            _ => "required",
        };
        let detail = found.detail.as_deref().unwrap_or_default();
        format!("{:<25}{answer:<5}{need:<10}{detail}", found.feature.name).trim_end().to_owned()
    };
    let verdict = |platform| {
        let names: Vec<_> = missing(findings, platform).map(|feature| feature.name).collect();
        let verdict =
            if names.is_empty() { "can run here".into() } else { format!("cannot run without {}", names.join(", ")) };
        format!("The {platform} platform {verdict}. {}", caveat(platform).unwrap_or_default()).trim_end().to_owned()
    };
    let rows: Vec<_> = findings.iter().map(row).collect();
    format!("{}\n\n{}", rows.join("\n"), Platform::ALL.map(verdict).join("\n"))
}
