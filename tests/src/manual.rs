//! Finds the commands in the manual.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::compile::files_in;

/// A Markdown file.
pub struct Page {
    /// Its path in the project.
    pub name: String,
    /// All of it.
    pub text: String,
}

/// A fenced block of commands.
pub struct Block {
    /// The line of the page at which it opens.
    pub line: usize,
    /// Its lines, with those that end in a backslash joined to the next, and with no prompts or comments.
    pub commands: Vec<String>,
    /// What they print, in a block that has prompts.
    pub shown: Vec<String>,
}

/// Every page.
pub fn pages() -> Result<Vec<Page>> {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut pages = Vec::new();
    for folder in ["", "docs", "examples"] {
        for file in files_in(&project.join(folder), "md")? {
            let name = file.strip_prefix(&project)?.display().to_string();
            pages.push(Page { name, text: fs::read_to_string(file)? });
        }
    }
    Ok(pages)
}

impl Page {
    /// The blocks that are marked `sh` or `console`, and those with no mark that have a line like a command.
    pub fn blocks(&self) -> Vec<Block> {
        let (mut lines, mut blocks) = (self.text.lines().map(str::trim).zip(1..), Vec::new());
        while let Some((mark, line)) = lines.find_map(|(text, line)| Some((text.strip_prefix("```")?, line))) {
            let body = Vec::from_iter(lines.by_ref().map(|(text, _)| text).take_while(|&text| text != "```"));
            if ["sh", "bash", "console"].contains(&mark) || mark.is_empty() && body.iter().copied().any(is_command) {
                blocks.push(Block::new(line, &body.join("\n").replace("\\\n", "")));
            }
        }
        blocks
    }
}

/// A diagram may start with the same word, but then has a gap.
fn is_command(line: &str) -> bool {
    ["$ ", "cloister ", "cargo "].iter().any(|start| line.strip_prefix(start).is_some_and(|it| !it.starts_with(' ')))
}

impl Block {
    fn new(line: usize, body: &str) -> Self {
        let prompt = if body.starts_with("$ ") { "$ " } else { "" };
        let (mut commands, mut shown) = (Vec::new(), Vec::new());
        for text in body.lines().filter(|text| !text.is_empty() && !text.starts_with('#')) {
            match text.strip_prefix(prompt) {
                Some(command) => commands.push(command.split(" # ").next().unwrap_or(command).trim_end().into()),
                None => shown.push(text.into()),
            }
        }
        Self { line, commands, shown }
    }
}
