use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

/// A host folder that the run could read, with the manifest's folder `app` in it.
struct Host {
    _folder: tempfile::TempDir,
    top: PathBuf,
    footprint: Footprint,
}

impl Host {
    /// Makes files. Those that start with `+` were used, and so were folders, which end with `/` if they were listed.
    fn with(files: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("host").tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let mut footprint = Footprint { shown: [(top.clone(), top.clone())].into(), ..Footprint::default() };
        fs::create_dir(top.join("app")).unwrap();
        for name in files {
            let host: PathBuf = top.join(name.trim_start_matches('+')).components().collect();
            fs::create_dir_all(host.parent().unwrap()).unwrap();
            if !host.is_dir() {
                fs::write(&host, "").unwrap();
            }
            for made in host.ancestors().take_while(|step| *step != top) {
                fs::set_permissions(made, fs::Permissions::from_mode(0o755)).unwrap();
            }
            if name.starts_with('+') {
                let file = UsedFile { host: host.clone(), is_folder: host.is_dir(), was_listed: name.ends_with('/') };
                footprint.files.insert(host, file);
            }
        }
        Self { _folder: folder, top, footprint }
    }

    fn link(&mut self, name: &str, target: &str) {
        symlink(target, self.top.join(name)).unwrap();
        self.footprint.links.insert(self.top.join(name), target.into());
    }

    fn grant(&mut self, name: &str, guest: Option<&str>, access: launcher::Access) {
        let host = self.top.join(name);
        self.footprint.grants.insert(guest.map_or(host.clone(), PathBuf::from), (host, access));
    }

    /// The entries to add to a manifest with these `[files]`.
    fn entries_after(&self, old: &str) -> Vec<String> {
        let old = Manifest::parse(&format!("version = 1\nprogram = '/p'\n[files]\n{old}"), &self.top).unwrap();
        let known = Known::of(&old.canonical().unwrap());
        let files = choose(&self.footprint, &known, &self.top.join("app"), &mut Vec::new());
        let name = |path: &Path| path.strip_prefix(&self.top).unwrap().display().to_string();
        let mounts = files.mounts().map(|(mount, access)| match access {
            Access::Trusted => name(&mount.host),
            _ => format!("{access:?} {}", name(&mount.host)),
        });
        mounts.chain(files.links.keys().map(|link| format!("Link {}", name(link)))).collect()
    }

    fn entries(&self) -> Vec<String> {
        self.entries_after("")
    }
}

#[test]
fn a_package_is_taken_whole_and_its_neighbours_are_not() {
    let host = Host::with(&[
        "+x/site-packages/a/one.py",
        "x/site-packages/a/.keep",
        "x/site-packages/b/one.py",
        "+x/site-packages/",
        "+x/site-packages/c.py",
    ]);
    assert_eq!(host.entries(), ["x/site-packages/a", "x/site-packages/c.py"]);
}

#[test]
fn a_folder_is_taken_whole_if_it_was_listed_or_well_used() {
    assert_eq!(Host::with(&["+d/1", "+d/2", "+d/e/3", "+d/e/4", "d/5"]).entries(), ["d"]);
    assert_eq!(Host::with(&["+d/1", "+d/2", "+d/3", "d/4"]).entries(), ["d/1", "d/2", "d/3"]);
    assert_eq!(Host::with(&["d/1", "+d/"]).entries(), ["d"]);
}

#[test]
fn a_folder_with_private_parts_and_the_manifests_own_are_never_taken_whole() {
    assert_eq!(Host::with(&["+app/main.py", "app/key", "+app/"]).entries(), ["app/main.py"]);
    assert_eq!(Host::with(&["+d/1", "d/.env", "+d/"]).entries(), ["d/1"]);
    let host = Host::with(&["+d/1", "d/key", "+d/"]);
    fs::set_permissions(host.top.join("d/key"), fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(host.entries(), ["d/1"]);
}

#[test]
fn a_folder_that_the_run_could_not_see_is_not_taken() {
    let mut host = Host::with(&["+d/1", "+d/2", "+d/3", "+d/4", "d/secret"]);
    assert_eq!(host.entries(), ["d"]);
    host.footprint.shown = host.footprint.files.keys().map(|file| (file.clone(), file.clone())).collect();
    assert_eq!(host.entries(), ["d/1", "d/2", "d/3", "d/4"]);
}

#[test]
fn the_systems_shared_folders_are_too_wide_and_its_own_files_are_not_trusted() {
    let footprint = Footprint::default();
    let places = Places::new(&footprint, "/nowhere".as_ref());
    for folder in ["/", "/etc", "/home", "/usr", "/usr/lib", "/usr/share", "/usr/local/bin", "/var/lib"] {
        assert!(places.is_too_wide(folder.as_ref()), "{folder}");
    }
    assert!(!places.is_too_wide("/usr/share/doc".as_ref()));
    assert_eq!(places.access("/etc/resolv.conf".as_ref()), Access::ReadOnly);
    assert!(places.is_needless("/etc/ld.so.cache".as_ref()));
}

#[test]
fn a_programs_own_folders_are_known_by_name() {
    let footprint = Footprint { programs: ["/usr/lib/db/15/bin/server".into()].into(), ..Footprint::default() };
    let places = Places::new(&footprint, "/nowhere".as_ref());
    let folders = ["/usr/lib/db", "/usr/share/db", "/usr/share/server", "/usr/share/other", "/usr/share", "/srv/db"];
    assert_eq!(
        folders.map(|folder| places.is_a_programs_own(folder.as_ref())),
        [true, true, true, false, false, false]
    );
}

#[test]
fn a_file_is_listed_by_its_link_and_no_other_link_shows_its_target() {
    let mut host = Host::with(&["+lib/z.1.2", "secret"]);
    host.link("lib/z.1", "z.1.2");
    host.link("lib/z", "z.1");
    host.link("other", "lib");
    host.link("bait", "secret");
    assert_eq!(host.entries(), ["lib/z", "Link bait", "Link other"]);
}

#[test]
fn grants_stay_unless_they_are_too_wide_and_what_can_change_is_not_trusted() {
    let mut host = Host::with(&["+app/main.py", "www/1", "+data/1", "data/keep/1"]);
    host.grant("app", None, launcher::Access::Read);
    host.grant("www", Some("/www"), launcher::Access::Read);
    host.grant("data", Some("/data"), launcher::Access::Write);
    host.grant("data/keep", Some("/data/keep"), launcher::Access::Read);
    assert_eq!(host.entries(), ["app/main.py", "www", "ReadOnly data/keep", "ReadOnly data", "Writable data"]);
}

#[test]
fn the_users_own_choices_stand() {
    let mut host = Host::with(&["+p/__init__.py", "+p/new.py", "+moved", "out/1"]);
    host.grant("out", None, launcher::Access::Write);
    assert_eq!(host.entries(), ["moved", "p", "Writable out"]);
    assert_eq!(host.entries_after("trusted = ['p/__init__.py']\nread-only = ['moved', 'out']"), ["p/new.py"]);
}
