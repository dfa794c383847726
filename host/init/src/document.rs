//! Adds to a manifest's text. No value, comment or line that is there already changes.

use std::path::{Path, PathBuf};

use cloister_manifest::Manifest;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Key, Table, TableLike, Value};

use crate::{Error, Report, printable};

const BYTE_ORDER_MARK: &str = "\u{feff}";
const INDENT: &str = "\n    ";
/// A list or table that is longer than this on one line gets a line for each value.
const MAX_INLINE: usize = 70;

/// What goes above a key when it is first written.
const COMMENTS: [(&str, &str); 17] = [
    ("arguments", "Add more-arguments = true to let the command line add to these once the manifest is signed."),
    ("environment.pass", "Taken from the host at each start. No other variable is."),
    ("files.trusted", "Hashed by `cloister sign`, and checked as they are used. Each is \"HOST\" or \"HOST:GUEST\"."),
    ("files.read-only", "Not checked, so they may differ between machines or change after signing."),
    ("files.writable", "The program may change these. They are neither checked nor encrypted."),
    ("files.memory", "Private folders in memory, besides /tmp, /var/tmp and /dev/shm."),
    ("files.links", "Links to make. They show nothing by themselves."),
    ("network.listen", "[ADDR:]PORT, on loopback unless ADDR is given."),
    ("network.connect", "HOST:PORT, where HOST is a name, an address or a range."),
    ("network.all", "All of the network. To narrow it, use listen = [\"PORT\"] and connect = [\"NAME:PORT\"] instead."),
    ("limits.memory", "For all of the application's processes together."),
    ("code.domains-only", "Every process must be a domain, built by `cloister cc`."),
    ("code.generate", "Lets the program run code that it made, or that is not in a trusted file."),
    ("code.programs", "What the program may start, besides itself. A folder stands for all that is in it."),
    ("volume", "Encrypted. Unless it is sealed, give `cloister run` the key, with --key-file or --key-fd."),
    ("attested-tls", "The enclave makes /dev/tls/key.pem, and /dev/tls/certificate.pem with its evidence in it."),
    ("layer", "An encrypted volume that makes all that is read-only writable. It takes a key too."),
];

/// A manifest's text.
pub(crate) struct Document {
    toml: DocumentMut,
    /// What goes before it: a new file's heading, or the byte-order mark of an old one.
    start: String,
    has_crlf: bool,
}

impl Document {
    pub fn new(heading: &str) -> Self {
        Self { toml: DocumentMut::new(), start: comment(heading) + "\n", has_crlf: false }
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let start = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        let toml = text[start.len()..].replace("\r\n", "\n").parse()?;
        Ok(Self { toml, start: start.into(), has_crlf: text.contains("\r\n") })
    }

    pub fn text(&self) -> String {
        let text = format!("{}{}", self.start, self.toml);
        if self.has_crlf { text.replace('\n', "\r\n") } else { text }
    }

    /// Adds the keys that are missing, and extends the lists. Paths below `base` are written as relative.
    pub fn add(&mut self, additions: &Manifest, base: &Path, report: &mut Report) -> Result<(), Error> {
        let additions: DocumentMut = shorten(additions.clone(), base).to_toml()?.parse()?;
        merge(self.toml.as_item_mut(), additions.as_table(), "", report);
        Ok(())
    }
}

fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect()
}

fn shorten(mut manifest: Manifest, base: &Path) -> Manifest {
    let relative = |path: &Path| match path.strip_prefix(base) {
        Ok(_) if base.parent().is_none() => path.into(),
        Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
        // A manifest refuses a leading ~, which would look like a home folder.
        Ok(rest) if rest.starts_with("~") => Path::new(".").join(rest),
        Ok(rest) => rest.into(),
        Err(_) => PathBuf::from(path),
    };
    manifest.workdir.take_if(|folder| folder == base);
    // A program's path needs a slash.
    manifest.program = manifest.program.map(|program| Path::new(".").join(relative(&program)));
    manifest.volume_files_mut().for_each(|file| *file = relative(file));
    let files = &mut manifest.files;
    files.links = files.links.iter().map(|(path, target)| (relative(path), target.clone())).collect();
    let mounts = files.trusted.iter_mut().chain(&mut files.read_only).chain(&mut files.writable);
    let paths = mounts.map(|mount| &mut mount.host).chain(&mut files.memory).chain(&mut manifest.code.programs);
    paths.chain(&mut manifest.workdir).for_each(|path| *path = relative(path));
    // The user's own files come first.
    manifest.files.trusted.sort_by_key(|mount| mount.host.is_absolute());
    manifest
}

