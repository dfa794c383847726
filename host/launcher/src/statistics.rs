//! The summary of a run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use cloister_enclave_abi::Counter;
use cloister_sgx_model::Tally;
use zerocopy::IntoBytes;

use crate::error::Step;
use crate::platform::memory_file;
use crate::{Confine, Error, Platform};

/// No report is longer.
const MAX_REPORT: u64 = 64 << 10;

/// What `--statistics` asks for.
pub(crate) struct Statistics {
    path: PathBuf,
    report: File,
    /// What the application counts in: a word for each `Counter`, and then the model's.
    pub counters: File,
    has_model: bool,
    /// How the enclaves are confined, if there are any.
    confine: Option<Confine>,
    platform: Platform,
    start: Instant,
}

impl Statistics {
    /// Makes the report's file now, so that a bad path is found before the run.
    pub fn new(path: &Path, platform: Platform, confine: Option<Confine>) -> Result<Self, Error> {
        let report = create(path).map_err(|source| Error::Statistics { path: path.into(), source })?;
        let counters =
            memory_file(&[0; Counter::ALL.len() * size_of::<u64>() + size_of::<Tally>()]).step("make the counters")?;
        // In place, the model counts nothing.
        let has_model = platform == Platform::SgxModel && confine != Some(Confine::Keys);
        Ok(Self { path: path.into(), report, counters, has_model, confine, platform, start: Instant::now() })
    }

    /// Writes the report, as JSON.
    pub fn write(mut self, status: u8) -> Result<(), Error> {
        let mut values = [0_u64; Counter::ALL.len()];
        self.counters.read_exact_at(values.as_mut_bytes(), 0).step("read the counters")?;
        let fields = Counter::ALL.iter().zip(values).map(|(counter, value)| (counter.key().to_owned(), value.into()));
        let mut report = serde_json::Value::Object(fields.filter(|_| self.confine.is_some()).collect());
        report["platform"] = self.platform.name().into();
        report["status"] = status.into();
        report["seconds"] = self.start.elapsed().as_secs_f64().into();
        if let Some(confine) = self.confine {
            report["confine"] = confine.name().into();
        }
        if self.has_model {
            let mut bytes = [0; size_of::<Tally>()];
            self.counters.read_exact_at(&mut bytes, size_of_val(&values) as u64).step("read the counters")?;
            let tally: Tally = zerocopy::transmute!(bytes);
            report["model"] = tally.named().into_iter().map(|(name, &count)| (name, count)).collect();
        }
        writeln!(self.report, "{report:#}").map_err(|source| Error::Statistics { path: self.path, source })
    }
}

/// Makes or empties the file, unless that would lose something other than an earlier report.
fn create(path: &Path) -> io::Result<File> {
    let size = path.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |file| file.len());
    let is_report = |text: Vec<u8>| {
        serde_json::from_slice::<serde_json::Value>(&text)
            .is_ok_and(|report| report["platform"].is_string() && report["seconds"].is_number())
    };
    if size > MAX_REPORT || size > 0 && !is_report(fs::read(path)?) {
        return Err(io::Error::other("it holds something other than an earlier run's statistics"));
    }
    File::create(path)
}
