//! Writes one side in Rust, as a module. A name that the EDL leaves to a header is looked for in the module's parent.

use cloister_capsule_abi::VERSION;

use crate::plan::{self, Amount, Call, Field, Shape, Type};
use crate::scalar::Class;
use crate::syntax::{Base, Declaration, Definition, ERRNO, Function, Keyword, Module, RESULT, Value};
use crate::{Edl, NOTICE, Side, join};

const KEYWORDS: &str = "abstract as async await become box dyn false final fn gen impl in let loop macro match mod move \
    mut override priv pub ref trait true try type typeof unsafe unsized use virtual where yield";

pub fn module(edl: &Edl, side: Side) -> String {
    let module = &edl.module;
    let definitions = join(&module.definitions, "", definition);
    let frames = join(&module.functions, "", |function| {
        let fields = join(plan::frame(function), "", |field| {
            let kind = if field.is_pointer() { "cloister_abi::Span".into() } else { base(&field.base) };
            format!("    {}: {kind},\n", identifier(&field.name.text))
        });
        format!("#[repr(C)]\nstruct cloister_frame_{} {{\n{fields}}}\n\n", function.name.text)
    });
    let (library, calls) = match side {
        Side::Trusted => ("cloister_capsule_runtime", enclave(edl)),
        Side::Untrusted => ("cloister_capsule", host(edl)),
    };
    let body = format!(
        "use super::*;\nuse ::{library}::abi as cloister_abi;\n\n{definitions}{calls}\n{frames}{}",
        tables(edl)
    );
    format!(
        "{NOTICE}#[allow(warnings, missing_docs, unsafe_code, clippy::all, clippy::pedantic, clippy::restriction)]\n\
         pub mod {} {{\n{}}}\n",
        identifier(&edl.name()),
        join(body.lines(), "", |line| if line.is_empty() { "\n".into() } else { format!("    {line}\n") })
    )
}

fn enclave(edl: &Edl) -> String {
    let methods = join(edl.module.functions_of(Side::Trusted), "", |it| method(&edl.module, it, ""));
    let proxies = edl.module.functions_of(Side::Untrusted).enumerate();
    let proxies = join(proxies, "\n", |(number, function)| {
        let call = format!("::cloister_capsule_runtime::ocall(&INTERFACE, {number}, cloister_any)");
        proxy(edl, function, "", "cloister_abi::Refusal", &call)
    });
    format!(
        "/// The enclave implements this, and names the type in `capsule!`.\npub trait Ecalls {{\n{methods}}}\n\n\
         #[doc(hidden)]\npub unsafe fn cloister_serve<cloister_own: Ecalls>(cloister_number: usize, cloister_any: *mut u8) {{\n{}}}\n\n\
         {proxies}",
        dispatch(&edl.module, Side::Trusted, "")
    )
}

fn host(edl: &Edl) -> String {
    let methods = edl.module.functions_of(Side::Untrusted);
    let methods = join(methods, "", |it| method(&edl.module, it, "cloister_caller: &Enclave<Self>, "));
    let proxies = join(edl.module.functions_of(Side::Trusted).enumerate(), "\n", |(number, function)| {
        let call = format!(
            "self.capsule.call(&INTERFACE, {number}, cloister_any, &|number, frame| cloister_serve(self, number, frame))"
        );
        let text = proxy(edl, function, "&self, ", "::cloister_capsule::Error", &call);
        join(text.lines(), "", |line| format!("    {line}\n"))
    });
    format!(
        "/// The host implements this. The caller's `host` is its state, and the caller takes nested ECALLs.\n\
         pub trait Ocalls: Sized {{\n{methods}}}\n\n\
         /// A loaded enclave, and the host's state for its OCALLs.\n\
         pub struct Enclave<H> {{\n    pub capsule: ::cloister_capsule::Capsule,\n    pub host: H,\n}}\n\n\
         /// Loads an enclave that was built from the same EDL.\n\
         pub fn load<H: Ocalls>(\n    image: &[u8],\n    options: &::cloister_capsule::Options,\n    host: H,\n\
         ) -> ::core::result::Result<Enclave<H>, ::cloister_capsule::Error> {{\n    \
         ::cloister_capsule::Capsule::load(image, &INTERFACE, options).map(|capsule| Enclave {{ capsule, host }})\n}}\n\n\
         impl<cloister_own: Ocalls> Enclave<cloister_own> {{\n{proxies}}}\n\n\
         unsafe fn cloister_serve<cloister_own: Ocalls>(cloister_caller: &Enclave<cloister_own>, cloister_number: usize, cloister_any: *mut u8) {{\n{}}}\n",
        dispatch(&edl.module, Side::Untrusted, "cloister_caller, ")
    )
}

