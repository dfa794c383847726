//! The grammar. What the attributes mean is left to `plan`, so that a function which is not imported need not be valid.

use crate::lex::{Kind, Token};
use crate::syntax::{
    Attribute, Base, Declaration, Definition, Function, Import, Keyword, Module, Name, RESULT, Value, is_reserved,
};
use crate::{Error, Side, scalar};

type Parsed<T> = Result<T, Error>;

/// The most items that a list has.
const MAX_ITEMS: usize = 1024;
/// The words that can be part of a longer name of a type.
const SIZE_WORDS: [&str; 6] = ["unsigned", "short", "long", "int", "char", "double"];
/// What an OCALL may say for Windows. None changes anything here.
const CONVENTIONS: [&str; 4] = ["cdecl", "stdcall", "fastcall", "dllimport"];

/// `tokens` ends with [`Kind::End`].
pub fn module(tokens: &[Token]) -> Parsed<(Module, Vec<Import>)> {
    let mut parser = Parser { rest: tokens };
    let place = parser.peek().place.clone();
    let mut module = Module { place, includes: Vec::new(), definitions: Vec::new(), functions: Vec::new() };
    let mut imports = Vec::new();
    parser.expect("enclave")?;
    parser.expect("{")?;
    while !parser.accept("}") {
        if parser.accept("include") {
            module.includes.push((parser.string()?.text, None));
            continue;
        } else if parser.accept("from") {
            let file = parser.string()?;
            parser.expect("import")?;
            let functions = if parser.accept("*") { None } else { Some(parser.list(Parser::name)?) };
            imports.push(Import { file, functions });
        } else if parser.accept("trusted") {
            parser.block(Side::Trusted, &mut module)?;
        } else if parser.accept("untrusted") {
            parser.block(Side::Untrusted, &mut module)?;
        } else if let Some(keyword) = parser.keyword() {
            module.definitions.push(parser.definition(keyword)?);
        } else {
            return Err(parser.expected("`trusted`, `untrusted`, `include`, `from`, `struct`, `union`, `enum` or `}`"));
        }
        parser.expect(";")?;
    }
    parser.expect(";")?;
    parser.take(Kind::End, "the end of the file").map(|_| (module, imports))
}

