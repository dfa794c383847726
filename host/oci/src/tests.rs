//! Images that are made here, honest and otherwise. Each is unpacked inside a folder that holds a decoy.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tar::{EntryType, Header};
use tempfile::TempDir;

use crate::{Digesting, Image};

/// An archive of `PATH/`, `PATH=TEXT`, `PATH->TARGET` and `PATH=>ORIGINAL`, whatever the paths hold.
fn archive(entries: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries.split_whitespace() {
        let kinds = [("=>", EntryType::Link), ("->", EntryType::Symlink), ("=", EntryType::Regular)];
        let found = kinds.into_iter().find_map(|(mark, kind)| Some((entry.split_once(mark)?, kind)));
        let ((path, value), kind) = found.unwrap_or(((entry, ""), EntryType::Directory));
        let (text, target) = if kind == EntryType::Regular { (value, "") } else { ("", value) };
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(text.len() as u64);
        header.set_mode(0o4555);
        header.set_uid(12);
        header.set_gid(34);
        header.set_mtime(1_700_000_000);
        header.set_cksum();
        archive.append(&header, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(TempDir::new().unwrap());
        fs::create_dir_all(scene.at("layout/blobs/sha256")).unwrap();
        fs::create_dir(scene.at("out")).unwrap();
        fs::write(scene.at("out/decoy"), "untouched").unwrap();
        scene
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn blob(&self, bytes: &[u8]) -> Value {
        let mut sum = Digesting::new(Vec::new());
        sum.write_all(bytes).unwrap();
        fs::write(self.at("layout/blobs/sha256").join(&sum.digest()[7..]), bytes).unwrap();
        json!({ "digest": sum.digest(), "size": sum.size })
    }

    fn manifest(&self, architecture: &str, layers: &[Value]) -> Value {
        let config =
            json!({ "os": "linux", "architecture": architecture, "config": { "Cmd": [architecture], "Env": null } });
        self.blob(
            json!({ "config": self.blob(config.to_string().as_bytes()), "layers": layers }).to_string().as_bytes(),
        )
    }

    fn index(&self, manifests: &[Value]) {
        fs::write(self.at("layout/index.json"), json!({ "manifests": manifests }).to_string()).unwrap();
    }

    /// What the layers unpack to. After a failure nothing may be left.
    fn unpack(&self, layers: &[Value]) -> Result<String, String> {
        self.index(&[self.manifest("amd64", layers)]);
        let top = Image::open(&self.at("layout")).unwrap().unpack(&self.at("out/image"), 1 << 20);
        assert_eq!(fs::read_to_string(self.at("out/decoy")).unwrap(), "untouched");
        assert_eq!(fs::metadata(self.at("out/decoy")).unwrap().nlink(), 1);
        assert_eq!(fs::read_dir(self.at("out")).unwrap().count(), 1 + usize::from(top.is_ok()));
        top.map(|top| list(&top, &top).join(" ")).map_err(|error| error.to_string())
    }

    fn unpack_text(&self, layers: &[&str]) -> Result<String, String> {
        let outside = self.at("out").display().to_string();
        let layers: Vec<_> =
            layers.iter().map(|layer| self.blob(&archive(&layer.replace("OUTSIDE", &outside)))).collect();
        self.unpack(&layers).map(|listing| listing.replace(&outside, "OUTSIDE").replace(&outside[1..], "INSIDE"))
    }
}

/// The files and links, in the form of [`archive`].
fn list(top: &Path, path: &Path) -> Vec<String> {
    let name = path.strip_prefix(top).unwrap().display();
    if let Ok(target) = path.read_link() {
        return vec![format!("{name}->{}", target.display())];
    }
    let Ok(entries) = fs::read_dir(path) else { return vec![format!("{name}={}", fs::read_to_string(path).unwrap())] };
    let mut all: Vec<_> = entries.flat_map(|entry| list(top, &entry.unwrap().path())).collect();
    all.sort();
    all
}

#[test]
fn layers_replace_and_hide_what_came_before() {
    for (layers, expected) in [
        (&["./ a/ a/x=1 /b=2 c=>b", "a/x=3 b=4"][..], "a/x=3 b=4 c=2"),
        (&["a/x=1 a/y=2 b/c/d=3", "a/.wh.x= .wh.b= .wh.never="], "a/y=2"),
        (&["a/x=1 a/s/old=2 ab=3", "a/s/new=4 a/.wh..wh..opq= a/z=5"], "a/s/new=4 a/z=5 ab=3"),
        (&["a=1", "a=2 .wh.a="], "a=2"),
        (&["a/x=1 b=2 c->a", "a=3 b/ b/y=4 c/ c/z=5"], "a=3 b/y=4 c/z=5"),
        (
            &["usr/lib/ lib->usr/lib sh->/bin/dash loop->loop", "lib/x=1"],
            "lib->usr/lib loop->loop sh->/bin/dash usr/lib/x=1",
        ),
    ] {
        assert_eq!(Scene::new().unpack_text(layers).as_deref(), Ok(expected), "{layers:?}");
    }
}

#[test]
fn modes_owners_and_times_are_kept_but_nothing_is_set_user_id() {
    let scene = Scene::new();
    scene.unpack_text(&["a/ a/x=1"]).unwrap();
    let [top, folder, file] =
        ["", "rootfs/a", "rootfs/a/x"].map(|path| scene.at("out/image").join(path).metadata().unwrap());
    assert_eq!(
        (top.mode() & 0o777, file.mode() & 0o7777, file.mtime(), folder.mtime()),
        (0o700, 0o555, 1_700_000_000, 1_700_000_000)
    );
    assert_eq!(file.uid(), if top.uid() == 0 { 12 } else { top.uid() });
    assert!(scene.unpack_text(&["a/ a/x=1"]).is_ok());
    scene.index(&[scene.manifest("amd64", &[])]);
    assert!(Image::open(&scene.at("layout")).unwrap().unpack(&scene.at("out/image"), 0).is_err());
}

#[test]
fn nothing_is_written_outside() {
    for (layers, words) in [
        (&["../../decoy=changed"][..], "holds `..`"),
        (&["a/../../../decoy=changed"], "holds `..`"),
        (&["up->../..", "up/decoy=changed"], "leaves the image's root"),
        (&["up->../..", "up/.wh.decoy="], "leaves the image's root"),
        (&["up->../..", "up/.wh..wh..opq="], "leaves the image's root"),
        (&["a/link->../../../decoy"], "leaves the image's root"),
        (&["a/b/same->../.. out->a/b/same/.."], "leaves the image's root"),
        (&["a/b/link->../../x shallow=>a/b/link"], "leaves the image's root"),
        (&["hard=>../../decoy"], "holds `..`"),
        (&["hard=>OUTSIDE/decoy"], "no file of the image"),
        (&["a/.wh...="], "whiteout of no name"),
        (&[".=x"], "it is the root"),
    ] {
        let message = Scene::new().unpack_text(layers).unwrap_err();
        assert!(message.contains(words), "{layers:?}: {message}");
    }
    // An absolute link starts at the image's root. Followed on the host, these would reach the decoy.
    let scene = Scene::new();
    let listing = scene.unpack_text(&["a->OUTSIDE f->OUTSIDE/decoy", "a/.wh.decoy= a/decoy=changed f=too"]).unwrap();
    assert!(listing.contains("INSIDE/decoy=changed") && listing.contains("f=too"), "{listing}");
    assert_eq!(fs::read_to_string(scene.at("out/image/rootfs/a/decoy")).unwrap(), "untouched");
}

#[test]
fn a_layer_must_be_as_stated_and_within_the_limit() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd = |bytes: &[u8]| ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest);
    let unpack = |bytes: &[u8], change: fn(&Scene, &mut Value)| {
        let scene = Scene::new();
        let mut layer = scene.blob(bytes);
        change(&scene, &mut layer);
        scene.unpack(&[layer]).unwrap_or_else(|message| message)
    };
    let (small, large) = (archive("a=1 b=2"), archive(&format!("a={}", "0".repeat(2 << 20))));
    for bytes in [gzip(&small), zstd(&small), [zstd(&small[..700]), zstd(&small[700..])].concat()] {
        assert_eq!(unpack(&bytes, |_, _| {}), "a=1 b=2");
    }
    assert!(unpack(&large, |_, _| {}).contains("past the limit of 1048576"));
    assert!(unpack(&gzip(&large), |_, _| {}).contains("past its limit"));
    assert!(unpack(&small[..512], |_, _| {}).contains("cut off"));
    assert!(unpack(&small, |_, layer| layer["size"] = 512.into()).contains("is stated to have 512"));
    assert!(unpack(&small, |_, layer| layer["digest"] = "sha256:../../../out/decoy".into()).contains("not a SHA-256"));
    let swap = |scene: &Scene, layer: &mut Value| {
        fs::write(scene.at("layout/blobs/sha256").join(&layer["digest"].as_str().unwrap()[7..]), archive("a=3 b=4"))
            .unwrap();
    };
    assert!(unpack(&small, swap).contains("does not match its digest"));

    let mut long_name = tar::Builder::new(Vec::new());
    let mut header = Header::new_gnu();
    header.set_size(0);
    long_name.append_data(&mut header, "n".repeat(2 << 20), std::io::empty()).unwrap();
    assert!(unpack(&gzip(&long_name.into_inner().unwrap()), |_, _| {}).contains("headers are too long"));
}

