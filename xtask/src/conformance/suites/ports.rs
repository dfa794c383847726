//! Other people's programs: built with musl-gcc on Linux, and with `cloister cc` as domains on Cloister.
//!
//! A job is a function of `tests/ports/check.sh`. BusyBox is its `/bin`, so that a program's shell is a domain too.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cloister_toolchain::Cache;

use crate::conformance::Options;
use crate::conformance::job::{Job, Share};
use crate::conformance::lists::Lists;
use crate::ports::Compiler;

/// Each is `RECIPE/NAME`.
const JOBS: [&str; 11] = [
    "busybox/ash",
    "busybox/tools",
    "lighttpd/serve",
    "lighttpd/suite",
    "lighttpd/units",
    "lua/language",
    "sqlite/fuzz",
    "sqlite/processes",
    "sqlite/shell",
    "sqlite/threads",
    "zlib/examples",
];
/// Its harness and its CGI programs are in Perl, which is the host's ordinary one.
const MIXED: &str = "lighttpd/suite";

pub fn jobs(options: &Options, cloister: &Path, lists: &Lists) -> Result<Vec<Job>> {
    let musl = Compiler::musl()?;
    let domain = (!options.linux_only).then(|| Compiler::domain(cloister)).transpose()?;
    let share = |recipe: &str, part: &str, inside: &str| -> Result<Share> {
        let build = |compiler: &Compiler| -> Result<PathBuf> { Ok(compiler.build(recipe)?.join(part)) };
        let (host, as_domains) = (build(&musl)?, domain.as_ref().map(build).transpose()?);
        Ok(Share { host, as_domains, inside: inside.into(), writable: false })
    };
    let job = |name: &str| {
        let (recipe, function) = (name.split('/').next().unwrap_or_default(), name.replace('/', "_"));
        let command = ["/bin/sh", "/checks/check.sh", &function].into_iter().chain(lists.left_out_of(name));
        let mut job = Job::new(name, command, 600).reading(fs::canonicalize("tests/ports")?, "/checks");
        job.shares.extend([share("busybox", "bin", "/bin")?, share(recipe, "", "/tree")?]);
        job.variables.push(("CLOISTER_CACHE", "/cache".into()));
        job.domains_only = name != MIXED;
        Ok(if domain.is_some() { job.reading(Cache::open()?.libraries(), "/cache/1/lib") } else { job })
    };
    JOBS.into_iter().filter(|name| options.wants(name)).map(job).collect()
}

/// Some of BusyBox's cases share a name, and then all must pass.
pub fn passes(output: &str) -> Vec<String> {
    let named = |sign| output.lines().filter_map(move |line| line.strip_prefix(sign));
    let passed = named("PASS: ").filter(|name| named("FAIL: ").all(|failed| failed != *name));
    passed.map(|name| name.split_whitespace().collect::<Vec<_>>().join("_")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_passes_only_if_it_never_failed() {
        let output = "PASS: sed  works\nPASS: twice\nSKIPPED: other\nFAIL: twice\nFAIL: sed\n";
        assert_eq!(super::passes(output), ["sed_works"]);
    }
}
