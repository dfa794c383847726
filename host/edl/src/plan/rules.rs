//! What a declaration may say. These are Intel's rules, and the refusal of everything that passes a bare address.

use std::collections::BTreeMap;

use crate::Error;
use crate::syntax::{Attribute, Base, Declaration, Keyword, Module, Name, Value};

const OF_PARAMETERS: [&str; 9] = ["in", "out", "size", "count", "string", "wstring", "isptr", "isary", "readonly"];
const OF_MEMBERS: [&str; 2] = ["size", "count"];

/// The attributes that exclude each other.
const CONFLICTS: [(&str, &[&str]); 4] = [
    ("string", &["wstring", "size", "count"]),
    ("wstring", &["size", "count"]),
    ("isary", &["isptr", "size", "count"]),
    ("readonly", &["out"]),
];

pub fn distinct<'a>(names: impl IntoIterator<Item = &'a Name>) -> Result<(), Error> {
    let mut seen = BTreeMap::new();
    for Name { text, place } in names.into_iter().filter(|name| !name.text.is_empty()) {
        if let Some(first) = seen.insert(text, place) {
            return Err(place.error(format!("`{text}` is already at {first}; remove or rename one")));
        }
    }
    Ok(())
}

/// What holds for every type, whether or not a function uses it.
pub fn definitions(module: &Module) -> Result<(), Error> {
    let variants = module.definitions.iter().flat_map(|definition| &definition.variants);
    let names = module.definitions.iter().map(|it| &it.name).chain(module.functions.iter().map(|it| &it.name));
    distinct(names.chain(variants.clone().map(|(name, _)| name)))?;
    for (name, value) in variants {
        let is_large = matches!(value, Some(Value::Number(number)) if i32::try_from(*number).is_err());
        name.place.refuse(is_large, "this value does not fit in an `int`")?;
    }
    for (index, definition) in module.definitions.iter().enumerate() {
        distinct(definition.members.iter().map(|member| &member.name))?;
        for member in &definition.members {
            any(module, member)?;
            let Base::Named(_, name) = &member.base else { continue };
            let is_early = member.stars == 0 && module.definitions[index..].iter().any(|it| it.name.text == *name);
            member.name.place.refuse(is_early, format_args!("`{name}` is not complete here; define it earlier"))?;
        }
    }
    Ok(())
}

fn any(module: &Module, declaration: &Declaration) -> Result<(), Error> {
    let Name { text, place } = &declaration.name;
    place.refuse(declaration.is_void() && declaration.stars == 0, format_args!("`{text}` cannot be `void`"))?;
    match (&declaration.base, module.definition(&declaration.base)) {
        (Base::Named(Some(keyword), name), Some(definition)) if *keyword != definition.keyword => {
            Err(place.error(format!("`{name}` is defined with `{}`", definition.keyword.text())))
        }
        _ => Ok(()),
    }
}

fn attributes(declaration: &Declaration, known: &[&str]) -> Result<(), Error> {
    let name = &declaration.name.text;
    if let Some(attribute) = declaration.attribute("user_check") {
        return Err(attribute.name.place.error(format!(
            "`user_check` would pass `{name}` as a bare address, and a confined enclave shares no memory with its host; \
             have it copied with `[in]`, `[out]` or `[in, out]` and a `size` or `count`, or pass a `uint64_t` handle"
        )));
    }
    distinct(declaration.attributes.iter().map(|attribute| &attribute.name))?;
    for Attribute { name: Name { text, place }, value } in &declaration.attributes {
        place.refuse(!known.contains(&&**text), format_args!("`{text}` is not one of {}", known.join(", ")))?;
        match (OF_MEMBERS.contains(&&**text), value) {
            (true, None) => return Err(place.error(format!("`{text}` needs a value, as in `{text}=length`"))),
            (true, Some(Value::Number(..0))) => return Err(place.error(format!("`{text}` cannot be negative"))),
            (false, Some(_)) => return Err(place.error(format!("`{text}` takes no value"))),
            _ => {}
        }
        let rivals = CONFLICTS.iter().filter(|(one, _)| one == text).flat_map(|(_, others)| *others);
        if let Some(other) = rivals.into_iter().find(|other| declaration.has(other)) {
            return Err(place.error(format!("`{text}` cannot go with `{other}`; remove one")));
        }
    }
    let place = &declaration.name.place;
    let is_nested = declaration.stars > 1 || (declaration.stars == 1 && !declaration.dimensions.is_empty());
    let advice = "use a struct whose pointer has a `count`, or `uint64_t` handles";
    place.refuse(is_nested, format_args!("the elements of `{name}` are bare addresses; {advice}"))?;
    let is_unsized = declaration.is_void() && !declaration.has("size");
    place.refuse(is_unsized, format_args!("`{name}` points to `void`, so it needs a `size`"))
}

