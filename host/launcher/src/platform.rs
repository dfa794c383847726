//! The platforms, and what each needs besides the boot message.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};

use cloister_boot::enclave::{Confinement, Launch, Processor};
use cloister_builder::{Contents, Enclave};
use cloister_enclave_abi::{DEFAULT_SIZE, SMALLEST_SIZE};
use cloister_sgx_model::Settings;
use rustix::fs::{MemfdFlags, memfd_create};
use zerocopy::IntoBytes;

use crate::error::Step;
use crate::spawn::Child;
use crate::statistics::Statistics;
use crate::{Confine, Error, probe};

/// What the kernel runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    /// The host's own processes.
    #[default]
    Direct,
    /// SGX enclaves.
    Sgx,
    /// The same enclaves, on a software model of the processor.
    SgxModel,
}

impl Platform {
    /// Every platform.
    pub const ALL: [Self; 3] = [Self::Direct, Self::Sgx, Self::SgxModel];

    /// What `--platform` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Sgx => "sgx",
            Self::SgxModel => "sgx-model",
        }
    }

    /// What runs its enclaves, if it has any.
    pub(crate) fn processor(self) -> Option<Processor> {
        match self {
            Self::Direct => None,
            Self::Sgx => Some(Processor::Hardware),
            Self::SgxModel => Some(Processor::Model),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The programs that the command embeds.
pub struct Images {
    /// The kernel, for `direct`.
    pub direct: &'static [u8],
    /// The untrusted host of enclaves.
    pub carrier: &'static [u8],
    /// The kernel, for an enclave.
    pub enclave: &'static [u8],
}

impl Images {
    /// The one that the host executes.
    pub(crate) fn executed_on(&self, platform: Platform) -> &'static [u8] {
        if platform == Platform::Direct { self.direct } else { self.carrier }
    }
}

/// The processor's enclaves, or the model's, must be smaller than 2 to this power.
fn size_bits(model: Option<&Settings>) -> u32 {
    model.map_or_else(probe::enclave_size_bits, Settings::size_bits)
}

/// The size of an enclave that no signed file fixes: the usual one, or the largest that the processor takes.
pub(crate) fn unsigned_size(model: Option<&Settings>) -> usize {
    1 << size_bits(model).saturating_sub(1).clamp(SMALLEST_SIZE.ilog2(), DEFAULT_SIZE.ilog2())
}

/// Tells the carrier to run `enclave`.
pub(crate) fn launch(
    processor: Processor,
    confine: Confine,
    Enclave { contents, sigstruct }: Enclave<'_>,
    model: Option<Settings>,
    statistics: Option<&Statistics>,
    child: &mut Child,
) -> Result<Launch, Error> {
    let limit = size_bits(model.as_ref());
    if contents.size.ilog2() >= limit {
        return Err(Error::EnclaveSize { bits: contents.size.ilog2(), limit });
    }
    let image = memory_file(&contents.image).step("load the enclave's image")?;
    let counters = statistics.map(|it| it.counters.try_clone()).transpose().step("share the counters")?;
    let mischief = cfg!(debug_assertions).then(|| std::env::var("CLOISTER_MISCHIEF").ok()).flatten();
    let stranger = (mischief.as_deref() == Some("child-of-other-measurement"))
        .then(|| Enclave::debug(Contents { measured: [&contents.measured[..], &[1]].concat(), ..contents.clone() }))
        .transpose()?
        .map(|stranger| (stranger.contents.measured, stranger.sigstruct.as_bytes().into()));
    let confinement = match confine {
        Confine::Process => Confinement::Process(child.add_nursery().step("prepare the nursery")?),
        Confine::Keys => Confinement::Keys,
        Confine::None => Confinement::None,
    };
    let counters = counters.map(|counters| child.give_to_both(counters.into()));
    Ok(Launch {
        processor,
        image: child.give_to_holders(image.into()),
        measured: contents.measured,
        size: contents.size,
        sigstruct: sigstruct.as_bytes().into(),
        model: model.map(|settings| settings.as_bytes().into()).unwrap_or_default(),
        counters,
        has_inspector: contents.has_inspector,
        confinement,
        mischief,
        stranger,
    })
}

pub(crate) fn memory_file(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"enclave", MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file)
}
