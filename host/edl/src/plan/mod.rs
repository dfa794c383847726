//! Checks a module, and makes the tables of `cloister-capsule-abi` in a form that either language can print.

mod rules;

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::scalar::{self, Class, Scalar};
use crate::syntax::{Base, Declaration, Definition, ERRNO, Function, Keyword, Module, Name, Value};
use crate::{Error, Side};

/// The bytes of a `long double` that are not padding.
const LONG_DOUBLE_BYTES: u64 = 10;

/// What a row of the table of types describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar(Scalar),
    /// A type that a header defines.
    Foreign(Base),
    /// What such a type points to.
    Target(String),
    /// A struct or a union. Within a union any bytes may turn up, so a `bool` there is not checked.
    Defined {
        name: String,
        is_in_union: bool,
    },
    /// The frame of the function with this name.
    Frame(String),
}

pub struct Type {
    pub shape: Shape,
    /// Empty unless it is a record.
    pub fields: Vec<Field>,
}

impl Type {
    /// The name of its `Kind`.
    pub fn kind(&self) -> &'static str {
        match self.shape {
            Shape::Scalar(scalar::BOOL) => "Truth",
            Shape::Scalar(scalar::LONG_DOUBLE) | Shape::Defined { .. } | Shape::Frame(_) => "Record",
            Shape::Scalar(_) | Shape::Foreign(_) | Shape::Target(_) => "Bytes",
        }
    }
}

#[derive(Debug)]
pub struct Field {
    /// `None` for the start of a scalar.
    pub name: Option<String>,
    /// The names of its `Role` and `Ways`.
    pub role: &'static str,
    pub ways: &'static str,
    pub element: usize,
    pub size: Amount,
    pub count: Amount,
}

#[derive(Debug)]
pub enum Amount {
    Number(u64),
    /// A name that a header or an enum defines.
    Constant(String),
    /// The size of the field's element.
    Element,
    /// An integer beside the field. Only the compiler knows whether a header's is signed.
    Sibling {
        name: String,
        base: Base,
        class: Option<Class>,
    },
}

#[derive(Debug)]
pub struct Call {
    pub frame: usize,
    pub is_public: bool,
    /// Its part of [`Plan::allowed`].
    pub first_allowed: usize,
    pub allowed: usize,
}

#[derive(Default)]
pub struct Plan {
    pub types: Vec<Type>,
    pub ecalls: Vec<Call>,
    pub ocalls: Vec<Call>,
    pub allowed: Vec<usize>,
    /// The structs that hold a pointer, at any depth.
    deep: BTreeSet<String>,
}

/// The fields of a function's frame. It always has room for `errno`, so that it is never empty.
pub fn frame(function: &Function) -> Vec<Declaration> {
    let errno = Declaration::implied(Base::Scalar(scalar::INT), ERRNO, &function.name.place);
    function.parameters.iter().chain(&function.result).cloned().chain([errno]).collect()
}

/// What a pointer's elements are copied as. A header's type with a `size` may have any length, so it is just bytes.
pub fn element(module: &Module, declaration: &Declaration, is_in_union: bool) -> Shape {
    match (&declaration.base, module.definition(&declaration.base)) {
        (&Base::Scalar(scalar), _) if scalar == scalar::VOID || (scalar == scalar::BOOL && is_in_union) => {
            Shape::Scalar(scalar::BYTE)
        }
        (&Base::Scalar(scalar), _) => Shape::Scalar(scalar),
        (_, Some(Definition { keyword: Keyword::Enum, .. })) => Shape::Scalar(scalar::INT),
        (_, Some(definition)) => Shape::Defined { name: definition.name.text.clone(), is_in_union },
        _ if declaration.has("size") => Shape::Scalar(scalar::BYTE),
        (Base::Named(_, name), None) if declaration.has("isptr") => Shape::Target(name.clone()),
        (base, None) => Shape::Foreign(base.clone()),
    }
}

