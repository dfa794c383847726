//! Checks a document's keys and types against the schema, and says what was probably meant.

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::Fault;
use crate::json_schema;

/// How alike, from 0 to 1, two keys must be for one to be suggested for the other.
const LIKENESS: f64 = 0.6;
/// No key of ours is near this long, and comparing takes time in proportion.
const MAX_KEY: usize = 64;

/// What the command line and other tools call our keys.
const OTHER_NAMES: [(&str, &str); 18] = [
    ("args", "arguments"),
    ("argv", "arguments"),
    ("cmd", "program"),
    ("command", "program"),
    ("cwd", "workdir"),
    ("encrypted", "volume"),
    ("entrypoint", "program"),
    ("env", "environment"),
    ("fs", "files"),
    ("jit", "generate"),
    ("libraries", "library"),
    ("mounts", "files"),
    ("net", "network"),
    ("overlay", "layer"),
    ("ports", "listen"),
    ("ro", "read-only"),
    ("rw", "writable"),
    ("tmpfs", "memory"),
];

/// Finds the first fault in the document's keys and types.
pub(crate) fn check(document: &DeTable<'_>) -> Result<(), Fault> {
    let root = json_schema();
    Checker { root: &root }.table(document, 0, &root, "")
}

struct Checker<'a> {
    root: &'a Value,
}

impl Checker<'_> {
    /// `start` is the table's offset, and `name` is empty for the document itself.
    fn table(&self, table: &DeTable<'_>, start: usize, schema: &Value, name: &str) -> Result<(), Fault> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let (offset, key) = (key.span().start, key.get_ref().as_ref());
            check_text(key, offset)?;
            let any_key = Some(&schema["additionalProperties"]).filter(|schema| schema.is_object());
            let Some(inner) = schema["properties"].get(key).or(any_key) else {
                return Err(Fault::new(offset, self.unknown(key, schema, name)));
            };
            self.value(value, inner, &dotted(name, key))?;
        }
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        required.find(|&key| !table.contains_key(key)).map_or(Ok(()), |key| {
            let advice = if key == "version" { "start the file with `version = 1`" } else { "add it" };
            Err(Fault::new(start, format!("`{}` is missing; {advice}", dotted(name, key))))
        })
    }

    fn value(&self, value: &Spanned<DeValue<'_>>, schema: &Value, name: &str) -> Result<(), Fault> {
        let (offset, value) = (value.span().start, value.get_ref());
        let choices = schema["anyOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice);
        let kind = if value.is_table() { "object" } else { value.type_str() };
        let Some(schema) = choices.iter().find(|choice| choice["type"] == kind) else {
            return Err(Fault::new(offset, format!("`{name}` needs {} here", describe(&choices[0], name))));
        };
        match value {
            DeValue::Table(table) => self.table(table, offset, schema, name),
            DeValue::Array(items) => items.iter().try_for_each(|item| self.value(item, &schema["items"], name)),
            DeValue::String(text) if text.is_empty() && schema["minLength"] == 1 => {
                Err(Fault::new(offset, format!("`{name}` is empty; give it a value, or remove it")))
            }
            DeValue::String(text) => check_text(text, offset),
            DeValue::Integer(number) => {
                let [low, high] = ["minimum", "maximum"].map(|bound| schema[bound].as_i64().unwrap_or_default());
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) if (low..=high).contains(&number) => Ok(()),
                    _ if low == high => Err(Fault::new(offset, format!("`{name}` must be {low}"))),
                    _ => Err(Fault::new(offset, format!("`{name}` must be from {low} to {high}"))),
                }
            }
            DeValue::Boolean(_) | DeValue::Float(_) | DeValue::Datetime(_) => Ok(()),
        }
    }

    /// The message for a `key` that `schema`, the table called `name`, lacks.
    fn unknown(&self, key: &str, schema: &Value, name: &str) -> String {
        let key: String = key.chars().take(MAX_KEY).collect();
        let plain = key.to_lowercase().replace(['_', ' '], "-");
        let meant = OTHER_NAMES.iter().find(|(other, _)| *other == plain).map_or(plain.as_str(), |(_, ours)| ours);

        if meant.starts_with("key") && ["volume", "layer"].contains(&name) {
            return "a manifest holds no key; give it to `cloister run`, with --key-file or --key-fd".into();
        }

        // Of equally good guesses the last wins, so this table's own keys go last.
        let tables = properties(self.root).map(|(table, schema)| (table, schema.get("items").unwrap_or(schema)));
        let known = tables.chain([("", self.root), (name, schema)]);
        let known = known.flat_map(|(table, schema)| properties(schema).map(move |(ours, _)| (table, ours)));
        let scored = known.map(|(table, ours)| (strsim::normalized_damerau_levenshtein(meant, ours), table, ours));
        let best = scored.filter(|guess| guess.0 >= LIKENESS).max_by(|one, other| one.0.total_cmp(&other.0));

        let advice = match best {
            Some((_, table, ours)) if table == name => format!("did you mean `{ours}`?"),
            Some((_, table, ours)) if ours == key => format!("it belongs {}", self.homes(ours, table)),
            Some((_, table, ours)) => format!("did you mean `{ours}`, which belongs {}?", self.homes(ours, table)),
            None => format!("the keys are {}", properties(schema).map(|key| key.0).collect::<Vec<_>>().join(", ")),
        };
        let place = if name.is_empty() { String::new() } else { format!(" in `{name}`") };
        format!("unknown key `{key}`{place}; {advice}")
    }

    /// Where `key` may be written, given one `table` that has it.
    fn homes(&self, key: &str, table: &str) -> String {
        if table.is_empty() {
            return "at the top, before the first [table]".into();
        }
        let headers = properties(self.root).filter_map(|(table, schema)| match schema.get("items") {
            Some(item) => item["properties"].get(key).map(|_| format!("[[{table}]]")),
            None => schema["properties"].get(key).map(|_| format!("[{table}]")),
        });
        format!("under {}", headers.collect::<Vec<_>>().join(" or "))
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    schema["properties"].as_object().into_iter().flatten().map(|(key, schema)| (key.as_str(), schema))
}

fn dotted(table: &str, key: &str) -> String {
    if table.is_empty() { key.into() } else { format!("{table}.{key}") }
}

fn describe(schema: &Value, name: &str) -> String {
    match schema["type"].as_str() {
        Some("array") if schema["items"]["type"] == "object" => format!("a list of tables, each headed [[{name}]],"),
        Some("array") => "a list in [brackets]".into(),
        Some("boolean") => "true or false, without quotes,".into(),
        Some("integer") => "a whole number, without quotes,".into(),
        Some("string") => "text in quotes".into(),
        _ => "a table".into(),
    }
}

/// Linux ends a path, an argument or a variable at a NUL.
fn check_text(text: &str, offset: usize) -> Result<(), Fault> {
    if text.contains('\0') { Err(Fault::new(offset, "text cannot hold a NUL character; remove it")) } else { Ok(()) }
}
