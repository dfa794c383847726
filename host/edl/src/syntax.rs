//! What an EDL file says.

use crate::scalar::{self, Scalar};
use crate::{Place, Side};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub text: String,
    pub place: Place,
}

/// Whether EDL or C gives a word a meaning, or generated code cannot use it as a name.
pub fn is_reserved(word: &str) -> bool {
    const WORDS: &str = "allow const enclave enum from import include propagate_errno public struct \
        transition_using_threads trusted union untrusted auto break case continue default do else extern for goto if \
        inline register restrict return signed sizeof static switch typedef volatile while";
    WORDS.split(' ').any(|reserved| reserved == word) || scalar::named(word).is_some() || word.starts_with("cloister_")
}

/// A type, without its stars and dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Base {
    Scalar(Scalar),
    /// One that the EDL or a header defines, and the keyword before its name.
    Named(Option<Keyword>, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    Struct,
    Union,
    Enum,
}

impl Keyword {
    pub const ALL: [Self; 3] = [Self::Struct, Self::Union, Self::Enum];

    pub fn text(self) -> &'static str {
        match self {
            Self::Struct => "struct",
            Self::Union => "union",
            Self::Enum => "enum",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(i64),
    Name(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    pub name: Name,
    pub value: Option<Value>,
}

/// A parameter, a member or a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub attributes: Vec<Attribute>,
    pub is_const: bool,
    pub base: Base,
    pub stars: usize,
    pub name: Name,
    pub dimensions: Vec<u32>,
}

impl Declaration {
    /// A plain value that the EDL does not spell out.
    pub fn implied(base: Base, text: &str, place: &Place) -> Self {
        let name = Name { text: text.into(), place: place.clone() };
        Self { attributes: Vec::new(), is_const: false, base, stars: 0, name, dimensions: Vec::new() }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name.text == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// Whether a parameter is passed by its address.
    pub fn is_pointer(&self) -> bool {
        self.stars != 0 || !self.dimensions.is_empty() || self.has("isptr") || self.has("isary")
    }

    pub fn is_string(&self) -> bool {
        self.has("string") || self.has("wstring")
    }

    pub fn is_void(&self) -> bool {
        self.base == Base::Scalar(scalar::VOID)
    }
}

/// The names of a frame's own fields.
pub const RESULT: &str = "cloister_result";
pub const ERRNO: &str = "cloister_error_number";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// The side that implements it.
    pub side: Side,
    pub name: Name,
    pub result: Option<Declaration>,
    pub parameters: Vec<Declaration>,
    pub is_public: bool,
    pub allowed: Vec<Name>,
    pub propagates_errno: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub keyword: Keyword,
    /// Empty for an enum that has none.
    pub name: Name,
    pub members: Vec<Declaration>,
    pub variants: Vec<(Name, Option<Value>)>,
}

pub struct Import {
    pub file: Name,
    /// `None` for all.
    pub functions: Option<Vec<Name>>,
}

#[derive(Clone, Debug)]
pub struct Module {
    pub place: Place,
    /// Each header, and the only side that includes it.
    pub includes: Vec<(String, Option<Side>)>,
    pub definitions: Vec<Definition>,
    pub functions: Vec<Function>,
}

impl Module {
    /// The functions that a side implements, in the order of their numbers.
    pub fn functions_of(&self, side: Side) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter(move |function| function.side == side)
    }

    pub fn definition(&self, base: &Base) -> Option<&Definition> {
        let Base::Named(_, name) = base else { return None };
        self.definitions.iter().find(|definition| definition.name.text == *name)
    }
}
