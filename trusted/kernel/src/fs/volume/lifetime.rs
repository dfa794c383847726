//! Opening the volumes as the application starts, and closing them as it ends.

use cloister_boot::{Boot, STATUS_FAILED};
use cloister_release::Secret;
use cloister_volume::{Error, TOP_FOLDER, Volume};

use super::key::{Opened, open_engine};
use super::node::VolumeNode;
use super::{Cache, System, Workers};
use crate::fs::{FileSystem, Found};
use crate::log::shown;
use crate::prelude::*;

/// How long to sleep between looks at whether other threads have left the engine.
const CLOSING_PAUSE: Duration = Duration::from_millis(1);

/// An application's volumes, in the launcher's order.
#[derive(Default)]
pub struct Volumes(Mutex<Vec<&'static System>>);

impl Volumes {
    /// Opens them all. A failure comes with its reason.
    pub fn open(
        &self,
        kernel: &'static Kernel,
        boot: &Boot,
        released: &BTreeMap<String, Secret>,
    ) -> Result<(), String> {
        boot.volumes.iter().enumerate().try_for_each(|(index, origin)| {
            let system =
                open_engine(kernel, boot, index, released).and_then(|engine| System::new(kernel, origin, engine));
            let system = system.inspect(|&system| self.0.lock().push(system));
            let started = system.and_then(|system| system.start_workers().map_err(no_thread));
            started.map_err(|reason| format!("cannot open {}: {reason}", shown(&origin.name)))
        })
    }

    /// A volume's file system, and its top folder.
    pub fn top(&self, index: usize) -> Result<(Arc<dyn FileSystem>, Found)> {
        let system = *self.0.lock().get(index).ok_or(Errno::EINVAL)?;
        Ok((Arc::new(system), VolumeNode::find(system, TOP_FOLDER)?))
    }

    /// Closes every volume and wipes its keys, then calls `end` with `status`, or with Cloister's own if something was
    /// lost. Until that returns, other threads that reach a volume wait, so that they see no error.
    pub fn close(&self, mut status: u8, end: impl FnOnce(u8)) {
        let systems = self.0.lock();
        let mut closed = Vec::new();
        for system in systems.iter() {
            let settled = system.cache.each_dirty(|contents| contents.settle());
            let mut engine = system.engine.lock();
            if let Some(engine) = engine.take()
                && let Err(reason) = system.close(engine, settled)
            {
                system.kernel.log(format_args!("cannot save all changes to {}: {reason}", shown(&system.origin.name)));
                status = STATUS_FAILED;
            }
            closed.push(engine);
        }
        end(status);
    }
}

fn no_thread(error: Errno) -> String {
    format!("no thread can start for it ({error}); check `ulimit -u`")
}

impl System {
    fn new(
        kernel: &'static Kernel,
        origin: &cloister_boot::volume::Volume,
        (engine, notary): Opened,
    ) -> Result<&'static Self, String> {
        Ok(Box::leak(Box::new(Self {
            kernel,
            origin: origin.clone(),
            device: kernel.vfs.new_device(),
            engine: Mutex::new(Some(Arc::new(engine))),
            notary,
            cache: Cache::new(kernel.machine.memory),
            spares: Default::default(),
            workers: Workers::new(kernel).map_err(no_thread)?,
            fifos: Mutex::default(),
            reported: Mutex::default(),
            closer: kernel.platform.reserve_thread().map_err(no_thread)?,
        })))
    }

    /// Closes the engine, which no new use can reach. `settled` says whether it was given all that the cache held.
    fn close(&self, mut shared: Arc<Volume>, settled: Result<()>) -> Result<(), String> {
        let host = self.kernel.host;
        let engine = loop {
            match Arc::try_unwrap(shared) {
                Ok(engine) => break engine,
                Err(engine) => shared = engine,
            }
            host.park(self.closer, Some(CLOSING_PAUSE), &mut []);
        };
        let root = engine.close().map_err(Error::explain)?;
        self.notary.iter().for_each(|notary| notary.leave());
        let told = self.origin.final_root.map_or(Ok(()), |file| host.write_all(file, 0, &root.0));
        settled.map_err(|error| format!("some contents could not be written ({error}); check the disk"))?;
        told.map_err(|error| format!("its root, {root}, could not be handed over ({error})"))
    }
}