#[test]
fn folders_count_whether_or_not_a_layer_names_them() {
    // There is room for 256 entries.
    let unpack = |count, entry: &str| {
        let entries: Vec<_> = (0..count).map(|index| format!("{index}/{entry}")).collect();
        Scene::new().unpack_text(&[&entries.join(" ")])
    };
    let deep = "a/".repeat(40) + "file=";
    assert!(unpack(256, "").is_ok() && unpack(6, &deep).is_ok());
    assert!(unpack(257, "").unwrap_err().contains("past its limit"));
    assert!(unpack(7, &deep).unwrap_err().contains("past its limit"));

    let (scene, mut layer, mut header) = (Scene::new(), tar::Builder::new(Vec::new()), Header::new_gnu());
    header.set_size(0);
    layer.append_data(&mut header, "a/".repeat(2000) + ".wh..wh..opq", std::io::empty()).unwrap();
    assert!(scene.unpack(&[scene.blob(&layer.into_inner().unwrap())]).unwrap_err().contains("256 folders deep"));
}

#[test]
fn an_image_is_found_by_its_tag_and_its_platform_in_a_folder_or_an_archive() {
    let scene = Scene::new();
    let with = |mut blob: Value, key: &str, value: Value| {
        blob[key] = value;
        blob
    };
    let variant = |name| with(scene.manifest(name, &[]), "platform", json!({ "os": "linux", "architecture": name }));
    let both = scene.blob(json!({ "manifests": [variant("arm64"), variant("amd64")] }).to_string().as_bytes());
    let both = with(both, "mediaType", "application/vnd.oci.image.index.v1+json".into());
    let tagged = |blob, tag| with(blob, "annotations", json!({ "org.opencontainers.image.ref.name": tag }));
    scene.index(&[tagged(both, "db:15"), tagged(scene.manifest("arm64", &[]), "arm")]);
    let mut archive = tar::Builder::new(fs::File::create(scene.at("my:image.tar")).unwrap());
    archive.append_dir_all(".", scene.at("layout")).and_then(|()| archive.finish()).unwrap();

    let open = |name| {
        Image::open(&scene.at(name)).map_or_else(|error| error.to_string(), |image| format!("{:?}", image.config.cmd))
    };
    for (name, words) in [
        ("layout:db:15", "[\"amd64\"]"),
        ("my:image.tar:db:15", "[\"amd64\"]"),
        ("layout", "several images"),
        ("layout:arm", "get the one for linux/amd64"),
        ("layout:other", "its tags are [\"db:15\", \"arm\"]"),
        ("out", "give an OCI layout"),
        ("out/decoy", "not a tar archive"),
    ] {
        assert!(open(name).contains(words), "{name}: {}", open(name));
    }
}