fn identifier(name: &str) -> String {
    match name {
        // These have no raw form.
        "_" | "crate" | "self" | "Self" | "super" => format!("cloister_{name}"),
        _ if KEYWORDS.split(' ').any(|keyword| keyword == name) => format!("r#{name}"),
        _ => name.into(),
    }
}

fn base(base: &Base) -> String {
    match base {
        Base::Scalar(scalar) => scalar.rust.into(),
        Base::Named(_, name) => identifier(name),
    }
}

fn array(element: String, dimensions: &[u32]) -> String {
    dimensions.iter().rev().fold(element, |inner, length| format!("[{inner}; {length}]"))
}

/// An enum is an integer and some constants, since the other side can send any value.
fn definition(it: &Definition) -> String {
    let name = identifier(&it.name.text);
    if it.keyword != Keyword::Enum {
        let members = join(&it.members, "", |member| {
            let pointers = if member.is_const { "*const " } else { "*mut " }.repeat(member.stars);
            let kind = array(pointers + &base(&member.base), &member.dimensions);
            format!("    pub {}: {kind},\n", identifier(&member.name.text))
        });
        return format!("#[derive(Clone, Copy)]\n#[repr(C)]\npub {} {name} {{\n{members}}}\n\n", it.keyword.text());
    }
    let mut next = "0".into();
    let variants = join(&it.variants, "", |(variant, value)| {
        let variant = identifier(&variant.text);
        let implied = std::mem::replace(&mut next, format!("{variant} + 1"));
        let value = match value {
            None => implied,
            Some(Value::Number(number)) => number.to_string(),
            Some(Value::Name(other)) => format!("{} as i32", identifier(&other.text)),
        };
        format!("pub const {variant}: i32 = {value};\n")
    });
    if name.is_empty() { variants + "\n" } else { format!("pub type {name} = i32;\n{variants}\n") }
}

/// How Rust sees a parameter.
enum Form {
    Value,
    /// One element, or null.
    Single,
    Slice,
    String,
}

fn form(parameter: &Declaration) -> Form {
    match parameter {
        it if !it.is_pointer() => Form::Value,
        it if it.has("string") && !it.has("out") => Form::String,
        it if it.is_string() || it.has("size") || it.has("count") => Form::Slice,
        _ => Form::Single,
    }
}

fn parameters(module: &Module, function: &Function) -> String {
    join(&function.parameters, ", ", |parameter| {
        let element = array(type_name(&plan::element(module, parameter, false)), &parameter.dimensions);
        let reference = if parameter.has("out") { "&mut " } else { "&" };
        let kind = match form(parameter) {
            Form::Value => base(&parameter.base),
            Form::Single => format!("Option<{reference}{element}>"),
            Form::Slice => format!("{reference}[{element}]"),
            Form::String => "Option<&::core::ffi::CStr>".into(),
        };
        format!("{}: {kind}", identifier(&parameter.name.text))
    })
}

/// A function's results, each as `text` makes it from a field's name and type. More or fewer than one make a tuple.
fn results(function: &Function, text: fn(&str, String) -> String) -> String {
    let result = function.result.iter().map(|result| text(RESULT, base(&result.base)));
    match &*result.chain(function.propagates_errno.then(|| text(ERRNO, "i32".into()))).collect::<Vec<_>>() {
        [one] => one.clone(),
        all => format!("({})", all.join(", ")),
    }
}

fn method(module: &Module, function: &Function, first: &str) -> String {
    let (name, results) = (identifier(&function.name.text), results(function, |_, kind| kind));
    format!("    fn {name}({first}{}) -> {results};\n", parameters(module, function))
}

fn dispatch(module: &Module, side: Side, first: &str) -> String {
    let arms = join(module.functions_of(side).enumerate(), "", |(number, function)| {
        let arguments = join(&function.parameters, ", ", |parameter| {
            let field = format!("cloister_frame.{}", identifier(&parameter.name.text));
            match form(parameter) {
                Form::Value => field,
                Form::Single if parameter.has("out") => format!("{field}.slice().first_mut()"),
                Form::Single => format!("{field}.slice().first()"),
                Form::Slice => format!("{field}.slice()"),
                Form::String => format!("{field}.string()"),
            }
        });
        let (name, results) = (&function.name.text, results(function, |name, _| format!("cloister_frame.{name}")));
        format!(
            "        {number} => unsafe {{\n            \
             let cloister_frame = &mut *cloister_any.cast::<cloister_frame_{name}>();\n            \
             {results} = cloister_own::{}({first}{arguments});\n        }},\n",
            identifier(name)
        )
    });
    format!("    match cloister_number {{\n{arms}        _ => {{}}\n    }}\n")
}