/// Adds `new` to the table `old`. `prefix` is their dotted name and a dot, or empty at the top.
fn merge(old: &mut Item, new: &dyn TableLike, prefix: &str, report: &mut Report) {
    // An inline table can hold no comment.
    let takes_comments = old.is_table();
    let Some(old) = old.as_table_like_mut() else { return };
    for (key, item) in new.iter() {
        let name = format!("{prefix}{}", Key::new(key));
        let above = COMMENTS.iter().find(|(commented, _)| takes_comments && *commented == name);
        let above = above.map(|(_, text)| comment(text)).unwrap_or_default();
        if let Some(table) = item.as_table_like() {
            let place = old.entry(key).or_insert_with(|| empty_table(&above, takes_comments));
            merge(place, table, &format!("{name}."), report);
            continue;
        }
        if let Some(tables) = item.as_array_of_tables() {
            let list = old.entry(key).or_insert_with(|| Item::ArrayOfTables(ArrayOfTables::new()));
            for table in tables {
                let mut inline = table.clone().into_inline_table();
                inline.fmt();
                report.added.push(format!("{} to {name}", shown(&inline.clone().into())));
                match list {
                    Item::ArrayOfTables(list) => list.push(headed(table, if list.is_empty() { &above } else { "" })),
                    Item::Value(Value::Array(list)) => append(list, &inline.into()),
                    _ => {}
                }
            }
            continue;
        }
        let Some(value) = item.as_value() else { continue };
        match (old.get_mut(key).and_then(Item::as_value_mut), value) {
            (Some(Value::Array(list)), Value::Array(more)) => {
                for value in more {
                    report.added.push(format!("{} to {name}", shown(value)));
                    append(list, value);
                }
            }
            (Some(kept), _) if shown(kept) == shown(value) => {}
            (Some(kept), _) => report.notes.push(kept_note(&name, shown(kept), shown(value))),
            (None, _) => {
                match value.as_array() {
                    Some(list) => report.added.extend(list.iter().map(|value| format!("{} to {name}", shown(value)))),
                    None => report.added.push(format!("{} = {}", printable(&name), shown(value))),
                }
                // This keeps its escapes.
                let mut key = new.key(key).cloned().unwrap_or_else(|| Key::new(key));
                key.leaf_decor_mut().clear();
                if !above.is_empty() {
                    key.leaf_decor_mut().set_prefix(above);
                }
                old.entry_format(&key).or_insert(Item::Value(laid_out(value)));
            }
        }
    }
}

/// Says that the manifest's value stays, although a run had another.
pub(crate) fn kept_note(name: &str, kept: String, other: String) -> String {
    printable(format!("{name} stays {kept}, although this run had {other}"))
}

/// A copy of `table` with a comment, and with no place of its own in the text.
fn headed(table: &Table, above: &str) -> Table {
    let mut copy = Table::from_iter(table.iter().map(|(key, item)| (key, item.clone())));
    copy.decor_mut().set_prefix(format!("\n{above}"));
    copy
}

fn empty_table(above: &str, may_have_header: bool) -> Item {
    if !may_have_header {
        return Item::Value(Value::InlineTable(Default::default()));
    }
    let mut table = Table::new();
    table.set_implicit(true);
    table.decor_mut().set_prefix(format!("\n{above}"));
    Item::Table(table)
}

fn shown(value: &Value) -> String {
    printable(value.clone().decorated("", ""))
}

/// `value`, on one line if it is short.
fn laid_out(value: &Value) -> Value {
    let Some(values) = value.as_array() else { return value.clone() };
    let mut list = Array::from_iter(values.iter().cloned());
    list.fmt();
    if list.to_string().len() > MAX_INLINE {
        list.iter_mut().for_each(|value| value.decor_mut().set_prefix(INDENT));
        list.set_trailing_comma(true);
        list.set_trailing("\n");
    }
    list.into()
}