struct Parser<'a> {
    rest: &'a [Token],
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a Token {
        &self.rest[0]
    }

    fn skip(&mut self) {
        if self.peek().kind != Kind::End {
            self.rest = &self.rest[1..];
        }
    }

    fn expected(&self, what: &str) -> Error {
        let Token { kind, text, place } = self.peek();
        place.error(match kind {
            Kind::End => format!("expected {what}, but the file ends"),
            _ => format!("expected {what}, but found `{}`", text.chars().take(40).collect::<String>()),
        })
    }

    fn accept(&mut self, text: &str) -> bool {
        (self.peek().text == text).then(|| self.skip()).is_some()
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.accept(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn take(&mut self, kind: Kind, what: &str) -> Parsed<Name> {
        let token = Some(self.peek()).filter(|token| token.kind == kind).ok_or_else(|| self.expected(what))?;
        self.skip();
        Ok(Name { text: token.text.clone(), place: token.place.clone() })
    }

    fn name(&mut self) -> Parsed<Name> {
        let name = self.take(Kind::Word, "a name")?;
        name.place.refuse(is_reserved(&name.text), format_args!("expected a name, but `{}` is reserved", name.text))?;
        Ok(name)
    }

    fn string(&mut self) -> Parsed<Name> {
        let name = self.take(Kind::String, "a file's name in double quotes")?;
        Ok(Name { text: name.text.trim_matches('"').into(), ..name })
    }

    fn number(&mut self) -> Parsed<u32> {
        let Name { text, place } = self.take(Kind::Number, "a number")?;
        let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
        number.map_err(|_| place.error("expected a whole number below 2^32"))
    }

    fn value(&mut self) -> Parsed<Option<Value>> {
        if !self.accept("=") {
            return Ok(None);
        }
        Ok(Some(match self.peek().kind {
            Kind::Word => Value::Name(self.name()?),
            _ if self.accept("-") => Value::Number(-i64::from(self.number()?)),
            _ => Value::Number(self.number()?.into()),
        }))
    }

    fn keyword(&mut self) -> Option<Keyword> {
        Keyword::ALL.into_iter().find(|keyword| self.accept(keyword.text()))
    }

    /// Parses items for as long as `goes_on` says, and at least one.
    fn several<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>, goes_on: fn(&mut Self) -> bool) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while goes_on(self) {
            self.peek().place.refuse(items.len() == MAX_ITEMS, format_args!("a list has at most {MAX_ITEMS} items"))?;
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.several(item, |parser| parser.accept(",") && parser.peek().text != "}")
    }

    /// A list that may be empty, and the bracket that closes it.
    fn list_until<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let items = if self.peek().text == end { Vec::new() } else { self.list(item)? };
        if self.accept(end) { Ok(items) } else { Err(self.expected(&format!("`,` or `{end}`"))) }
    }

    fn attributes(&mut self) -> Parsed<Vec<Attribute>> {
        if !self.accept("[") {
            return Ok(Vec::new());
        }
        self.peek().place.refuse(self.peek().text == "]", "expected an attribute, such as `in`")?;
        self.list_until("]", |parser| Ok(Attribute { name: parser.name()?, value: parser.value()? }))
    }

    fn base(&mut self) -> Parsed<Base> {
        if let Some(keyword) = self.keyword() {
            return Ok(Base::Named(Some(keyword), self.name()?.text));
        }
        let Name { mut text, place } = self.take(Kind::Word, "a type")?;
        let starts_size = SIZE_WORDS.contains(&&*text);
        while starts_size && SIZE_WORDS.contains(&&*self.peek().text) && text.len() < 40 {
            text = format!("{text} {}", self.take(Kind::Word, "a type")?.text);
        }
        match scalar::named(&text) {
            Some(scalar) => Ok(Base::Scalar(scalar)),
            None if starts_size || is_reserved(&text) => Err(place.error(format!("`{text}` is not a type in EDL"))),
            None => Ok(Base::Named(None, text)),
        }
    }

    fn declaration(&mut self) -> Parsed<Declaration> {
        let (attributes, is_const, base) = (self.attributes()?, self.accept("const"), self.base()?);
        let stars = std::iter::from_fn(|| self.accept("*").then_some(())).count();
        let (name, mut dimensions) = (self.name()?, Vec::new());
        name.place.refuse(is_const && stars == 0, "only what a pointer points to can be `const`")?;
        while self.accept("[") {
            let place = &self.peek().place;
            place.refuse(self.accept("]"), "an array needs a length; give one, or use a pointer with `count`")?;
            dimensions.push(self.number()?);
            place.refuse(dimensions.ends_with(&[0]), "an array cannot be empty")?;
            let elements = dimensions.iter().try_fold(1_u32, |product, &length| product.checked_mul(length));
            place.refuse(elements.is_none() || dimensions.len() > 16, "this array is too large")?;
            self.expect("]")?;
        }
        Ok(Declaration { attributes, is_const, base, stars, name, dimensions })
    }

    fn definition(&mut self, keyword: Keyword) -> Parsed<Definition> {
        let is_anonymous = keyword == Keyword::Enum && self.peek().text == "{";
        let name =
            if is_anonymous { Name { text: String::new(), place: self.peek().place.clone() } } else { self.name()? };
        let mut definition = Definition { keyword, name, members: Vec::new(), variants: Vec::new() };
        self.expect("{")?;
        if keyword == Keyword::Enum {
            definition.variants = self.list_until("}", |parser| Ok((parser.name()?, parser.value()?)))?;
        } else {
            let member = |parser: &mut Self| parser.declaration().and_then(|it| parser.expect(";").map(|()| it));
            definition.members = self.several(member, |parser| !parser.accept("}"))?;
        }
        Ok(definition)
    }

    fn block(&mut self, side: Side, module: &mut Module) -> Parsed<()> {
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept("include") {
                module.includes.push((self.string()?.text, Some(side)));
            } else {
                module.functions.push(self.function(side)?);
            }
        }
        Ok(())
    }

    fn function(&mut self, side: Side) -> Parsed<Function> {
        let is_ocall = side == Side::Untrusted;
        let is_public = !is_ocall && self.accept("public");
        for Attribute { name: Name { text, place }, .. } in self.attributes()? {
            let is_known = is_ocall && CONVENTIONS.contains(&&*text);
            place.refuse(!is_known, format_args!("`{text}` is not an attribute of this function"))?;
        }
        let mut result = self.declaration()?;
        result.name.place.refuse(!result.dimensions.is_empty(), "a function cannot return an array; use `[out]`")?;
        let name = result.name.clone();
        result.name.text = RESULT.into();
        let result = Some(result).filter(|result| !result.is_void() || result.stars != 0);

        self.expect("(")?;
        if matches!(self.rest, [first, second, ..] if first.text == "void" && second.text == ")") {
            self.skip();
        }
        let parameters = self.list_until(")", Self::declaration)?;
        let mut allowed = Vec::new();
        if is_ocall && self.accept("allow") {
            self.expect("(")?;
            allowed = self.list_until(")", Self::name)?;
        }
        // It asks for a faster path to the same function, so it is right to ignore it.
        let is_switchless = self.accept("transition_using_threads");
        let propagates_errno = is_ocall && self.accept("propagate_errno");
        if !is_switchless {
            self.accept("transition_using_threads");
        }
        self.expect(";")?;
        Ok(Function { side, name, result, parameters, is_public, allowed, propagates_errno })
    }
}
