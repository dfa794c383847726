//! What the view shows of a small host that each test builds.

use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::install::Finder;

/// A folder that stands for a host, with the home folder `home` and the current folder `home/work`.
struct Host {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

impl Host {
    /// Each item is `folder/`, `link -> target`, `program* content` or `file content`. `@` is the host's root.
    fn with(items: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let host = Self { root: folder.path().canonicalize().unwrap(), _folder: folder };
        for item in items.iter().chain(&["home/work/"]) {
            let (name, content) = item.split_once(' ').unwrap_or((item, ""));
            let (path, content) = (host.root.join(name.trim_end_matches('*')), host.expand(content));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if name.ends_with('/') {
                fs::create_dir_all(path).unwrap();
            } else if let Some(target) = content.strip_prefix("-> ") {
                symlink(target, path).unwrap();
            } else {
                fs::write(&path, content).unwrap();
                let mode = if name.ends_with('*') { 0o755 } else { 0o644 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
        host
    }

    fn expand(&self, text: &str) -> String {
        text.replace('@', self.root.to_str().unwrap())
    }

    /// Each flag is `ro VALUE` or `rw VALUE`.
    fn view(&self, flags: &[&str]) -> Result<View, Error> {
        let grant = |flag: &&str| {
            let access = if flag.starts_with("rw") { Access::Write } else { Access::Read };
            Grant::parse(self.expand(&flag[3..]).as_ref(), access).unwrap()
        };
        let grants: Vec<_> = flags.iter().map(grant).collect();
        View::new(&grants, &self.root.join("home/work"), Some(&self.root.join("home")))
    }

    fn install(&self, view: &mut View, name: &str, search_path: &str) -> Result<PathBuf, Error> {
        let (current, search_path) = (self.root.join("home/work"), self.expand(search_path));
        Finder { view, current: &current, search_path: OsStr::new(&search_path) }.install(self.expand(name).as_ref())
    }

    /// What running `name` adds to the view.
    fn shown_for(&self, name: &str, search_path: &str) -> Vec<String> {
        let mut view = self.view(&[]).unwrap();
        self.install(&mut view, name, search_path).unwrap();
        self.list(&view)
    }

    /// The nodes under this host's root, apart from the empty home folder.
    fn list(&self, view: &View) -> Vec<String> {
        let line = |(path, node): (&Path, &Node)| {
            let kind = match node {
                Node::Granted(_, access) => format!("{access:?}"),
                Node::Link(_) => "Link".into(),
                other => format!("{other:?}"),
            };
            Some(format!("{} {kind}", path.strip_prefix(&self.root).ok()?.display()))
        };
        view.nodes().filter_map(line).filter(|line| line != "home Folder").collect()
    }
}

fn node<'a>(view: &'a View, path: &str) -> Option<&'a Node> {
    view.nodes.get(Path::new(path))
}

#[test]
fn domains_libraries_are_shown_if_they_exist_and_no_grant_names_their_place() {
    let host = Host::with(&["cache/libc.so", "empty/", "own/"]);
    let shown = |flags: &[&str], folder: &str| {
        let mut view = host.view(flags).unwrap();
        view.show_libraries(&host.root.join(folder));
        Some(view.host_path(LIBRARY_FOLDER.as_ref())?.strip_prefix(&host.root).ok()?.display().to_string())
    };
    assert_eq!([shown(&[], "empty"), shown(&[], "absent")], [None, None]);
    assert_eq!([shown(&[], "cache").unwrap(), shown(&["rw /"], "cache").unwrap()], ["cache", "cache"]);
    assert_eq!(shown(&["ro @/own:/cloister/1/lib"], "cache").unwrap(), "own");
    assert_eq!(shown(&["ro @/own:/cloister"], "cache").unwrap(), "own/1/lib");
}

#[test]
fn system_folders_are_shown_and_their_links_stay_links() {
    let view = Host::with(&[]).view(&[]).unwrap();
    assert_eq!(node(&view, "/usr"), Some(&Node::Shown));
    assert_eq!(node(&view, "/bin"), Some(&fs::read_link("/bin").map_or(Node::Shown, Node::Link)));
    assert_eq!(node(&view, "/usr/bin"), None);
    assert_eq!(node(&view, "/tmp"), Some(&Node::Memory));
}

#[test]
fn the_current_folder_is_shown_unless_that_is_too_much() {
    let host = Host::with(&[]);
    for (current, start, is_shown) in [
        ("@/home/work", "@/home/work", true),
        ("@/home", "@/home", false),
        ("@", "@", false),
        ("/", "/", false),
        ("/home/other", "/home/other", false),
        ("/tmp", "/tmp", false),
        ("/dev/shm", "/dev/shm", false),
        ("/dev/pts", "/", false),
        ("/proc/1", "/", false),
        ("/sys/kernel", "/", false),
    ] {
        let (mut view, current) = (host.view(&[]).unwrap(), PathBuf::from(host.expand(current)));
        assert_eq!(view.enter(&current), Path::new(&host.expand(start)));
        assert_eq!(view.host_path(&current).is_some(), is_shown, "{}", current.display());
        assert_eq!(node(&view, "/tmp"), Some(&Node::Memory));
    }
}

#[test]
fn grants_nest_in_any_order_and_the_last_for_a_path_wins() {
    let host = Host::with(&["home/work/a/b/file"]);
    let mut view = host.view(&["rw a/b/file", "ro a/b/../b/", "ro a", "rw ./a"]).unwrap();
    view.enter(&host.root.join("home/work"));
    let expected = ["home/work Shown", "home/work/a Write", "home/work/a/b Read", "home/work/a/b/file Write"];
    assert_eq!(host.list(&view), expected);
}

#[test]
fn no_default_makes_part_of_a_writable_grant_read_only() {
    let host = Host::with(&["home/work/env/bin/tool*", "home/work/env/lib/"]);
    let mut view = host.view(&["rw .."]).unwrap();
    view.enter(&host.root.join("home/work"));
    host.install(&mut view, "env/bin/tool", "").unwrap();
    assert_eq!(host.list(&view), ["home Write"]);
}

#[test]
fn a_private_folder_is_replaced_only_by_name() {
    let view = Host::with(&[]).view(&["rw /", "ro .:/var/tmp"]).unwrap();
    assert_eq!(node(&view, "/usr"), None);
    assert_eq!(node(&view, "/proc"), Some(&Node::Processes));
    assert_eq!(node(&view, "/tmp"), Some(&Node::Memory));
    assert!(matches!(node(&view, "/var/tmp"), Some(Node::Granted(..))));
}

#[test]
fn a_grant_works_by_the_name_that_was_typed() {
    let host = Host::with(&["disk/data/", "short -> disk"]);
    assert_eq!(host.list(&host.view(&["ro @/short/data"]).unwrap()), ["disk/data Read", "short Link"]);
}

#[test]
fn a_guest_path_follows_only_the_links_that_the_program_sees() {
    let host = Host::with(&["disk/data/", "disk/alias -> data", "short -> disk"]);
    let view = host.view(&["ro @/disk", "rw .:@/disk/alias", "rw .:@/short"]).unwrap();
    assert_eq!(host.list(&view), ["disk Read", "disk/data Write", "short Write"]);
}

#[test]
fn bad_grants_are_refused_by_name() {
    let host = Host::with(&["loop -> loop", "file"]);
    for (flags, words) in [
        (&["ro missing"][..], "missing: No such file"),
        (&["ro .:relative"], "GUEST in HOST:GUEST starts with /"),
        (&["rw /dev/null"], "neither a folder nor a regular file; check --rw"),
        (&["ro @/file:/"], "cannot be the root"),
        (&["ro @", "ro .:@/loop"], "too many links"),
    ] {
        let message = host.view(flags).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_script_brings_its_virtual_environment_and_the_python_behind_it() {
    let host = Host::with(&[
        "app/main* #!/usr/bin/env -S A=1 python -u\r\n",
        "env/bin/python -> @/current/bin/python3",
        "env/lib/",
        "current -> versions/3",
        "versions/3/bin/python3*",
        "versions/3/lib/",
    ]);
    let expected = ["app Shown", "current Link", "env Shown", "versions/3 Shown"];
    assert_eq!(host.shown_for("@/app/main", "@/env/bin"), expected);
}

#[test]
fn a_copied_python_brings_the_one_that_it_was_copied_from() {
    let host =
        Host::with(&["env/bin/python*", "env/lib/", "env/pyvenv.cfg home = @/3/bin\n", "3/bin/python3*", "3/lib/"]);
    assert_eq!(host.shown_for("python", "@/env/bin"), ["3 Shown", "env Shown"]);
}

#[test]
fn a_program_does_not_bring_the_users_data() {
    let host = Host::with(&[
        "home/a*",
        "home/bin/b*",
        "home/lib/",
        "home/.cargo/bin/c*",
        "home/.local/bin/d*",
        "home/.local/lib/",
        "home/e* #!@/home/.ssh/key",
        "home/.ssh/key",
    ]);
    assert_eq!(host.shown_for("../a", ""), ["home/a Shown"]);
    assert_eq!(host.shown_for("../bin/b", ""), ["home/bin/b Shown"]);
    assert_eq!(host.shown_for("../.cargo/bin/c", ""), ["home/.cargo/bin Shown"]);
    assert_eq!(host.shown_for("../.local/bin/d", ""), ["home/.local/bin Shown", "home/.local/lib Shown"]);
    assert_eq!(host.shown_for("../e", ""), ["home/e Shown"]);
}

#[test]
fn a_script_that_names_itself_ends() {
    assert_eq!(Host::with(&["a/loop* #!@/a/loop"]).shown_for("@/a/loop", ""), ["a Shown"]);
}

#[test]
fn the_search_sees_the_grants_and_prefers_an_executable() {
    let host = Host::with(&["plain/tool", "real/tool*", "hidden/tool*", "empty/"]);
    let mut view = host.view(&["ro @/real:/guest", "ro @/empty:@/hidden"]).unwrap();
    assert_eq!(host.install(&mut view, "tool", "@/hidden:@/plain:/guest").unwrap(), Path::new("/guest/tool"));
    assert_eq!(host.install(&mut view, "tool", "@/plain").unwrap(), host.root.join("plain/tool"));
    assert_eq!(host.install(&mut view, "tool", "@/hidden").unwrap_err().status(), 127);
}
