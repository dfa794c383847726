//! `--image`, for `cloister run` and `cloister init`.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cloister_launcher::{Request, Variable};
use cloister_manifest::{StopSignal, parse_memory};
use cloister_oci::{Config, Image, USUAL_LIMIT};
use cloister_toolchain::Cache;

#[derive(clap::Args)]
pub struct ImageFlags {
    /// Run an OCI layout or archive as it says. Arguments replace its command, and follow its entry point
    #[arg(long, value_name = "PATH[:TAG]", conflicts_with = "rootfs")]
    image: Option<PathBuf>,
    /// Start this in place of the image's entry point and command
    #[arg(long, value_name = "PROGRAM", requires = "image")]
    entrypoint: Option<OsString>,
    /// Refuse an image that unpacks to more than this [default: 16G]
    #[arg(long, value_name = "SIZE", requires = "image", value_parser = parse_memory, hide_short_help = true)]
    image_limit: Option<u64>,
}

impl ImageFlags {
    /// Completes `request`, whose arguments are the whole command. An image is unpacked in `folder`, or else in the cache.
    pub fn complete(self, mut request: Request, folder: Option<&Path>) -> Result<Request, Box<dyn Error>> {
        if let Some(path) = self.image {
            let image = Image::open(&path)?;
            let cached = || Cache::open().map(|cache| cache.root().join("images").join(&image.digest));
            let folder = folder.map_or_else(cached, |folder| Ok(folder.into()))?;
            request.root = Some(image.unpack(&folder, self.image_limit.unwrap_or(USUAL_LIMIT))?);
            honour(image.config, self.entrypoint, &mut request);
        }
        if request.arguments.is_empty() {
            return Err("the image names no program; give one after --".into());
        }
        request.program = request.arguments.remove(0);
        Ok(request)
    }
}

/// Takes from `config` whatever the command line leaves open.
fn honour(config: Config, entrypoint: Option<OsString>, request: &mut Request) {
    let words = |list: Option<Vec<String>>| list.into_iter().flatten().map(OsString::from);
    if request.arguments.is_empty() && entrypoint.is_none() {
        request.arguments.extend(words(config.cmd));
    }
    let start = entrypoint.map_or_else(|| words(config.entrypoint).collect(), |program| vec![program]);
    request.arguments.splice(..0, start);

    // One with no value would be taken from the host.
    let variables = words(config.env).filter_map(|text| Variable::parse(&text).ok());
    request.image_variables = Some(variables.filter(|variable| variable.value.is_some()).collect());
    request.user.get_or_insert(config.user.filter(|user| !user.is_empty()).unwrap_or("0:0".into()));
    request.folder.get_or_insert(Path::new("/").join(config.working_dir.unwrap_or_default()));
    if let Some(name) = config.stop_signal.filter(|name| !name.is_empty() && request.operation.stop_signal.is_none()) {
        request.operation.stop_signal = StopSignal::parse(&name).ok();
        if request.operation.stop_signal.is_none() {
            crate::say(format_args!(
                "the image's stop signal, {name}, is not one that Cloister sends; it gets SIGTERM"
            ));
        }
    }
    for folder in config.volumes.into_iter().flatten().map(|(folder, _)| Path::new("/").join(folder)) {
        let grants = request.grants.iter().map(|grant| grant.guest.as_ref().unwrap_or(&grant.host));
        let mut taken =
            grants.chain(request.volumes.volumes.iter().map(|volume| &volume.folder)).chain(&request.memory_folders);
        if request.volumes.layer.is_none() && !taken.any(|above| folder.starts_with(above)) {
            crate::say(format_args!(
                "the image's volume {} is in memory; to keep it, add --volume FILE:GUEST",
                folder.display()
            ));
            request.memory_folders.push(folder);
        }
    }
}
