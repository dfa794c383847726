//! Joins a file and its imports into one module.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::syntax::{Import, Module, Name};
use crate::{Error, Options, join, lex, parse};

const MAX_DEPTH: usize = 64;
/// The most functions, types and headers that an interface has, of each.
const MAX_ITEMS: usize = 4096;

/// The module, and the files that it came from.
pub fn read(path: &Path, options: &Options) -> Result<(Module, Vec<PathBuf>), Error> {
    let mut importer = Importer { options, open: Vec::new(), done: BTreeMap::new() };
    let module = importer.module(path, identity(path)?)?;
    Ok((Module::clone(&module), importer.done.into_keys().collect()))
}

fn identity(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize().map_err(|error| Error::Read { path: path.into(), error })
}

struct Importer<'a> {
    options: &'a Options,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    done: BTreeMap<PathBuf, Rc<Module>>,
}

impl Importer<'_> {
    fn module(&mut self, path: &Path, identity: PathBuf) -> Result<Rc<Module>, Error> {
        if let Some(module) = self.done.get(&identity) {
            return Ok(module.clone());
        }
        let (own, imports) = parse::module(&lex::tokens(path, self.options)?)?;
        let mut module = Module { includes: Vec::new(), definitions: Vec::new(), ..own.clone() };
        self.open.push(identity.clone());
        // A file's own functions come first, and its own types last, since they may use the others.
        for import in &imports {
            self.import(path, import, &mut module)?;
        }
        self.open.pop();
        add(&mut module.includes, &own.includes, |one, other| one == other);
        module.definitions.extend(own.definitions);
        check_size(&module)?;
        Ok(self.done.entry(identity).or_insert(module.into()).clone())
    }

    fn import(&mut self, from: &Path, import: &Import, module: &mut Module) -> Result<(), Error> {
        let Name { text, place } = &import.file;
        let folders = from.parent().into_iter().chain(self.options.search_path.iter().map(PathBuf::as_path));
        let path = folders.chain([Path::new("")]).map(|folder| folder.join(text)).find(|path| path.is_file());
        let path =
            path.ok_or_else(|| place.error(format!("cannot find {text}; name its folder with --search-path")))?;
        let identity = identity(&path)?;
        if let Some(start) = self.open.iter().position(|open| *open == identity) {
            let name = |path: &PathBuf| path.file_name().unwrap_or_default().display().to_string();
            let circle = join(self.open[start..].iter().chain([&identity]), " imports ", name);
            return Err(place.error(format!("these imports go round in a circle: {circle}; remove one")));
        }
        place.refuse(self.open.len() == MAX_DEPTH, format_args!("imports nest more than {MAX_DEPTH} deep"))?;

        let other = self.module(&path, identity)?;
        for name in import.functions.iter().flatten() {
            let is_there = other.functions.iter().any(|function| function.name.text == name.text);
            name.place.refuse(!is_there, format_args!("{text} has no function `{}`", name.text))?;
        }
        let is_wanted = |name: &str| import.functions.as_ref().is_none_or(|all| all.iter().any(|it| it.text == name));
        let wanted = other.functions.iter().filter(|function| is_wanted(&function.name.text));
        add(&mut module.functions, wanted, |one, other| one.name == other.name);
        add(&mut module.definitions, &other.definitions, |one, other| one.name == other.name);
        add(&mut module.includes, &other.includes, |one, other| one == other);
        check_size(module)
    }
}

/// Adds what has not already come by another route.
fn add<'a, T: Clone + 'a>(items: &mut Vec<T>, more: impl IntoIterator<Item = &'a T>, is_same: fn(&T, &T) -> bool) {
    for item in more.into_iter().take(MAX_ITEMS + 1) {
        if !items.iter().any(|old| is_same(old, item)) {
            items.push(item.clone());
        }
    }
}

fn check_size(module: &Module) -> Result<(), Error> {
    let most = module.functions.len().max(module.definitions.len()).max(module.includes.len());
    module
        .place
        .refuse(most > MAX_ITEMS, format_args!("an enclave has at most {MAX_ITEMS} functions, types or headers"))
}