/// A struct's pointers are raw, so a call that follows them is unsafe.
fn proxy(edl: &Edl, function: &Function, first: &str, error: &str, call: &str) -> String {
    let values = join(&function.parameters, "", |parameter| {
        let name = identifier(&parameter.name.text);
        let span = if parameter.has("out") { "cloister_abi::Span::of_mut" } else { "cloister_abi::Span::of" };
        match form(parameter) {
            Form::Value => format!("{name}, "),
            Form::Single => format!("{name}: {span}({name}), "),
            Form::Slice => format!("{name}: {span}(Some({name})), "),
            Form::String => format!("{name}: {span}({name}.map(::core::ffi::CStr::to_bytes_with_nul)), "),
        }
    });
    let is_deep = function.parameters.iter().any(|parameter| edl.plan.is_deep(parameter));
    let head = if is_deep {
        "/// Each pointer in a struct must be null, or valid for its length.\npub unsafe fn"
    } else {
        "pub fn"
    };
    let name = &function.name.text;
    format!(
        "{head} {}({first}{}) -> ::core::result::Result<{}, {error}> {{\n    \
         let mut cloister_frame = cloister_frame_{name} {{ {values}..unsafe {{ ::core::mem::zeroed() }} }};\n    \
         let cloister_any = (&raw mut cloister_frame).cast();\n    unsafe {{ {call} }}.map(|()| {})\n}}\n",
        identifier(name),
        parameters(&edl.module, function),
        results(function, |_, kind| kind),
        results(function, |name, _| format!("cloister_frame.{name}")),
    )
}

fn type_name(shape: &Shape) -> String {
    match shape {
        Shape::Scalar(scalar) => scalar.rust.into(),
        Shape::Foreign(foreign) => base(foreign),
        Shape::Target(name) => format!("<{} as cloister_abi::Pointer>::Target", identifier(name)),
        Shape::Defined { name, .. } => identifier(name),
        Shape::Frame(name) => format!("cloister_frame_{name}"),
    }
}

fn tables(edl: &Edl) -> String {
    let plan = &edl.plan;
    let types = join(plan.rows(), "", |(row, first)| {
        let (name, kind, count) = (type_name(&row.shape), row.kind(), row.fields.len());
        let size = if kind == "Bytes" { "cloister_abi::plain" } else { "size_of" };
        format!(
            "        cloister_abi::Type {{ kind: cloister_abi::Kind::{kind}, size: {size}::<{name}>(), \
             alignment: align_of::<{name}>(), first_field: {first}, fields: {count}, clear_padding: None }},\n"
        )
    });
    let fields = join(&plan.types, "", |row| join(&row.fields, "", |it| field(edl, row, it)));
    let [ecalls, ocalls] = [&plan.ecalls, &plan.ocalls].map(|calls| {
        join(calls, "", |Call { frame, is_public, first_allowed, allowed }| {
            format!(
                "        cloister_abi::Function {{ frame: {frame}, is_public: {}, first_allowed: {first_allowed}, \
                 allowed: {allowed} }},\n",
                u8::from(*is_public)
            )
        })
    });
    format!(
        "pub static INTERFACE: cloister_abi::Interface = unsafe {{\n    \
         cloister_abi::Interface::new({VERSION}, {:#x}, &[\n{types}    ], &const {{ [\n{fields}    ] }}, [&[\n{ecalls}    ], &[\n\
         {ocalls}    ]], &{:?})\n}};\n",
        plan.fingerprint(),
        plan.allowed
    )
}

fn field(edl: &Edl, record: &Type, field: &Field) -> String {
    let offset = |name: &String| format!("::core::mem::offset_of!({}, {})", type_name(&record.shape), identifier(name));
    let [size, count] = [&field.size, &field.count].map(|amount| {
        let constant = |value| ("cloister_abi::Source::Constant".into(), value, "0".into());
        let (source, value, width): (String, String, String) = match amount {
            Amount::Number(number) => constant(number.to_string()),
            Amount::Constant(name) => constant(format!("{} as usize", identifier(name))),
            Amount::Element => constant(format!("size_of::<{}>()", type_name(&edl.plan.types[field.element].shape))),
            Amount::Sibling { name, base: sibling, class } => {
                let [signed, unsigned] = ["cloister_abi::Source::Signed", "cloister_abi::Source::Unsigned"];
                let source = match class {
                    Some(Class::Signed) => signed.into(),
                    Some(_) => unsigned.into(),
                    None => format!("if <{}>::MIN == 0 {{ {unsigned} }} else {{ {signed} }}", base(sibling)),
                };
                (source, offset(name), format!("size_of::<{}>()", base(sibling)))
            }
        };
        format!("cloister_abi::Amount {{ source: {source}, value: {value}, width: {width} }}")
    });
    let Field { role, ways, element, .. } = field;
    format!(
        "        cloister_abi::Field {{ role: cloister_abi::Role::{role}, ways: cloister_abi::Ways::{ways}, offset: {}, \
         element: {element},\n            size: {size},\n            count: {count} }},\n",
        field.name.as_ref().map_or("0".into(), offset)
    )
}
