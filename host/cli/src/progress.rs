//! The progress of hashing.

use cloister_signer::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const TEMPLATE: &str = "hashing {wide_bar} {bytes} of {total_bytes}, {eta} left";

/// Does `work`, which reads `bytes`, under a bar on standard error. Only a terminal shows it.
pub fn with_bar<T>(bytes: u64, work: impl FnOnce(Progress<'_>) -> T) -> T {
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    // Dropping the bar clears it.
    let bar = ProgressBar::new(bytes).with_style(style);
    bar.tick();
    work(&|more| bar.inc(more))
}
