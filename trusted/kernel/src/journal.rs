//! What the application was denied and, for `cloister init`, what it used. The launcher reads this after the end.
//!
//! Its locks are taken last.

use cloister_boot::journal::{self, Denial, MAX_DENIALS, MAX_PATH, MAX_SIZE, MAX_USES, Use};
use cloister_hostcall::Handle;

use crate::host::Host;
use crate::prelude::*;

/// One application's journal.
pub struct Journal {
    /// The host's file for it, unless the host may not know what the application tried.
    file: Option<Handle>,
    denials: Mutex<Denials>,
    /// `None` unless the launcher asked for a recording.
    uses: Option<Mutex<Uses>>,
}

#[derive(Default)]
struct Denials {
    /// Each denial, and the value of `count` when it last happened.
    latest: BTreeMap<Denial, u64>,
    count: u64,
}

#[derive(Default)]
struct Uses {
    all: BTreeSet<Use>,
    /// The bytes in their paths.
    size: usize,
    overflowed: bool,
}

impl Denials {
    /// Takes the latest, up to [`MAX_DENIALS`], oldest first, and drops the rest.
    fn take(&mut self) -> Vec<(Denial, u64)> {
        let mut all: Vec<_> = core::mem::take(&mut self.latest).into_iter().collect();
        all.sort_unstable_by_key(|&(_, count)| count);
        // Most denials of files are harmless, and must not crowd out the others.
        let (mut kept, mut room) = (Vec::new(), [MAX_DENIALS / 2; 2]);
        for (denial, count) in all.into_iter().rev() {
            let room = &mut room[usize::from(matches!(denial, Denial::File(..)))];
            if *room > 0 {
                *room -= 1;
                kept.push((denial, count));
            }
        }
        kept.reverse();
        kept
    }
}

impl Journal {
    /// An empty journal that is never freed.
    pub fn new(file: Option<Handle>, records: bool) -> &'static Self {
        Box::leak(Box::new(Self { file, denials: Mutex::default(), uses: records.then(Mutex::default) }))
    }

    /// Keeps `denial`, until later ones crowd it out.
    pub fn deny(&self, denial: Denial) {
        if denial.path().is_some_and(|path| path.len() > MAX_PATH) {
            return;
        }
        let denials = &mut *self.denials.lock();
        denials.count += 1;
        denials.latest.insert(denial, denials.count);
        if denials.latest.len() == 2 * MAX_DENIALS {
            denials.latest = denials.take().into_iter().collect();
        }
    }

    /// Says that two guests met at `port`, so that neither was looking for the host there.
    pub fn met_at(&self, port: u16) {
        // The denials of files come first in the order, and there may be many.
        let first = Denial::Connect(([0; 4], 0).into());
        let is_explained = |denial: &Denial, _: &mut u64| match denial {
            Denial::Connect(peer) => peer.ip().is_loopback() && peer.port() == port,
            Denial::Listen(local) => local.port() == port,
            Denial::Lookup => port == journal::DNS_PORT,
            Denial::File(..) | Denial::Program(_) | Denial::Code(_) => false,
        };
        self.denials.lock().latest.extract_if(first.., is_explained).for_each(drop);
    }

    /// Keeps what `describe` gives. It is called only if this run is being recorded.
    pub fn record(&self, describe: impl FnOnce() -> Use) {
        let Some(uses) = &self.uses else { return };
        let used = describe();
        let size = if let Use::File(_, path) = &used { path.len() } else { 0 };
        let mut uses = uses.lock();
        if size > MAX_PATH || uses.all.contains(&used) {
            return;
        }
        // The other half is room for the denials and the encoding.
        if uses.all.len() == MAX_USES || uses.size + size > MAX_SIZE / 2 {
            uses.overflowed = true;
        } else {
            uses.size += size;
            uses.all.insert(used);
        }
    }

    /// Hands it to the launcher, unless the application succeeded and no one asked. What the host refuses is lost.
    pub fn close(&self, host: Host, status: u8) {
        let Some(file) = self.file.filter(|_| status != 0 || self.uses.is_some()) else { return };
        let denials = self.denials.lock().take().into_iter().map(|(denial, _)| denial).collect();
        let uses = self.uses.as_ref().map(|uses| core::mem::take(&mut *uses.lock())).unwrap_or_default();
        let journal = journal::Journal { denials, uses: uses.all.into_iter().collect(), overflowed: uses.overflowed };
        let _ = host.write_all(file, 0, &journal.encode().unwrap_or_default());
    }
}
