//! Writes one side in C. The compiler works out every size and offset.

use cloister_capsule_abi::VERSION;

use crate::plan::{self, Amount, Call, Field, Shape, Type};
use crate::scalar::Class;
use crate::syntax::{Base, Declaration, Definition, ERRNO, Function, Keyword, Module, RESULT, Value};
use crate::{Edl, NOTICE, Side, join};

pub fn header(edl: &Edl, side: Side) -> String {
    let (module, name) = (&edl.module, edl.name());
    let (library, suffix) = if side == Side::Trusted { ("cloister_enclave.h", 'T') } else { ("cloister.h", 'U') };
    let guard = format!("CLOISTER_EDL_{}_{suffix}_H", name.to_uppercase());
    let includes = module.includes.iter().filter(|(_, only)| only.is_none_or(|only| only == side));
    let includes = join(includes, "", |(file, _)| format!("#include \"{file}\"\n"));
    let definitions = join(&module.definitions, "", |it| definition(module, it));
    let own = join(module.functions_of(side), "", |function| {
        let result = function.result.as_ref().map_or("void".into(), |result| base(module, &result.base));
        format!("{result} {}({});\n", function.name.text, parameters(module, function, Vec::new()))
    });
    let others = module.functions.iter().filter(|function| function.side != side);
    let others = join(others, "", |function| format!("{};\n", proxy_head(module, function)));
    let interface = match side {
        Side::Trusted => String::new(),
        Side::Untrusted => {
            format!("// For cloister_load.\nextern const struct cloister_interface {name}_interface;\n\n")
        }
    };
    format!(
        "{NOTICE}#ifndef {guard}\n#define {guard}\n\n#include <stdbool.h>\n#include <{library}>\n{includes}\n\
         #if CLOISTER_INTERFACE_VERSION != {VERSION}\n\
         #error \"this file is from another version of `cloister edl`; generate it again\"\n#endif\n\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{definitions}{interface}\
         // This side defines these.\n{own}\n// These call the other side.\n{others}\n\
         #ifdef __cplusplus\n}}\n#endif\n\n#endif\n"
    )
}

pub fn source(edl: &Edl, side: Side, header: &str) -> String {
    let module = &edl.module;
    let (interface, serve, linkage, errno) = match side {
        Side::Trusted => ("cloister_enclave_interface".into(), "cloister_enclave_serve", "", ""),
        Side::Untrusted => {
            (format!("{}_interface", edl.name()), "cloister_serve_ocall", "static ", "#include <errno.h>\n")
        }
    };
    let frames = join(&module.functions, "", |function| {
        let fields = join(plan::frame(function), "", |field| match field.is_pointer() {
            true => format!("    struct cloister_span {};\n", field.name.text),
            false => format!("    {} {};\n", base(module, &field.base), field.name.text),
        });
        format!("struct cloister_frame_{} {{\n{fields}}};\n\n", function.name.text)
    });
    let cases = join(module.functions_of(side).enumerate(), "", |(number, function)| case(number, function));
    let other = if side == Side::Trusted { Side::Untrusted } else { Side::Trusted };
    let proxies =
        join(module.functions_of(other).enumerate(), "", |(number, it)| proxy(module, &interface, number, it));
    let tables = tables(edl, &interface);
    format!(
        "{NOTICE}{errno}#include \"{header}.h\"\n\n{frames}{tables}\n\
         {linkage}void {serve}(size_t cloister_number, void *cloister_any) {{\n    (void)cloister_any;\n    \
         switch (cloister_number) {{\n{cases}    }}\n}}\n{proxies}"
    )
}

fn base(module: &Module, base: &Base) -> String {
    match base {
        Base::Scalar(scalar) => scalar.c.into(),
        Base::Named(keyword, name) => {
            let keyword = module.definition(base).map(|definition| definition.keyword).or(*keyword);
            keyword.map_or_else(|| name.clone(), |keyword| format!("{} {name}", keyword.text()))
        }
    }
}