pub fn parameter(module: &Module, parameter: &Declaration) -> Result<(), Error> {
    any(module, parameter)?;
    attributes(parameter, &OF_PARAMETERS)?;
    let Name { text, place } = &parameter.name;
    let refuse = |is_wrong, fault: &str| place.refuse(is_wrong, format_args!("`{text}` {fault}"));
    let has = |name| parameter.has(name);
    if !parameter.is_pointer() {
        return refuse(
            !parameter.attributes.is_empty(),
            "is no pointer; remove its attributes, or add `isptr` or `isary`",
        );
    }
    let is_foreign = matches!(parameter.base, Base::Named(None, _)) && module.definition(&parameter.base).is_none();
    let is_alias = is_foreign && parameter.stars == 0 && parameter.dimensions.is_empty();
    let points_to =
        |names: &[&str]| parameter.stars == 1 && matches!(parameter.base, Base::Scalar(it) if names.contains(&it.c));
    refuse(!has("in") && !has("out"), "needs a direction: `[in]`, `[out]` or `[in, out]`")?;
    refuse(
        (has("isptr") || has("isary")) && !is_alias,
        "can have `isptr` or `isary` only if its type is a header's typedef",
    )?;
    refuse(has("readonly") && !has("isptr"), "can be `readonly` only with `isptr`; use `const`")?;
    refuse(parameter.is_const && has("out"), "is `const`, so it cannot be `out`")?;
    refuse(parameter.is_string() && !has("in"), "is a string, so it must be `in`; for a result use `[out, size=...]`")?;
    refuse(has("string") && !points_to(&["char", "unsigned char"]), "can be a `string` only if it is a `char *`")?;
    refuse(has("wstring") && !points_to(&["wchar_t"]), "can be a `wstring` only if it is a `wchar_t *`")?;
    refuse(
        !parameter.dimensions.is_empty() && (has("size") || has("count")),
        "is an array, so it takes no `size` or `count`",
    )
}

pub fn result(module: &Module, function: &Name, result: &Declaration) -> Result<(), Error> {
    let advice = "return a `uint64_t` handle, or fill an `[out]` buffer";
    function.place.refuse(result.stars != 0, format_args!("`{}` returns a bare address; {advice}", function.text))?;
    any(module, result)
}

/// For a member of a type that crosses.
pub fn member(keyword: Keyword, member: &Declaration) -> Result<(), Error> {
    let Name { text, place } = &member.name;
    let is_bare = member.stars != 0 && (keyword == Keyword::Union || member.attributes.is_empty());
    let advice = "in a struct, give it a `[size=...]` or `[count=...]`, or else use a `uint64_t` handle";
    place.refuse(is_bare, format_args!("`{text}` would cross as a bare address; {advice}"))?;
    attributes(member, &OF_MEMBERS)?;
    let is_needless = member.stars == 0 && !member.attributes.is_empty();
    place.refuse(is_needless, format_args!("`{text}` is no pointer; remove its attributes"))
}
