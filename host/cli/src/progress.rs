//! The progress of long jobs.

use cloister_signer::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const TEMPLATE: &str = "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left";

/// A bar on standard error for a job that moves `bytes`. Only a terminal shows it, and dropping it clears it.
pub fn bar(doing: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(bytes).with_style(style).with_message(doing);
    bar.tick();
    bar
}

/// Does `work`, which hashes `bytes`, under a bar.
pub fn with_bar<T>(bytes: u64, work: impl FnOnce(Progress<'_>) -> T) -> T {
    let bar = bar("hashing", bytes);
    work(&|more| bar.inc(more))
}
