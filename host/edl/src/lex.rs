//! From a file to tokens. As in Intel's tool, the C preprocessor deals with lines that start with `#`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::{Error, Options, Place};

const MAX_FILE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    Number,
    /// Its text has the quotes.
    String,
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub text: String,
    pub place: Place,
}

/// A file's tokens, of which the last is the end.
pub fn tokens(path: &Path, options: &Options) -> Result<Vec<Token>, Error> {
    let text = read(path).map_err(|error| Error::Read { path: path.into(), error })?;
    let plain = Lexer::new(&text, path, false).run();
    let has_directives = text.lines().any(|line| line.trim_start().starts_with('#'));
    if !has_directives && options.defines.is_empty() {
        return plain.1.map(|()| plain.0);
    }
    let (mut tokens, outcome) = Lexer::new(&preprocess(path, options)?, path, true).run();
    restore_columns(&mut tokens, &plain.0);
    outcome.map(|()| tokens)
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE {
        return Err(io::Error::other("it is larger than 1 MiB; split it, and import the parts"));
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(io::Error::other("it is in UTF-16; save it as UTF-8"));
    }
    // Only a comment can usefully hold anything but ASCII.
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn preprocess(path: &Path, options: &Options) -> Result<String, Error> {
    let failed = |reason| Error::Preprocess { path: path.into(), reason };
    let mut command = Command::new("cpp");
    command.args(["-x", "c", "-std=c11", "-fno-diagnostics-show-caret"]).stdin(Stdio::null());
    for folder in &options.search_path {
        command.arg("-I").arg(folder);
    }
    command.args(options.defines.iter().flat_map(|define| ["-D", define]));
    // A name must not be taken for an option.
    let output = command.arg(Path::new(".").join(path)).output();
    let output = output.map_err(|error| failed(format!("cannot run cpp: {error}; install a C compiler")))?;
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr);
        return Err(failed(messages.lines().find(|line| line.contains("error")).unwrap_or("cpp failed").into()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The preprocessor keeps lines but not the spaces in them, so each token takes the column of its twin in the file.
fn restore_columns(tokens: &mut [Token], originals: &[Token]) {
    for line in
        tokens.chunk_by_mut(|one, next| (&one.place.file, one.place.line) == (&next.place.file, next.place.line))
    {
        let Place { file, line: number, .. } = line[0].place.clone();
        let twins = &originals[originals.partition_point(|twin| twin.place.line < number)..];
        let mut twins = twins.iter().take_while(|twin| twin.place.line == number && twin.place.file == file);
        for token in line {
            let mut ahead = twins.clone();
            // A token that a macro made has no twin nearby.
            if let Some(twin) = ahead.by_ref().take(8).find(|twin| twin.text == token.text) {
                (token.place.column, twins) = (twin.place.column, ahead);
            }
        }
    }
}

struct Lexer<'a> {
    rest: &'a str,
    place: Place,
    path: Arc<Path>,
    is_preprocessed: bool,
}

impl<'a> Lexer<'a> {
    fn new(text: &'a str, path: &Path, is_preprocessed: bool) -> Self {
        let path: Arc<Path> = path.into();
        Self { rest: text, place: Place { file: path.clone(), line: 1, column: 1 }, path, is_preprocessed }
    }

    /// The tokens before the first fault, and that.
    fn run(mut self) -> (Vec<Token>, Result<(), Error>) {
        let mut tokens = Vec::new();
        while let Some(first) = self.rest.chars().next() {
            match self.next(first) {
                Ok(token) => tokens.extend(token),
                Err(error) => return (tokens, Err(error)),
            }
        }
        tokens.push(Token { kind: Kind::End, text: String::new(), place: self.place });
        (tokens, Ok(()))
    }

    fn next(&mut self, first: char) -> Result<Option<Token>, Error> {
        let (rest, place) = (self.rest, self.place.clone());
        let until = |ends: fn(char) -> bool| rest.find(ends).unwrap_or(rest.len());
        let word = || until(|letter| !letter.is_ascii_alphanumeric() && letter != '_');
        let (kind, length) = match first {
            _ if first.is_whitespace() => (None, first.len_utf8()),
            '#' if self.is_preprocessed && place.column == 1 => {
                let line = self.advance(until(|letter| letter == '\n'));
                self.follow_marker(line);
                return Ok(None);
            }
            '/' if rest.starts_with("//") => (None, until(|letter| letter == '\n')),
            '/' if rest.starts_with("/*") => {
                (None, rest[2..].find("*/").ok_or_else(|| place.error("this comment never ends; add `*/`"))? + 4)
            }
            '"' => {
                let end = rest[1..].find(['"', '\n']).filter(|&end| rest[1 + end..].starts_with('"'));
                (Some(Kind::String), end.ok_or_else(|| place.error("this name never ends; add `\"`"))? + 2)
            }
            '0'..='9' => (Some(Kind::Number), word()),
            'a'..='z' | 'A'..='Z' | '_' => (Some(Kind::Word), word()),
            _ => (Some(Kind::Symbol), first.len_utf8()),
        };
        let text = self.advance(length);
        Ok(kind.map(|kind| Token { kind, text: text.into(), place }))
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let text;
        (text, self.rest) = self.rest.split_at(length);
        for letter in text.chars() {
            let Place { line, column, .. } = &mut self.place;
            (*line, *column) = if letter == '\n' { (line.saturating_add(1), 1) } else { (*line, *column + 1) };
        }
        text
    }

    /// `# 12 "file"` says where the next line came from. Any other such line is a pragma.
    fn follow_marker(&mut self, line: &str) {
        let Some((number, name)) = line.trim_start_matches(['#', ' ']).split_once(" \"") else { return };
        let (Ok(number), Some((name, _))) = (number.parse::<usize>(), name.rsplit_once('"')) else { return };
        let is_ours = Path::new(name) == Path::new(".").join(&self.path);
        self.place.file = if is_ours { self.path.clone() } else { Path::new(name).into() };
        self.place.line = number.saturating_sub(1);
    }
}
