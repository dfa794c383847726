//! What the reader makes of good and bad text.

#![cfg(test)]

use std::path::{Path, PathBuf};

use cloister_manifest::{Error, MAX_SIZE, Manifest, Mount, Root, Signer, StopSignal, Volume};

const VERSION_1: &str = include_str!("samples/version-1.toml");
const VOLUMES: &str = include_str!("samples/volumes.toml");
const START: &str = "version = 1\nprogram = \"/bin/true\"\n";

fn parse(text: &str) -> Result<Manifest, Error> {
    Manifest::parse(text, "/srv/app".as_ref())
}

fn mount(host: &str, guest: Option<&str>) -> Mount {
    Mount { host: host.into(), guest: guest.map(PathBuf::from) }
}

/// Checks that each text, put after the two required keys, gives an error that starts so.
fn refuses(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let message = parse(&format!("{START}{text}")).unwrap_err().to_string();
        assert!(message.starts_with(&format!("manifest:{expected}")), "{text}\n{message}");
    }
}

#[test]
fn version_1_keeps_its_meaning() {
    let manifest = parse(VERSION_1).unwrap();
    assert_eq!(manifest.program, Some("/usr/bin/python3".into()));
    assert_eq!(manifest.arguments, ["app.py", "--title", "Données d'été"]);
    assert_eq!((manifest.more_arguments, manifest.security_version), (true, 2));
    assert_eq!(manifest.workdir, Some("/srv/app".into()));
    assert_eq!((manifest.user.as_deref(), manifest.hostname.as_deref()), (Some("1000:1000"), Some("box")));
    assert_eq!((&*manifest.environment.set["LANG"], &*manifest.environment.pass[0]), ("C.UTF-8", "TERM"));
    let files = &manifest.files;
    assert_eq!(files.trusted[1..], [mount("/srv/app/app.py", None), mount("/srv/app/my models", Some("/models"))]);
    assert_eq!(files.read_only, [mount("/srv/app/odd:/name", Some("/input")), mount("/etc/resolv.conf", None)]);
    assert_eq!(files.writable, [mount("/srv/app/../out", None)]);
    assert_eq!((&*files.memory[0], &*files.links[Path::new("/bin/sh")]), (Path::new("/run"), Path::new("dash")));
    assert_eq!(manifest.network.listen.iter().map(|listen| listen.port).collect::<Vec<_>>(), [8000, 8443]);
    let connect: Vec<_> = manifest.network.connect.iter().map(ToString::to_string).collect();
    assert_eq!(connect, ["db.internal:5432", "10.0.0.0/8:443", "[fd00::/8]:53", "192.0.2.1:25"]);
    assert_eq!((manifest.limits.memory, manifest.limits.threads), (Some(512 << 20), 100.try_into().ok()));
    assert_eq!((manifest.code.generate, &*manifest.code.programs[1]), (true, Path::new("/srv/app/tools")));
    let libraries: Vec<_> = manifest.libraries.iter().map(|it| (it.signer.clone(), it.lowest_version)).collect();
    assert_eq!(libraries, [(Signer::File("/srv/app/foo.pub".into()), 3), (Signer::Fingerprint([1; 32]), 0)]);
}

#[test]
fn volumes_keep_their_meaning() {
    let manifest = parse(VOLUMES).unwrap();
    let data = Volume {
        file: "/srv/app/data.vol".into(),
        folder: "/data".into(),
        read_only: false,
        root: None,
        seal: None,
        secret: None,
    };
    let (file, folder) = ("/srv/mes modèles.vol".into(), "/srv/app/models".into());
    assert_eq!(
        manifest.volumes,
        [data, Volume { file, folder, read_only: true, root: Some(Root([2; 32])), seal: None, secret: None }]
    );
    assert_eq!(manifest.layer.unwrap().file, Path::new("/srv/app/../changes.vol"));
}