impl Plan {
    pub fn new(module: &Module) -> Result<Self, Error> {
        rules::definitions(module)?;
        let mut planner = Planner { module, plan: Self::default(), rows: BTreeMap::new() };
        for definition in &module.definitions {
            if definition.members.iter().any(|member| member.stars != 0 || planner.plan.is_deep(member)) {
                planner.plan.deep.insert(definition.name.text.clone());
            }
        }
        module.functions.iter().try_for_each(|function| planner.function(function))?;
        // Each row may add more.
        let mut next = 0;
        while let Some(Type { shape, .. }) = planner.plan.types.get(next) {
            let members = planner.members(&shape.clone())?;
            planner.plan.types[next].fields.extend(members);
            next += 1;
        }
        let has_way_in = planner.plan.ecalls.iter().any(|ecall| ecall.is_public);
        module.place.refuse(!has_way_in, "this enclave has no public ECALL; put `public` before one in `trusted`")?;
        Ok(planner.plan)
    }

    /// Whether a declaration's type is copied deeply.
    pub fn is_deep(&self, declaration: &Declaration) -> bool {
        matches!(&declaration.base, Base::Named(_, name) if self.deep.contains(name))
    }

    /// Each type, with the index of its first field in a table of them all.
    pub fn rows(&self) -> impl Iterator<Item = (&Type, usize)> {
        self.types.iter().scan(0, |next, row| Some((row, std::mem::replace(next, *next + row.fields.len()))))
    }

    /// A hash of all that both sides must agree on. It may not change while the tables' version stays.
    pub fn fingerprint(&self) -> u64 {
        let amount = |amount: &Amount| match amount {
            Amount::Number(number) => number.to_string(),
            Amount::Constant(name) | Amount::Sibling { name, .. } => name.clone(),
            Amount::Element => String::new(),
        };
        let mut hasher = Sha256::new();
        for Type { shape, fields } in &self.types {
            hasher.update(match shape {
                Shape::Scalar(scalar) | Shape::Foreign(Base::Scalar(scalar)) => scalar.c,
                Shape::Foreign(Base::Named(_, name)) | Shape::Defined { name, .. } => name,
                Shape::Target(name) | Shape::Frame(name) => name,
            });
            for Field { name, role, ways, element, size, count } in fields {
                let name = name.as_deref().unwrap_or_default();
                hasher.update(format!("({name} {role} {ways} {element} {} {})", amount(size), amount(count)));
            }
            hasher.update("\n");
        }
        for call in &self.ecalls {
            hasher.update(format!("{} ", call.frame));
        }
        hasher.finalize()[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
    }
}

struct Planner<'a> {
    module: &'a Module,
    plan: Plan,
    rows: BTreeMap<String, usize>,
}

