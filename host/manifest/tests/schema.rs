//! The committed JSON Schema is the code's, and another validator agrees with the reader about it.

#![cfg(test)]

use std::process::Command;
use std::{env, fs};

use cloister_manifest::{Manifest, json_schema};

const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/manifest.schema.json");

/// Prints, for each TOML text among its arguments, whether the schema accepts it.
const VALIDATOR: &str = "
import json, sys, tomllib
from jsonschema import Draft202012Validator as Validator
schema = json.load(open(sys.argv[1], encoding='utf-8'))
Validator.check_schema(schema)
for text in sys.argv[2:]:
    print(Validator(schema).is_valid(tomllib.loads(text)))
";

#[test]
fn the_committed_schema_is_current() {
    let current = format!("{:#}\n", json_schema());
    if env::var_os("CLOISTER_UPDATE").is_some() {
        fs::write(SCHEMA, &current).unwrap();
    }
    let is_current = fs::read_to_string(SCHEMA).unwrap() == current;
    assert!(is_current, "run CLOISTER_UPDATE=1 cargo test -p cloister-manifest --test schema current");
}

#[test]
fn the_schema_and_the_reader_agree() {
    let full = include_str!("samples/version-1.toml");
    let manual = include_str!("../../../docs/manifest.md").split("```toml\n").nth(1).unwrap();
    let mut cases: Vec<_> = [full, include_str!("samples/library.toml"), include_str!("samples/smallest.toml")]
        .into_iter()
        .chain(manual.split("```").next())
        .map(|text| (text.to_owned(), true))
        .collect();
    cases.push((Manifest::parse(full, "/app".as_ref()).unwrap().to_toml().unwrap(), true));
    cases.push(("version = 1".into(), false));
    for (right, wrong) in [
        ("version = 1\n", "version = 2\n"),
        ("version = 1\n", ""),
        ("user = \"1000:1000\"", ""),
        ("read-only", "read_only"),
        ("guest =", "to ="),
        ("threads = 100", "threads = 0"),
        ("all = false", "all = \"false\""),
        ("\"8000\"", "8000"),
        ("folder = \"bar\"", ""),
    ] {
        cases.push((full.replacen(right, wrong, 1), false));
    }

    let volumes = include_str!("samples/volumes.toml");
    cases.push((volumes.into(), true));
    cases.push((include_str!("samples/attested.toml").into(), true));
    for (right, wrong) in
        [("read-only = true", "read-only = false"), ("read-only = true", ""), ("[layer]", "[[layer]]")]
    {
        cases.push((volumes.replacen(right, wrong, 1), false));
    }

    let mut python = Command::new("timeout");
    python.args(["120", "/usr/bin/python3", "-c", VALIDATOR, SCHEMA]).args(cases.iter().map(|(text, _)| text));
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let verdicts: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(|line| line == "True").collect();
    assert_eq!(verdicts, cases.iter().map(|&(_, is_valid)| is_valid).collect::<Vec<_>>());
    for (text, is_valid) in &cases {
        assert_eq!(Manifest::parse(text, "/".as_ref()).is_ok(), *is_valid, "{text}");
    }
}
