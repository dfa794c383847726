//! Takes keys out of a Gramine manifest, and accounts for those that are left.

use toml::{Table, Value};

/// Keys that allow or tune something which Cloister does anyway. Each stands for those below it too.
const NEEDLESS: [&str; 10] = [
    "libos.check_invalid_pointers",
    "loader.entrypoint",
    "loader.pal_internal_mem_size",
    "loader.preload",
    "sgx.nonpie_binary",
    "sgx.use_exinfo",
    "sys.brk",
    "sys.enable_sigterm_injection",
    "sys.experimental__enable_flock",
    "sys.insecure__allow_eventfd",
];

/// What to say of other keys. The first that fits counts.
const REASONS: [(&str, &str); 15] = [
    ("fs.insecure__keys", "a manifest holds no secrets; give a volume's key with --key-file"),
    ("loader.insecure__use_host_env", "name each variable in environment.pass"),
    ("loader.log_file", "use --trace and --log-file"),
    ("loader.log_level", "use --trace and --log-file"),
    ("sgx.debug", "set enclave.debug if you want a debug enclave"),
    ("sgx.enclave_size", "limits.memory is for all processes together"),
    ("sgx.max_threads", "limits.threads is for all processes together"),
    ("sgx.thread_num", "limits.threads is for all processes together"),
    ("sgx.protected_files", "keep such files in a [[volume]]"),
    ("sgx", "[enclave] has only product-id, debug, inspector and size"),
    ("sys.allowed_ioctls", "no device of the host's is shown"),
    ("sys.ioctl_structs", "no device of the host's is shown"),
    ("sys.disallow_subprocesses", "narrow code.programs instead"),
    ("sys.fds", "resource limits come from ulimit"),
    ("sys.stack", "resource limits come from ulimit"),
];

/// The keys that have not been converted yet.
pub(super) struct Keys(Table);

impl Keys {
    pub fn new(table: Table) -> Self {
        Self(table)
    }

    /// Takes the value of the dotted `key`, which `convert` must accept as `kind`.
    fn take<T>(&mut self, key: &str, kind: &str, convert: fn(Value) -> Option<T>) -> Result<Option<T>, String> {
        let (tables, name) = key.rsplit_once('.').unwrap_or(("", key));
        let table = tables.split('.').try_fold(&mut self.0, |table, name| table.get_mut(name)?.as_table_mut());
        let value = table.and_then(|table| table.remove(name));
        value.map(|value| convert(value).ok_or_else(|| format!("{key} must be {kind}"))).transpose()
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        self.take(key, "a string", |value| value.try_into().ok())
    }

    pub fn number(&mut self, key: &str) -> Result<Option<u32>, String> {
        self.take(key, "a number that fits in 32 bits", |value| value.try_into().ok())
    }

    /// Older manifests write 1 for true.
    pub fn flag(&mut self, key: &str) -> Result<bool, String> {
        let convert = |value: Value| value.as_bool().or(value.as_integer().map(|number| number != 0));
        self.take(key, "true or false", convert).map(Option::unwrap_or_default)
    }

    pub fn table(&mut self, key: &str) -> Result<Table, String> {
        self.take(key, "a table", |value| value.try_into().ok()).map(Option::unwrap_or_default)
    }

    /// Older manifests give each value a name, which means nothing.
    pub fn list(&mut self, key: &str) -> Result<Vec<Value>, String> {
        let convert = |value| match value {
            Value::Array(list) => Some(list),
            Value::Table(table) => Some(table.into_iter().map(|(_, value)| value).collect()),
            _ => None,
        };
        self.take(key, "a list", convert).map(Option::unwrap_or_default)
    }

    /// A line for each group of keys that no one took. It shows no value, since some are secret.
    pub fn left_over(self) -> Vec<String> {
        let mut groups = Vec::<(&str, Vec<String>)>::new();
        let mut waiting: Vec<_> = self.0.into_iter().rev().collect();
        while let Some((key, value)) = waiting.pop() {
            if let Value::Table(table) = value {
                waiting.extend(table.into_iter().rev().map(|(name, value)| (format!("{key}.{name}"), value)));
                continue;
            }
            let fits =
                |start: &str| key.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
            let reason = match REASONS.iter().find(|(start, _)| fits(start)) {
                _ if NEEDLESS.into_iter().any(fits) => "Cloister needs no such setting",
                Some((_, reason)) => reason,
                None => "Cloister has no such setting",
            };
            match groups.iter_mut().find(|(other, _)| *other == reason) {
                Some((_, keys)) => keys.push(key),
                None => groups.push((reason, vec![key])),
            }
        }
        groups.into_iter().map(|(reason, keys)| format!("not carried over: {} ({reason})", keys.join(", "))).collect()
    }
}