fn declaration(module: &Module, it: &Declaration) -> String {
    let (qualifier, stars) = (if it.is_const { "const " } else { "" }, "*".repeat(it.stars));
    let dimensions = join(&it.dimensions, "", |length| format!("[{length}]"));
    format!("{qualifier}{} {stars}{}{dimensions}", base(module, &it.base), it.name.text)
}

/// Two interfaces that import one file can share a source file.
fn definition(module: &Module, it: &Definition) -> String {
    let members = join(&it.members, "", |member| format!("    {};\n", declaration(module, member)));
    let variants = join(&it.variants, "", |(name, value)| match value {
        None => format!("    {},\n", name.text),
        Some(Value::Number(number)) => format!("    {} = {number},\n", name.text),
        Some(Value::Name(other)) => format!("    {} = {},\n", name.text, other.text),
    });
    let (keyword, name) = (it.keyword.text(), &it.name.text);
    let (text, key) = match (it.variants.first(), name.is_empty()) {
        (None, true) => return String::new(),
        (Some((first, _)), true) => (format!("enum {{\n{variants}}};"), &first.text),
        // C has no empty enum.
        (None, false) if it.keyword == Keyword::Enum => {
            (format!("typedef enum {name} {{ cloister_no_{name} }} {name};"), name)
        }
        (_, false) => (format!("typedef {keyword} {name} {{\n{members}{variants}}} {name};"), name),
    };
    format!("#ifndef CLOISTER_DEFINED_{key}\n#define CLOISTER_DEFINED_{key}\n{text}\n#endif\n\n")
}

fn parameters(module: &Module, function: &Function, mut all: Vec<String>) -> String {
    all.extend(function.parameters.iter().map(|parameter| declaration(module, parameter)));
    if all.is_empty() { "void".into() } else { all.join(", ") }
}

fn proxy_head(module: &Module, function: &Function) -> String {
    let enclave = (function.side == Side::Trusted).then(|| "cloister_enclave *cloister_callee".into());
    let result = function.result.iter().map(|result| format!("{} *{RESULT}", base(module, &result.base)));
    let parameters = parameters(module, function, enclave.into_iter().chain(result).collect());
    format!("cloister_status {}({parameters})", function.name.text)
}

fn proxy(module: &Module, interface: &str, number: usize, function: &Function) -> String {
    let values = join(&function.parameters, "", |parameter| match (&parameter.name.text, parameter.is_pointer()) {
        (name, true) => format!(".{name} = {{(void *){name}, SIZE_MAX}}, "),
        (name, false) => format!(".{name} = {name}, "),
    });
    let call = match function.side {
        Side::Trusted => {
            format!("cloister_ecall(cloister_callee, &{interface}, {number}, &cloister_frame, cloister_serve_ocall)")
        }
        Side::Untrusted => format!("cloister_ocall({number}, &cloister_frame)"),
    };
    let mut results = String::new();
    if function.result.is_some() {
        results +=
            &format!("    if (cloister_outcome == CLOISTER_OK && {RESULT}) *{RESULT} = cloister_frame.{RESULT};\n");
    }
    if function.propagates_errno {
        results += &format!("    if (cloister_outcome == CLOISTER_OK) cloister_errno = cloister_frame.{ERRNO};\n");
    }
    format!(
        "\n{} {{\n    struct cloister_frame_{} cloister_frame = {{{values}.{ERRNO} = 0}};\n    \
         cloister_status cloister_outcome = {call};\n{results}    return cloister_outcome;\n}}\n",
        proxy_head(module, function),
        function.name.text
    )
}

fn case(number: usize, function: &Function) -> String {
    let arguments = join(&function.parameters, ", ", |parameter| {
        format!("cloister_frame->{}{}", parameter.name.text, if parameter.is_pointer() { ".start" } else { "" })
    });
    let result = function.result.as_ref().map_or(String::new(), |_| format!("cloister_frame->{RESULT} = "));
    let errno = if function.propagates_errno { "errno" } else { "0" };
    let name = &function.name.text;
    format!(
        "    case {number}: {{\n        struct cloister_frame_{name} *cloister_frame = cloister_any;\n        \
         {result}{name}({arguments});\n        cloister_frame->{ERRNO} = {errno};\n        break;\n    }}\n"
    )
}

