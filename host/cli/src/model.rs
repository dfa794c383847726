//! The flags of the SGX model.

use std::num::NonZeroU8;
use std::path::PathBuf;

use clap::Args;
use cloister_launcher::ModelRequest;
use cloister_sgx_model::{Costs, Settings, Stepping};

#[derive(Args)]
pub struct ModelFlags {
    /// Have sgx-model play the machine whose secret is in this file, which is made if it is missing
    #[arg(long, env = "CLOISTER_MODEL_SECRET", value_name = "FILE", hide_short_help = true)]
    model_secret: Option<PathBuf>,
    /// Have sgx-model spend these nanoseconds on each entry, exit and asynchronous exit
    #[arg(long, env = "CLOISTER_MODEL_COSTS", value_name = "ENTRY,EXIT,AEX", hide_short_help = true)]
    #[arg(value_parser = parse_costs)]
    model_costs: Option<Costs>,
    /// Have sgx-model interrupt running threads about this often
    #[arg(long, env = "CLOISTER_MODEL_TICK", value_name = "MICROSECONDS", hide_short_help = true)]
    model_tick: Option<u32>,
    /// Have sgx-model look at each instruction of the pages that may hold `cpuid`, or of all, which is very slow
    #[arg(long, env = "CLOISTER_MODEL_STEP", value_name = "cpuid|all", hide_short_help = true)]
    #[arg(value_parser = parse_stepping)]
    model_step: Option<Stepping>,
    /// Have sgx-model forbid `rdtsc`, as the first processors with SGX do
    #[arg(long, env = "CLOISTER_MODEL_NO_RDTSC", hide_short_help = true)]
    model_no_rdtsc: bool,
    /// Have sgx-model refuse an enclave of 2^BITS bytes or more
    #[arg(long, env = "CLOISTER_MODEL_SIZE_LIMIT", value_name = "BITS", hide_short_help = true)]
    model_size_limit: Option<NonZeroU8>,
}

impl From<ModelFlags> for ModelRequest {
    fn from(flags: ModelFlags) -> Self {
        let settings = Settings {
            costs: flags.model_costs.unwrap_or_default(),
            tick: flags.model_tick.unwrap_or_default(),
            stepping: flags.model_step.unwrap_or_default(),
            forbids_rdtsc: flags.model_no_rdtsc,
            size_limit: flags.model_size_limit,
            ..Settings::default()
        };
        Self { secret_file: flags.model_secret, settings }
    }
}

fn parse_costs(text: &str) -> Result<Costs, &'static str> {
    match text.split(',').map(|cost| cost.trim().parse()).collect::<Vec<_>>()[..] {
        [Ok(entry), Ok(exit), Ok(asynchronous_exit)] => Ok(Costs { entry, exit, asynchronous_exit }),
        _ => Err("give three numbers of nanoseconds, such as 2000,2000,3000"),
    }
}

fn parse_stepping(text: &str) -> Result<Stepping, &'static str> {
    match text {
        "cpuid" => Ok(Stepping::Cpuid),
        "all" => Ok(Stepping::All),
        _ => Err("give `cpuid` or `all`"),
    }
}
