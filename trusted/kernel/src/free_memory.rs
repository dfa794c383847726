//! How much memory is left, as programs are told. No decision of the kernel's rests on it.

use cloister_hostcall::streams::Position;

use crate::prelude::*;

/// Amounts in bytes, none of which is more than the machine has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FreeMemory {
    /// What nothing uses.
    pub free: u64,
    /// That, and the caches that could be given up.
    pub available: u64,
    /// The host's cache of devices.
    pub buffers: u64,
    /// The host's cache of files.
    pub cached: u64,
}

impl FreeMemory {
    /// Reads the start of Linux's /proc/meminfo.
    fn parse(text: &[u8], total: u64) -> Option<Self> {
        let text = core::str::from_utf8(text).ok()?;
        let field = |name: &str| {
            let size = text.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix(" kB"))?;
            Some(size.trim_start().parse::<u64>().ok()?.saturating_mul(1024).min(total))
        };
        let (free, available) = (field("MemFree:")?, field("MemAvailable:")?);
        // Programs subtract these three from the total to see what is in use.
        let buffers = field("Buffers:")?.min(total - free);
        Some(Self { free, available, buffers, cached: field("Cached:")?.min(total - free - buffers) })
    }
}

impl Kernel {
    /// What is left of the user's limit or, with none, of the host's memory.
    pub(crate) fn free_memory(&self) -> FreeMemory {
        let (total, is_limited) = (self.machine.memory, self.memory.limit != u64::MAX);
        let on_host = self.machine.meminfo.filter(|_| !is_limited).and_then(|handle| {
            let mut text = [0; 512];
            let length = self.host.read(handle, Position::At(0), &mut text).ok()?;
            FreeMemory::parse(&text[..length], total)
        });
        on_host.unwrap_or_else(|| {
            // Without a limit programs may commit far more than they will use, so the count says little.
            let free = total.saturating_sub(if is_limited { self.memory.used() * PAGE_SIZE as u64 } else { 0 });
            FreeMemory { free, available: free, ..FreeMemory::default() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_figures_are_read_and_kept_within_the_total() {
        let parse = |[free, available, buffers, cached]: [&str; 4]| {
            let text = format!(
                "MemTotal: 9 kB\nMemFree:  {free} kB\nMemAvailable: {available} kB\nBuffers: {buffers} kB\n\
                 Cached: {cached} kB\nSwapCached: 7 kB\nActi"
            );
            let memory = FreeMemory::parse(text.as_bytes(), 100 * 1024)?;
            Some([memory.free, memory.available, memory.buffers, memory.cached].map(|bytes| bytes / 1024))
        };
        assert_eq!(parse(["10", "40", "5", "30"]), Some([10, 40, 5, 30]));
        assert_eq!(parse(["90", "18446744073709551615", "6", "6"]), Some([90, 100, 6, 4]));
        assert_eq!(parse(["-1", "40", "5", "30"]), None);
    }
}
