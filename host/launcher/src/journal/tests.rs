use std::fs;
use std::path::PathBuf;
use std::process::Command;

use cloister_boot::journal::{Denial, Manner, Purpose, Use};

use super::*;
use crate::view::View;
use crate::{Access, Grant};

/// A host folder of which `shown` is granted, `moved` is granted at /moved, and the rest is hidden.
struct Host {
    folder: tempfile::TempDir,
    view: View,
}

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for file in [
            "shown/tool",
            "moved/file",
            "hidden/tool",
            "hidden/other",
            "hidden/__pycache__/a.pyc",
            "home/rc",
            "lib/a.py",
        ] {
            let file = folder.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let grants = ["shown", "moved:/moved"].map(|text| Grant::parse(text.as_ref(), Access::Read).unwrap());
        let view = View::new(&grants, folder.path(), Some(&folder.path().join("home"))).unwrap();
        Self { folder, view }
    }

    /// The advice, with `@` for the folder.
    fn advice(&self, denials: &[(Purpose, &str)]) -> Vec<String> {
        let top = self.folder.path().to_str().unwrap();
        let denial = |&(purpose, file): &(Purpose, &str)| Denial::File(purpose, file.replace('@', top).into());
        let search_path = PathBuf::from(format!("{top}/hidden:{top}/shown"));
        let explainer =
            Explainer { view: &self.view, search_path: search_path.as_ref(), hidden_folder: None, libraries: None };
        let lines = explainer.explain(&denials.iter().map(denial).collect::<Vec<_>>(), Remedy::Flags);
        lines.iter().map(|line| line.rsplit(", add ").next().unwrap().replace(top, "@")).collect()
    }
}

#[test]
fn each_purpose_gets_the_smallest_grant_that_serves_it() {
    let host = Host::new();
    for (purpose, file, flag) in [
        (Purpose::Read, "@/hidden/other", "--ro @/hidden/other"),
        (Purpose::Read, "@/shown/../hidden/./other", "--ro @/hidden/other"),
        (Purpose::Write, "@/shown/tool", "--rw @/shown/tool"),
        (Purpose::Create, "@/shown/tool", "--rw @/shown/tool"),
        (Purpose::Create, "@/shown/new", "--rw @/shown"),
        (Purpose::Create, "@/hidden/new", "--rw @/hidden"),
        (Purpose::Remove, "@/shown/tool", "--rw @/shown"),
        (Purpose::Create, "/moved/new", "--rw @/moved:/moved"),
        (Purpose::CreateFolder, "/no-such-folder", "--tmpfs /no-such-folder"),
    ] {
        assert_eq!(host.advice(&[(purpose, file)]), [flag], "{purpose:?} {file}");
    }
}

#[test]
fn probes_and_what_the_host_lacks_are_left_out() {
    let host = Host::new();
    for denial in [
        (Purpose::Read, "@/hidden/absent"),
        (Purpose::Read, "@/shown/tool"),
        (Purpose::Read, "@/hidden/tool"),
        (Purpose::Read, "@/hidden/__pycache__/a.pyc"),
        (Purpose::Read, "/proc/version"),
        (Purpose::List, "@/shown"),
        (Purpose::List, "/tmp"),
        (Purpose::Write, "@/shown/absent"),
        (Purpose::Remove, "@/shown/absent"),
        (Purpose::Create, "@/absent/new"),
        (Purpose::CreateFolder, "@/shown/__pycache__"),
    ] {
        assert_eq!(host.advice(&[denial]), [""; 0], "{denial:?}");
    }
}

#[test]
fn a_folder_named_lib_is_left_out_only_when_the_linker_searched_it() {
    let host = Host::new();
    assert_eq!(host.advice(&[(Purpose::Read, "@/lib")]), ["--ro @/lib"]);
    assert_eq!(host.advice(&[(Purpose::Create, "@/lib/new")]), ["--rw @/lib"]);
    assert_eq!(host.advice(&[(Purpose::Read, "@/lib/libc.so.6"), (Purpose::Read, "@/lib")]), [""; 0]);
}

#[test]
fn a_wider_grant_stands_for_those_inside_it() {
    let denials = [(Purpose::Read, "@/hidden/other"), (Purpose::Create, "@/hidden/a"), (Purpose::Create, "@/hidden/b")];
    assert_eq!(Host::new().advice(&denials), ["--rw @/hidden"]);
}

#[test]
fn a_long_list_is_cut_and_a_manifest_gets_keys() {
    let host = Host::new();
    let explainer = Explainer { view: &host.view, search_path: "".as_ref(), hidden_folder: None, libraries: None };
    let mut denials: Vec<_> = (1..100).map(|port| Denial::Connect(([192, 0, 2, 1], port).into())).collect();
    denials.push(Denial::Program(b"/bin/\"s\x1bh".into()));
    let lines = explainer.explain(&denials, Remedy::SignedKeys);
    assert_eq!(lines.len(), 9);
    assert!(lines[0].contains("100 things"));
    assert!(lines[7].ends_with("add \"192.0.2.1:99\" to network.connect and sign the manifest again"));
    assert!(lines[8].contains(r#"add "/bin/\"s\U0000001Bh" to code.programs"#));
}

#[test]
fn a_footprint_holds_nothing_that_the_run_could_not_see() {
    let host = Host::new();
    let top = host.folder.path();
    std::os::unix::fs::symlink("../hidden", top.join("shown/link")).unwrap();
    let claims = ["shown/tool", "hidden/tool", "shown/../hidden/tool", "shown/link/tool", "shown/..", "shown/absent"];
    let uses = claims.map(|file| Use::File(Manner::Opened, top.join(file).into_os_string().into_encoded_bytes()));
    let mut footprint = Footprint::default();
    footprint.fill(&host.view, &Journal { uses: uses.into(), ..Journal::default() });
    assert_eq!(Vec::from_iter(footprint.files.keys()), [&top.join("shown/tool")]);
}

#[test]
fn a_shell_reads_back_what_was_quoted() {
    for text in [&b"/plain"[..], b"", b"a b", b"it's $(x) `y` \\ \"z\" *", b"\x1b[2J\n'\\\xff", "é\u{202e}".as_bytes()]
    {
        let word = quoted(path(text));
        assert!(word.chars().all(|letter| letter == ' ' || letter.is_ascii_graphic()), "{word}");
        assert_eq!(Command::new("bash").arg("-c").arg(format!("printf %s {word}")).output().unwrap().stdout, text);
    }
}