fn type_name(module: &Module, shape: &Shape) -> String {
    match shape {
        Shape::Scalar(scalar) => scalar.c.into(),
        Shape::Foreign(foreign) => base(module, foreign),
        Shape::Target(name) => format!("__typeof__(((void)0, *({name})0))"),
        Shape::Defined { name, .. } => name.clone(),
        Shape::Frame(name) => format!("struct cloister_frame_{name}"),
    }
}

fn tables(edl: &Edl, interface: &str) -> String {
    let (module, plan) = (&edl.module, &edl.plan);
    let mut text = String::new();
    let mut types = Vec::new();
    for (index, (row, first)) in plan.rows().enumerate() {
        let name = type_name(module, &row.shape);
        let mut clear = "NULL".into();
        if matches!(row.shape, Shape::Foreign(_) | Shape::Target(_)) {
            clear = format!("cloister_clear_{index}");
            text += &format!(
                "static void {clear}(void *cloister_any) {{\n    __builtin_clear_padding(({name} *)cloister_any);\n}}\n\n"
            );
        }
        let (kind, count) = (row.kind().to_uppercase(), row.fields.len());
        types.push(format!("{{CLOISTER_{kind}, sizeof({name}), _Alignof({name}), {first}, {count}, {clear}}}"));
    }
    let fields = plan.types.iter().flat_map(|row| row.fields.iter().map(move |it| field(edl, row, it))).collect();
    let calls = |calls: &[Call]| {
        let row =
            |it: &Call| format!("{{{}, {}, {}, {}}}", it.frame, u8::from(it.is_public), it.first_allowed, it.allowed);
        calls.iter().map(row).collect()
    };
    let tables: [(_, _, Vec<String>); 5] = [
        ("struct cloister_type", "types", types),
        ("struct cloister_field", "fields", fields),
        ("struct cloister_function", "ecalls", calls(&plan.ecalls)),
        ("struct cloister_function", "ocalls", calls(&plan.ocalls)),
        ("size_t", "allowed", plan.allowed.iter().map(usize::to_string).collect()),
    ];
    let references = join(tables, "", |(row, name, rows)| {
        if rows.is_empty() {
            return "    {NULL, 0},\n".into();
        }
        text += &format!("static const {row} cloister_{name}[] = {{\n    {},\n}};\n\n", rows.join(",\n    "));
        format!("    {{cloister_{name}, {}}},\n", rows.len())
    });
    let fingerprint = plan.fingerprint();
    format!(
        "{text}const struct cloister_interface {interface} = {{\n    {VERSION},\n    {fingerprint:#x}u,\n{references}}};\n"
    )
}

fn field(edl: &Edl, record: &Type, field: &Field) -> String {
    let module = &edl.module;
    let offset = |name: &String| format!("offsetof({}, {name})", type_name(module, &record.shape));
    let [size, count] = [&field.size, &field.count].map(|amount| match amount {
        Amount::Number(number) => format!("{{CLOISTER_CONSTANT, {number}, 0}}"),
        Amount::Constant(name) => format!("{{CLOISTER_CONSTANT, {name}, 0}}"),
        Amount::Element => {
            format!("{{CLOISTER_CONSTANT, sizeof({}), 0}}", type_name(module, &edl.plan.types[field.element].shape))
        }
        Amount::Sibling { name, base: sibling, class } => {
            let sibling = base(module, sibling);
            let source = match class {
                Some(Class::Signed) => "CLOISTER_SIGNED".into(),
                Some(_) => "CLOISTER_UNSIGNED".into(),
                None => format!("({sibling})-1 % 2 < 1 ? CLOISTER_SIGNED : CLOISTER_UNSIGNED"),
            };
            format!("{{{source}, {}, sizeof({sibling})}}", offset(name))
        }
    });
    let [role, ways] = [field.role, field.ways].map(str::to_uppercase);
    let offset = field.name.as_ref().map_or("0".into(), offset);
    format!("{{CLOISTER_{role}, CLOISTER_{ways}, {offset}, {}, {size}, {count}}}", field.element)
}
