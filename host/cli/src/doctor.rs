//! `cloister doctor`.

use std::io::{self, Write};

use cloister_launcher::probe::{Feature, features};
use serde_json::{Map, json};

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

struct Finding {
    feature: &'static Feature,
    available: bool,
    /// A version or a number, or why the feature is not available.
    detail: Option<String>,
}

/// Prints the report, and returns the status to exit with.
pub fn run(options: &Options) -> io::Result<u8> {
    let findings: Vec<_> = features().map(examine).collect();
    let missing: Vec<_> =
        findings.iter().filter(|found| found.feature.required && !found.available).map(|found| found.feature).collect();
    let report = if options.json { as_json(&findings, &missing) } else { as_table(&findings, &missing) };
    writeln!(io::stdout(), "{report}")?;
    Ok(u8::from(!missing.is_empty()))
}

fn examine(feature: &'static Feature) -> Finding {
    let result = (feature.probe)();
    Finding { feature, available: result.is_ok(), detail: result.unwrap_or_else(|reason| Some(reason.to_string())) }
}

fn as_json(findings: &[Finding], missing: &[&Feature]) -> String {
    let entry = |found: &Finding| {
        let value = json!({ "available": found.available, "required": found.feature.required, "detail": found.detail });
        (found.feature.key.to_owned(), value)
    };
    let features: Map<_, _> = findings.iter().map(entry).collect();
    let missing: Vec<_> = missing.iter().map(|feature| feature.key).collect();
    let direct = json!({ "available": missing.is_empty(), "missing": missing });
    format!("{:#}", json!({ "features": features, "platforms": { "direct": direct } }))
}

fn as_table(findings: &[Finding], missing: &[&Feature]) -> String {
    let row = |found: &Finding| {
        let answer = if found.available { "yes" } else { "no" };
        let need = if found.feature.required { "required" } else { "" };
        let detail = found.detail.as_deref().unwrap_or_default();
        format!("{:<23}{answer:<5}{need:<10}{detail}", found.feature.name).trim_end().to_owned()
    };
    let rows: Vec<_> = findings.iter().map(row).collect();
    let names: Vec<_> = missing.iter().map(|feature| feature.name).collect();
    let verdict =
        if names.is_empty() { "can run here".into() } else { format!("cannot run without {}", names.join(", ")) };
    format!("{}\n\nThe direct platform {verdict}. This build has no other platform.", rows.join("\n"))
}