/// Puts `value` at the end of `list`: on a line of its own, if the closing bracket has one.
fn append(list: &mut Array, value: &Value) {
    let mut end = list.trailing().as_str().unwrap_or_default().to_owned();
    if !list.trailing_comma()
        && let Some(last) = list.iter_mut().last()
    {
        // With no comma after the last value, what follows it is its own.
        end.insert_str(0, last.decor().suffix().and_then(|suffix| suffix.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    // A comment on the last value must stay beside that value.
    let (before, after) = match end.rfind('\n') {
        Some(line_end) => (format!("{}{INDENT}", &end[..line_end]), &end[line_end..]),
        None => (if list.is_empty() { "" } else { " " }.into(), &*end),
    };
    list.push_formatted(value.clone().decorated(before, ""));
    list.set_trailing_comma(after.contains('\n'));
    list.set_trailing(after);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(old: &str) -> (String, Report) {
        let new =
            "version = 1\nprogram = '/p'\nfiles.trusted = ['/app/b']\nfiles.links.'/l' = 't'\ncode.generate = true";
        let additions = Manifest { program: None, workdir: None, ..Manifest::parse(new, "/".as_ref()).unwrap() };
        let (mut document, mut report) = (Document::parse(old).unwrap(), Report::default());
        document.add(&additions, "/app".as_ref(), &mut report).unwrap();
        (document.text(), report)
    }

    #[test]
    fn comments_stay_beside_their_values() {
        for (old, new) in [
            ("[]", r#"["b"]"#),
            ("['a'] # mine", r#"['a', "b"] # mine"#),
            ("[\n  'a', # mine\n  # last\n]", "[\n  'a', # mine\n  # last\n    \"b\",\n]"),
            ("[\n  'a' # mine\n]", "[\n  'a', # mine\n    \"b\",\n]"),
        ] {
            let file = |list| format!("# top\nversion = 1\n\n[files] # these\ntrusted = {list}\n");
            let (text, _) = add(&file(old));
            assert!(text.starts_with(&file(new)), "{text}");
        }
    }

    #[test]
    fn every_way_to_write_a_table_can_be_added_to() {
        for old in ["", "files = {}", "files = { trusted = [] }", "files.memory = []", "[files.links]\n[code]"] {
            let (text, report) = add(&format!("version = 1\nprogram = '/p'\n{old}\n"));
            let manifest = Manifest::parse(&text, "/app".as_ref()).expect(&text);
            assert_eq!(manifest.files.trusted[0].host, Path::new("/app/b"));
            assert!(manifest.code.generate && manifest.files.links.len() == 1, "{text}");
            assert_eq!(report.added, ["\"b\" to files.trusted", "files.links.\"/l\" = \"t\"", "code.generate = true"]);
        }
    }

    #[test]
    fn a_volume_is_added_however_the_others_are_written() {
        let additions = "version = 1\nprogram = '/p'\nvolume = [{ file = '/app/b', folder = '/b' }]";
        let additions = Manifest::parse(additions, "/app".as_ref()).unwrap();
        for (old, count) in [
            ("", 1),
            ("volume = [{ file = 'a', folder = '/a' }]", 2),
            ("[[volume]]\nfile = 'a'\nfolder = '/a'\n[code]", 2),
        ] {
            let mut document = Document::parse(&format!("version = 1\nprogram = '/p'\n{old}\n")).unwrap();
            let mut report = Report::default();
            document.add(&additions, "/app".as_ref(), &mut report).unwrap();
            let volumes = Manifest::parse(&document.text(), "/app".as_ref()).unwrap().volumes;
            assert_eq!((volumes.len(), volumes.last()), (count, additions.volumes.last()), "{}", document.text());
            assert_eq!(report.added, [r#"{ file = "b", folder = "/b" } to volume"#]);
        }
    }

    #[test]
    fn a_value_a_byte_order_mark_and_crlf_are_kept() {
        let old = "\u{feff}version = 1\r\n[code]\r\ngenerate = false # never\r\n";
        let (text, report) = add(old);
        assert!(text.starts_with(old) && !text.replace("\r\n", "").contains('\n'), "{text:?}");
        assert_eq!(report.notes, ["code.generate stays false, although this run had true"]);
    }
}