impl Planner<'_> {
    fn row(&mut self, shape: Shape) -> usize {
        *self.rows.entry(format!("{shape:?}")).or_insert_with(|| {
            self.plan.types.push(Type { shape, fields: Vec::new() });
            self.plan.types.len() - 1
        })
    }

    fn function(&mut self, function: &Function) -> Result<(), Error> {
        let Function { name, parameters, result, .. } = function;
        rules::distinct(parameters.iter().map(|parameter| &parameter.name))?;
        let mut fields = Vec::new();
        for parameter in parameters {
            rules::parameter(self.module, parameter)?;
            let (role, ways) = match (parameter.is_pointer(), parameter.has("in"), parameter.has("out")) {
                (false, ..) => ("Value", "In"),
                (_, true, false) => ("Buffer", "In"),
                (_, true, true) => ("Buffer", "Both"),
                (_, false, _) => ("Buffer", "Out"),
            };
            self.check_depth(parameter, parameter.has("in"))?;
            let role = if parameter.is_string() { "String" } else { role };
            fields.push(self.field(parameter, parameters, [role, ways], false)?);
        }
        if let Some(result) = result {
            rules::result(self.module, name, result)?;
            self.check_depth(result, false)?;
            fields.push(self.field(result, &[], ["Value", "Out"], false)?);
        }
        if function.propagates_errno {
            let errno = Declaration::implied(Base::Scalar(scalar::INT), ERRNO, &name.place);
            fields.push(self.field(&errno, &[], ["Value", "Out"], false)?);
        }
        let frame = self.row(Shape::Frame(name.text.clone()));
        self.plan.types[frame].fields = values_first(fields);

        let first_allowed = self.plan.allowed.len();
        for Name { text, place } in &function.allowed {
            let number = self.module.functions_of(Side::Trusted).position(|ecall| ecall.name.text == *text);
            self.plan.allowed.push(number.ok_or_else(|| place.error(format!("there is no ECALL `{text}` to allow")))?);
        }
        let calls = if function.side == Side::Trusted { &mut self.plan.ecalls } else { &mut self.plan.ocalls };
        calls.push(Call { frame, is_public: function.is_public, first_allowed, allowed: function.allowed.len() });
        Ok(())
    }

    fn check_depth(&self, declaration: &Declaration, is_in_pointer: bool) -> Result<(), Error> {
        let is_wrong = self.plan.is_deep(declaration) && !is_in_pointer;
        declaration.name.place.refuse(is_wrong, "this type holds pointers; pass a pointer to it, `[in]` or `[in, out]`")
    }

    /// The fields of a type that is not a frame.
    fn members(&mut self, shape: &Shape) -> Result<Vec<Field>, Error> {
        if *shape == Shape::Scalar(scalar::LONG_DOUBLE) {
            let (element, count) = (self.row(Shape::Scalar(scalar::BYTE)), Amount::Number(LONG_DOUBLE_BYTES));
            return Ok(vec![Field { name: None, role: "Value", ways: "Both", element, size: Amount::Element, count }]);
        }
        let Shape::Defined { name, is_in_union } = shape else { return Ok(Vec::new()) };
        let definition = self.module.definition(&Base::Named(None, name.clone()));
        let Some(Definition { keyword, members, .. }) = definition else { return Ok(Vec::new()) };
        let is_in_union = *is_in_union || *keyword == Keyword::Union;
        let fields = members.iter().map(|member| {
            rules::member(if is_in_union { Keyword::Union } else { *keyword }, member)?;
            let ways = if member.is_const { "In" } else { "Both" };
            self.field(member, members, [if member.stars == 0 { "Value" } else { "Member" }, ways], is_in_union)
        });
        fields.collect::<Result<_, _>>().map(values_first)
    }

    fn field(
        &mut self,
        declaration: &Declaration,
        siblings: &[Declaration],
        [role, ways]: [&'static str; 2],
        is_in_union: bool,
    ) -> Result<Field, Error> {
        let element = self.row(element(self.module, declaration, is_in_union));
        let given =
            |name| declaration.attribute(name).and_then(|it| it.value.as_ref()).map(|it| self.amount(it, siblings));
        let elements = declaration.dimensions.iter().map(|&length| u64::from(length)).product();
        let size = given("size").unwrap_or(Ok(Amount::Element))?;
        let count = given("count").unwrap_or(Ok(Amount::Number(elements)))?;
        Ok(Field { name: Some(declaration.name.text.clone()), role, ways, element, size, count })
    }

    fn amount(&self, value: &Value, siblings: &[Declaration]) -> Result<Amount, Error> {
        let Name { text, place } = match value {
            Value::Number(number) => return Ok(Amount::Number(number.unsigned_abs())),
            Value::Name(name) => name,
        };
        let Some(sibling) = siblings.iter().find(|sibling| sibling.name.text == *text) else {
            let mut variants = self.module.definitions.iter().flat_map(|definition| &definition.variants);
            let may_exist = !self.module.includes.is_empty() || variants.any(|(name, _)| name.text == *text);
            place
                .refuse(!may_exist, format_args!("there is no `{text}` here; name a parameter, member or constant"))?;
            return Ok(Amount::Constant(text.clone()));
        };
        let class = match element(self.module, sibling, false) {
            Shape::Scalar(scalar) => Some(scalar.class),
            Shape::Foreign(Base::Named(None | Some(Keyword::Enum), _)) => None,
            _ => Some(Class::Other),
        };
        let is_wrong = sibling.is_pointer() || class == Some(Class::Other);
        place.refuse(is_wrong, format_args!("`{text}` is not an integer, so it cannot be a size or a count"))?;
        Ok(Amount::Sibling { name: text.clone(), base: sibling.base.clone(), class })
    }
}

/// A pointer's length may depend on any value beside it.
fn values_first(mut fields: Vec<Field>) -> Vec<Field> {
    fields.sort_by_key(|field| field.role != "Value");
    fields
}
