//! The types that need no header.

/// What a scalar can be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Signed,
    Unsigned,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub c: &'static str,
    pub rust: &'static str,
    pub class: Class,
}

const fn scalar(c: &'static str, rust: &'static str, class: Class) -> Scalar {
    Scalar { c, rust, class }
}

pub const BYTE: Scalar = scalar("uint8_t", "u8", Class::Unsigned);
pub const INT: Scalar = scalar("int", "i32", Class::Signed);
pub const BOOL: Scalar = scalar("bool", "bool", Class::Other);
pub const VOID: Scalar = scalar("void", "u8", Class::Other);
pub const LONG_DOUBLE: Scalar = scalar("long double", "u128", Class::Other);

const ALL: [Scalar; 25] = [
    BYTE,
    INT,
    BOOL,
    VOID,
    LONG_DOUBLE,
    scalar("char", "u8", Class::Signed),
    scalar("unsigned char", "u8", Class::Unsigned),
    scalar("short", "i16", Class::Signed),
    scalar("unsigned short", "u16", Class::Unsigned),
    scalar("unsigned", "u32", Class::Unsigned),
    scalar("long", "i64", Class::Signed),
    scalar("unsigned long", "u64", Class::Unsigned),
    scalar("long long", "i64", Class::Signed),
    scalar("unsigned long long", "u64", Class::Unsigned),
    scalar("float", "f32", Class::Other),
    scalar("double", "f64", Class::Other),
    scalar("int8_t", "i8", Class::Signed),
    scalar("int16_t", "i16", Class::Signed),
    scalar("int32_t", "i32", Class::Signed),
    scalar("int64_t", "i64", Class::Signed),
    scalar("uint16_t", "u16", Class::Unsigned),
    scalar("uint32_t", "u32", Class::Unsigned),
    scalar("uint64_t", "u64", Class::Unsigned),
    scalar("size_t", "usize", Class::Unsigned),
    scalar("wchar_t", "i32", Class::Signed),
];

/// The scalar that these words, with one space between them, name.
pub fn named(words: &str) -> Option<Scalar> {
    let takes_int = |start: &&str| ["short", "long", "unsigned"].iter().any(|word| start.ends_with(word));
    let words = words.strip_suffix(" int").filter(takes_int).unwrap_or(words);
    ALL.into_iter().find(|scalar| scalar.c == words)
}