#[test]
fn secrets_keep_their_meaning_and_each_has_one_source() {
    let text = include_str!("samples/attested.toml");
    let manifest = parse(text).unwrap();
    assert_eq!(parse(&manifest.to_toml().unwrap()).unwrap(), manifest);
    assert_eq!((manifest.stop_signal, manifest.attested_tls.names.len()), (Some(StopSignal::SigInt), 3));
    let server = manifest.key_server.unwrap();
    assert_eq!((server.identity.0, &*server.application), ([3; 32], "db"));
    assert_eq!((&*server.files[0], &*server.variables["PGPASSWORD"]), ("licence", "password"));
    assert_eq!(manifest.volumes[0].secret.as_deref(), Some("data"));

    for (right, wrong, words) in [
        ("x25519:03", "x25519:", "6:12: an identity is"),
        ("licence", "../licence", "8:10: a name has"),
        ("\"licence\"", &"'a',".repeat(62), "64 secrets at most"),
        ("\"db.example\"", "\"db:5432\"", "give a DNS name"),
        ("\"changes\"", "\"data\"", "another volume has this `secret`"),
        ("[layer]", "[layer]\nseal = 'signer'", "either sealed or the key server's"),
    ] {
        let message = parse(&text.replace(right, wrong)).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    refuses(&[("layer = { file = 'a', secret = 'a' }", "3:32: `secret` needs [key-server]")]);
}

#[test]
fn a_faulty_volume_is_refused_where_it_stands() {
    let start = "[[volume]]\nfile = 'a'\nfolder = '/a'\n";
    refuses(&[
        ("[volume]", "3:1: `volume` needs a list of tables, each headed [[volume]], here"),
        ("[[volumes]]", "3:3: unknown key `volumes`; did you mean `volume`?"),
        ("[[volume]]\nfile = 'a'", "3:1: `volume.folder` is missing"),
        ("layer = 'a'", "3:9: `layer` needs a table here"),
        ("[layer]\nfile = ''", "4:8: the path is empty"),
        (&format!("{start}key-file = 'k'"), "6:1: a manifest holds no key; give"),
        (&format!("{start}read-only = true\nroot = 'abc'"), "7:8: a root is 64 hexadecimal digits"),
        (&format!("{start}root = '{}'", "0".repeat(64)), "6:8: `root` needs `read-only = true`"),
    ]);
}

#[test]
fn the_defaults_allow_nothing() {
    let expected =
        Manifest { program: Some("/srv/app/tool".into()), workdir: Some("/srv/app".into()), ..Manifest::default() };
    let manifest = parse(include_str!("samples/smallest.toml")).unwrap();
    assert_eq!(manifest, expected);
    assert!(!manifest.more_arguments && !manifest.code.generate && !manifest.network.all);
}

#[test]
fn a_file_from_windows_in_an_awkward_folder_reads_like_a_clean_one() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().canonicalize().unwrap().join("mes données");
    let text = VERSION_1.replace("\"--title\"", "\"\"\"two\nlines\"\"\"");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("é.toml"), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(Manifest::read(&folder.join("é.toml")).unwrap(), Manifest::parse(&text, &folder).unwrap());
}

#[test]
fn the_paths_of_a_piped_manifest_start_at_the_current_folder() {
    for path in ["/dev/stdin", "/dev/fd/63"] {
        assert_eq!(Manifest::read_from(START.as_bytes(), path.as_ref()).unwrap().workdir, std::env::current_dir().ok());
    }
}

#[test]
fn an_error_names_the_file_and_counts_characters() {
    let message = |bytes: &[u8]| Manifest::read_from(bytes, "app.toml".as_ref()).unwrap_err().to_string();
    assert!(message("\u{feff}verison = 1".as_bytes()).starts_with("app.toml:1:1: unknown key `verison`"));
    assert!(message("version = 1\r\narguments = [\"été\", 2]".as_bytes()).starts_with("app.toml:2:21: "));
    assert_eq!(message(b"version = 1\nname = \"caf\xe9\""), "app.toml:2:12: this is not UTF-8; save the file as UTF-8");
}

#[test]
fn an_unknown_key_comes_with_a_guess() {
    refuses(&[
        ("argumnets = []", "3:1: unknown key `argumnets`; did you mean `arguments`?"),
        ("more_arguments = true", "3:1: unknown key `more_arguments`; did you mean `more-arguments`?"),
        ("args = []", "3:1: unknown key `args`; did you mean `arguments`?"),
        ("[Netwrok]", "3:2: unknown key `Netwrok`; did you mean `network`?"),
        ("[files]\n  readonly = []", "4:3: unknown key `readonly` in `files`; did you mean `read-only`?"),
        (
            "[files]\nwritable = [{ hots = \"a\" }]",
            "4:15: unknown key `hots` in `files.writable`; did you mean `host`?",
        ),
        ("[[library]]\nlowest_version = 1", "4:1: unknown key `lowest_version` in `library`; did you mean `lowest-v"),
        ("[limits]\nzebra = 1", "4:1: unknown key `zebra` in `limits`; the keys are memory, threads"),
    ]);
}

#[test]
fn a_key_in_the_wrong_table_is_sent_home() {
    refuses(&[
        ("listen = []", "3:1: unknown key `listen`; it belongs under [network]"),
        ("memory = \"1G\"", "3:1: unknown key `memory`; it belongs under [files] or [limits]"),
        ("[code]\nsigner = \"k\"", "4:1: unknown key `signer` in `code`; it belongs under [[library]]"),
        ("[files]\nuser = \"me\"", "4:1: unknown key `user` in `files`; it belongs at the top, before the first"),
        ("read_only = []", "3:1: unknown key `read_only`; did you mean `read-only`, which belongs under [files] or"),
    ]);
}

