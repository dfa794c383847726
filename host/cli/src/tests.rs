//! What the manual and `--help` say of the command line is true.

use clap::CommandFactory;
use clap::error::ErrorKind;
use cloister_tests::manual;

/// The command line, whatever the variables are. An option that one could give is not required.
fn grammar() -> clap::Command {
    fn without_variables(command: clap::Command) -> clap::Command {
        let free = |arg: clap::Arg| if arg.get_env().is_some() { arg.env(None).required(false) } else { arg };
        command.mut_args(free).mut_subcommands(without_variables)
    }
    without_variables(crate::Command::command())
}

/// The words that each `cloister` in a line of shell is given. The compilers are left out, since they take GCC's.
fn invocations(line: &str) -> Vec<Vec<String>> {
    let words = |(at, name): (usize, &str)| {
        let (before, rest) = (&line[..at], &line[at + name.len()..]);
        let rest = match before.chars().last() {
            _ if line.starts_with("cargo ") => rest.strip_prefix("-- ")?,
            None | Some(' ') => rest,
            Some('(') => rest.rsplit_once(')')?.0,
            Some(_) => return None,
        };
        let words = shlex::split(rest).unwrap_or_else(|| panic!("a quotation does not end: {line}"));
        let is_operator = |word: &String| word.trim_start_matches('2').starts_with(['&', '|', '<', '>', ';']);
        Some(Vec::from_iter(words.into_iter().take_while(|word| !is_operator(word))))
    };
    let is_ours = |words: &Vec<String>| words.first().is_some_and(|first| first != "cc" && first != "c++");
    line.match_indices("cloister ").filter_map(words).filter(is_ours).collect()
}

fn objections(line: &str) -> Vec<String> {
    let parse = |words: Vec<String>| {
        // Only the shell knows what these stand for.
        let is_expanded = words.iter().any(|word| word.contains(['$', '~']));
        let error = grammar().try_get_matches_from(["cloister".into()].into_iter().chain(words)).err()?;
        (error.use_stderr() && !(is_expanded && error.kind() == ErrorKind::ValueValidation))
            .then(|| format!("{line}\n{error}"))
    };
    invocations(line).into_iter().filter_map(parse).collect()
}

/// The first subcommand or long option in a synopsis that does not exist.
fn unknown_name<'a>(command: &clap::Command, words: &[&'a str]) -> Option<&'a str> {
    let words = Vec::from_iter(words.iter().map(|word| word.trim_matches(['[', ']'])).take_while(|&word| word != "--"));
    match words[..] {
        ["cc" | "c++", ..] => None,
        [names, ref rest @ ..] if command.has_subcommands() && names.starts_with(char::is_lowercase) => names
            .split('|')
            .find_map(|name| command.find_subcommand(name).map_or(Some(name), |it| unknown_name(it, rest))),
        ["ACTION", ref rest @ ..] => command.get_subcommands().find_map(|it| unknown_name(it, rest)),
        _ => words.into_iter().filter_map(|word| word.strip_prefix("--")).find(|&name| {
            !["help", "version"].contains(&name) && command.get_arguments().all(|arg| arg.get_long() != Some(name))
        }),
    }
}

#[test]
fn mistakes_are_noticed() {
    for line in ["cloister run --no-such -- ls", "true && cloister sign a > b", "a=(cloister volume cut) &"] {
        assert_eq!(objections(line).len(), 1, "{line}");
    }
    assert_eq!(unknown_name(&grammar(), &["sem", "status|halt"]), Some("halt"));
    assert_eq!(unknown_name(&grammar(), &["doctor", "[--yaml]"]), Some("yaml"));
}

#[test]
fn every_command_in_the_manual_parses() {
    let blocks = manual::pages().unwrap().into_iter().flat_map(|page| page.blocks());
    let lines = Vec::from_iter(blocks.flat_map(|block| block.commands));
    assert!(lines.iter().flat_map(|line| invocations(line)).count() > 50, "the manual's commands were not found");
    let found = Vec::from_iter(lines.iter().flat_map(|line| objections(line)));
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_manuals_synopses_and_sentences_name_what_exists() {
    let (grammar, mut found) = (grammar(), Vec::new());
    for page in manual::pages().unwrap() {
        let synopses = page.text.lines().filter(|line| line.contains(['[', '|']) || line.ends_with("..."));
        let quoted = page.text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
        for mention in synopses.chain(quoted).filter_map(|text| text.strip_prefix("cloister ")) {
            let mention = mention.replace("\\|", "|");
            let unknown = unknown_name(&grammar, &Vec::from_iter(mention.split(' ')));
            found.extend(unknown.map(|name| format!("{}: {name}, in: {mention}", page.name)));
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn every_command_has_an_example_that_parses() {
    let (mut commands, mut found) = (vec![grammar()], Vec::new());
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands().cloned());
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", "");
        let (_, examples) = help.split_once("Example").unwrap_or_else(|| panic!("{command} has no example"));
        found.extend(examples.lines().flat_map(|line| objections(line.trim())));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}
