use std::fs;

use super::*;

/// Converts `text`, beside a few files. Returns the manifest without its comments, and the notes.
fn converted(name: &str, text: &str) -> Result<(String, String), String> {
    let folder = tempfile::tempdir().unwrap();
    for file in ["server", "www/a", "www/b", "www/deep/c", "conf/a", "conf/b", "conf/secret", "logs/old"] {
        let file = folder.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    fs::write(folder.path().join("args"), "server\0-p\0two words\0").unwrap();
    let (source, output) = (folder.path().join(name), folder.path().join("app.toml"));
    fs::write(&source, text).unwrap();
    let report = convert(&source, &Target::open(&output).unwrap()).map_err(|error| {
        assert!(!output.exists());
        error.to_string()
    })?;
    assert!(convert(&source, &Target::open(&output).unwrap()).is_err());
    Manifest::read(&output).unwrap();
    let text = fs::read_to_string(output).unwrap();
    assert!(report.notes.iter().all(|note| text.contains(note)));
    let words = text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    Ok((words.collect::<Vec<_>>().join(" "), report.notes.join("\n")))
}

fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in {text}"));
}

#[test]
fn what_has_a_counterpart_is_carried_over_and_the_rest_is_listed() {
    let text = r#"
        libos.entrypoint = "bin/server"
        loader.argv_src_file = "file:args"
        loader.uid = 1000
        loader.log_level = "error"
        loader.env = { A = "1", B = { value = "{{2}}" }, C = { passthrough = true } }
        fs.start_dir = "/app"
        fs.insecure__keys.default = "ffeeddccbbaa"
        fs.mounts = [
            { path = "/app/bin/server", uri = "file:server" },
            { path = "/srv//www", uri = "file:./www/" },
            { path = "/conf", type = "tmpfs" },
            { path = "/tmp", type = "tmpfs" },
            { path = "/vault", uri = "file:logs", type = "encrypted" },
            { path = "/password", uri = "file:conf/secret", type = "encrypted" },
        ]
        sys.enable_extra_runtime_domain_names_conf = true
        sys.novel = 1
        sgx.isvsvn = 7
        sgx.enclave_size = "1G"
        sgx.trusted_files = ["file:server", "file:www/", "file:conf/a"]
        sgx.allowed_files = ["file:logs", "file:absent", "dev:/dev/fuse"]
    "#;
    let (manifest, notes) = converted("a.manifest", &format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let expected = [
        r#"program = "/app/bin/server" arguments = ["-p", "two words"] workdir = "/app" user = "1000:0""#,
        r#"security-version = 7 [environment] pass = ["C"] [environment.set] A = "1" B = "{{2}}""#,
        r#"trusted = ["server:/app/bin/server", "server:/server", "www:/srv/www", "www:/www"]"#,
        r#"read-only = ["/etc/resolv.conf"] writable = ["absent:/absent", "logs:/logs"] memory = ["/conf"]"#,
        r#"[[volume]] file = "logs.vol" folder = "/vault""#,
    ];
    assert_holds(&manifest.replace("[ ", "[").replace(", ]", "]"), &expected);
    assert_holds(
        &notes,
        &[
            "volume put",
            "/password",
            "/dev/fuse",
            "absent",
            "sgx.enclave_size",
            "sys.novel",
            "fs.insecure__keys.default",
        ],
    );
    assert!(!notes.contains("ffee") && !notes.contains("isvsvn"), "{notes}");
}

#[test]
fn a_folder_stands_for_its_files_only_if_all_of_them_are_listed() {
    let entry = |file| format!("[[sgx.trusted_files]]\nuri = 'file:{file}'\nsha256 = '00'\n");
    let entries = ["www/a", "www/b", "www/deep/c", "conf/a", "conf/b"].map(entry).concat();
    let (manifest, notes) = converted("a.manifest.sgx", &format!("libos.entrypoint = '/server'\n{entries}")).unwrap();
    assert_holds(&manifest, &[r#"trusted = ["conf/a:/conf/a", "conf/b:/conf/b", "www:/www"]"#]);
    assert_holds(&notes, &["hashes"]);
}

#[test]
fn named_entries_and_a_manifest_without_sgx_are_read() {
    let start = "libos.entrypoint = 'file:server'\nfs.mount.one = { type = 'chroot', path = '/w', uri = 'file:www' }\n";
    let (manifest, _) = converted("a.manifest", &format!("{start}sgx.trusted_files.one = 'file:www/a'")).unwrap();
    assert_holds(&manifest, &[r#"program = "/server""#, r#"trusted = ["www/a:/w/a", "www/a:/www/a"]"#]);
    assert_holds(&converted("a.manifest", start).unwrap().0, &[r#"read-only = [".:/", "www:/w"]"#]);
}

#[test]
fn an_encrypted_root_becomes_the_layer() {
    let text = "libos.entrypoint = 'server'\nfs.root = { type = 'encrypted', uri = 'file:logs' }";
    assert_holds(&converted("a.manifest", text).unwrap().0, &[r#"[layer] file = "logs.vol""#]);
}

#[test]
fn a_sealed_mount_stays_sealed_within_its_product() {
    let text = "libos.entrypoint = 'server'\nsgx.isvprodid = 9
                fs.mounts = [{ type = 'encrypted', uri = 'file:logs', path = '/v', key_name = '_sgx_mrsigner' }]";
    assert_holds(&converted("a.manifest", text).unwrap().0, &[r#"seal = "signer""#, "[enclave] product-id = 9"]);
}

#[test]
fn a_template_and_a_faulty_file_are_refused_with_the_next_step() {
    for (name, text, words) in [
        ("a.manifest.template", "# {{ c }}\nlibos.entrypoint = '{{ entrypoint }}'", "template (see line 2)"),
        ("a.manifest", "{% if x %}\n{% endif %}", "gramine-manifest"),
        ("a.manifest", "a = 1\nb = ", "at 2:5 it is not TOML"),
        ("a.manifest", "version = 1", "no libos.entrypoint"),
        ("a.manifest", "libos.entrypoint = 5", "libos.entrypoint must be a string"),
        ("a.manifest", "libos.entrypoint = 'a'\nloader.uid = -1", "loader.uid must be"),
        ("a.manifest", "libos.entrypoint = 'a'\nloader.env.A.passthrough = false", "loader.env.A must be"),
        ("a.manifest", "libos.entrypoint = 'a'\nfs.mounts = [1]", "must have a path"),
    ] {
        assert_holds(&converted(name, text).unwrap_err(), &[words]);
    }
}