#[test]
fn a_bad_value_is_refused_where_it_stands() {
    refuses(&[
        ("arguments = \"a b\"", "3:13: `arguments` needs a list in [brackets] here"),
        ("network = []", "3:11: `network` needs a table here"),
        ("[library]", "3:1: `library` needs a list of tables, each headed [[library]], here"),
        ("[[library]]\nname = \"a\"", "3:1: `library.signed` is missing"),
        ("[code]\ngenerate = \"no\"", "4:12: `code.generate` needs true or false"),
        ("[network]\nlisten = [80]", "4:11: `network.listen` needs text in quotes"),
        ("[network]\nlisten = [\"1\",\n  \"http\"]", "5:3: it must end with a PORT"),
        ("[network]\nconnect = [\"a:1\", \"5\"]", "4:19: HOST is missing"),
        ("[limits]\nthreads = 0", "4:11: `limits.threads` must be from 1 to 4294967295"),
        ("[limits]\nmemory = \"lots\"", "4:10: give a size"),
        ("[environment]\npass = [\"A\", \"B=1\"]", "4:14: a variable's name"),
        ("[environment.set]\nPORT = 80", "4:8: `environment.set.PORT` needs text in quotes"),
        ("[files]\ntrusted = [\"a\", \"~/b\"]", "4:17: ~ is not expanded"),
        ("[files]\nmemory = [\"/a\", \"\"]", "4:17: the path is empty"),
        ("[files]\ntrusted = [{ host = \"a\", guest = \"b\" }]", "4:12: the guest path must start with /"),
        ("arguments = [\"a\\u0000b\"]", "3:14: text cannot hold a NUL"),
        ("groups = [4]", "3:10: `groups` needs `user`"),
        ("user =\u{a0}\"me\"", "3:7: this is not TOML: U+00A0 cannot stand here"),
        ("user = “me”", "3:8: this is not TOML: U+201C cannot stand here"),
        ("user = \"\"", "3:8: `user` is empty"),
        ("program = \"/bin/sh\"", "3:1: this is not TOML: duplicate key"),
        ("\"\\u001b[2J\" = 1", "3:1: unknown key `\\u{1b}[2J`"),
    ]);
}

#[test]
fn the_version_and_the_program_are_checked() {
    for (text, expected) in [
        ("colour = 1\nversion = 2", "2:11: this manifest has version 2, and this Cloister reads up to 1; upgrade"),
        ("version = 0", "1:11: `version` must be 1"),
        ("", "1:1: `version` is missing; start the file with `version = 1`"),
        ("version = 1", "1:1: `program` is missing"),
        ("version = 1\nprogram = \"sh\"", "2:11: PATH is not searched; write a path, such as /usr/bin/sh or ./sh"),
        ("version = 1\nname = \"a\"\n[layer]\nfile = \"b\"", "3:2: a library cannot have `layer`"),
        ("version = 1\nname = \"a\"\n[files]\nwritable = []", "4:1: a library cannot have `writable`"),
    ] {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.starts_with(&format!("manifest:{expected}")), "{message}");
    }
}

#[test]
fn endless_and_bottomless_input_is_refused() {
    assert!(Manifest::read("/dev/zero".as_ref()).unwrap_err().to_string().contains("4 MiB at most"));
    assert!(parse(&format!("{START}{}", " ".repeat(MAX_SIZE - START.len()))).is_ok());
    for nest in ["[", "{ a = "] {
        assert!(parse(&format!("{START}arguments = {}", nest.repeat(20_000))).is_err());
    }
    assert!(parse(&format!("{START}{}a = 1", "a.".repeat(20_000))).is_err());
}

/// Damages the samples at random. What is accepted must survive being written, and what is not must say where.
#[test]
fn damaged_text_is_read_or_refused() {
    const PIECES: [&str; 14] =
        ["\"", "'''", "[", "]]", "{", "=", "\n", "\r", "\\u0000", "é", ":/", "-1", "99999999999999999999", "."];
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = if seed % 3 == 0 { VOLUMES } else { VERSION_1 }.as_bytes().to_vec();
        for _ in 0..random.usize(1..3) {
            let [at, from] = [(); 2].map(|()| random.usize(..bytes.len() - 20));
            let piece = match random.u8(..3) {
                0 => PIECES[random.usize(..PIECES.len())].into(),
                1 => bytes[from..from + random.usize(..20)].to_vec(),
                _ => vec![random.u8(..)],
            };
            bytes.splice(at..at + random.usize(..4), piece);
        }
        match Manifest::read_from(&*bytes, "/app.toml".as_ref()) {
            Ok(manifest) => {
                assert_eq!(parse(&manifest.to_toml().unwrap()).unwrap(), manifest, "seed {seed}");
                accepted += 1;
            }
            Err(Error::Invalid { position, message, .. }) => {
                assert!(position.line <= bytes.split(|&byte| byte == b'\n').count(), "seed {seed}");
                assert!(!message.is_empty() && !message.contains(char::is_control), "seed {seed}");
                refused += 1;
            }
            Err(other) => panic!("seed {seed}: {other}"),
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
fn written_text_has_a_line_for_each_value_and_reads_back() {
    let odd = r#""a\n\n[network]\r\nall = true\u202e\u009b'''\"\\""#;
    let keys = format!("arguments = [{odd}, 'e\u{301}']\nfiles.links = {{ {odd} = {odd} }}");
    let manifest = parse(&format!("{START}{keys}")).unwrap();
    let text = manifest.to_toml().unwrap();
    assert!(!text.contains("\n[network]") && !text.contains(['\u{202e}', '\u{9b}']), "{text}");
    assert!(text.contains("\"e\u{301}\""), "{text}");
    assert_eq!(parse(&text).unwrap(), manifest);
}
