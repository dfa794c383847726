//! The `#!` line.

/// How much of a file Linux looks at to tell what it is.
pub const START_SIZE: usize = 256;

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}

/// The interpreter and its one optional argument, from what follows `#!` in the start of a file. There is none if the
/// name is missing, or is cut off by the limit.
pub fn parse(rest: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    const LINE_LIMIT: usize = START_SIZE - 3;
    let end = rest.iter().position(|&byte| byte == b'\n');
    let whole_name = skip_blanks(rest).iter().any(|byte| is_blank(byte) || *byte == 0);
    if end.is_none() && rest.len() > LINE_LIMIT && !whole_name {
        return None;
    }
    let line = &rest[..end.unwrap_or(rest.len().min(LINE_LIMIT))];
    let line = &line[..line.len() - line.iter().rev().take_while(|byte| is_blank(byte)).count()];
    let line = skip_blanks(line).split(|&byte| byte == 0).next()?;
    let (name, argument) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    (!name.is_empty()).then(|| (name, Some(skip_blanks(argument)).filter(|argument| !argument.is_empty())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_follows_the_name_is_one_argument() {
        assert_eq!(parse(b"/bin/sh\nrest"), Some((&b"/bin/sh"[..], None)));
        assert_eq!(parse(b" \t/bin/env  a  b \t\n"), Some((&b"/bin/env"[..], Some(&b"a  b"[..]))));
        assert_eq!(parse(b"/bin/sh"), Some((&b"/bin/sh"[..], None)));
    }

    #[test]
    fn a_missing_or_cut_off_name_is_refused() {
        assert_eq!(parse(b"  \n/bin/sh"), None);
        assert_eq!(parse(&[b'x'; START_SIZE - 2]), None);
    }
}
