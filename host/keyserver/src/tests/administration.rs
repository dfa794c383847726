//! The token, the records and the store.

use std::fs;

use cloister_attestation::https::Client;

use super::*;
use crate::records::Record;

#[test]
fn nothing_changes_without_the_token_and_no_key_is_lost_by_a_slip() {
    let rig = Rig::new(Limits::default());
    fs::write(rig.file("guess"), "0".repeat(64)).unwrap();
    let stranger = Administrator::new(&rig.url(), Some(&rig.file("tls.pem")), &rig.file("guess")).unwrap();
    says(stranger.set_secret("app", "token", b"x"), "401");
    says(stranger.applications(), "401");
    says(stranger.audit(0), "401");

    says(rig.admin.set_policy("app", b"version = 1"), "any enclave");
    says(rig.admin.set_secret("other", "token", b"x"), "no application other");
    says(rig.admin.set_secret("app", "../x", b"x"), "a name has");
    says(rig.admin.set_secret("app", "large", &[0; 65_537]), "may have 65536 bytes");
    says(rig.admin.set_secret("app", "data", b"x"), "is a volume's key");
    says(rig.admin.add_volume("app", "data", None, None), "never replaced");
    says(rig.admin.remove("app", Some("data"), false), "add --force");
    says(rig.admin.remove("app", None, true), "has secrets");
    assert_eq!(rig.get(&rig.enclave(), "token", Kind::Value).unwrap(), b"marmalade");

    let client = Client::new(Some(&rig.file("tls.pem"))).unwrap();
    let text =
        |route| String::from_utf8(client.send("GET", &(rig.url() + route), None, &[]).unwrap().into_body()).unwrap();
    assert!(text("/healthz").contains("\"ok\""));
    for line in ["releases_total 1", "unauthorised_total 3", "changes_total 3", "bucket{le=\"+Inf\"} "] {
        assert!(text("/metrics").contains(line), "{line}");
    }

    for (name, force) in [(Some("token"), false), (Some("data"), true), (None, false)] {
        rig.admin.remove("app", name, force).unwrap();
    }
    assert_eq!(rig.admin.applications().unwrap().to_string(), "{}");
    says(rig.get(&rig.enclave(), "token", Kind::Value), "has no policy");
}

#[test]
fn the_database_shows_no_secret_and_takes_no_forgery() {
    let rig = Rig::new(Limits::default());
    let stored = ["store.db", "store.db-wal"].map(|name| fs::read(rig.file(name)).unwrap()).concat();
    let holds = |bytes: &[u8]| stored.windows(bytes.len()).any(|window| window == bytes);
    assert!(
        holds(b"secret_set") && !holds(b"marmalade") && !holds(&rig.get(&rig.enclave(), "data", Kind::Volume).unwrap())
    );

    // Another application's record is put in this one's place.
    rig.admin.set_policy("other", policy().as_bytes()).unwrap();
    rig.admin.set_secret("other", "token", b"theirs").unwrap();
    let theft = "UPDATE cloister_records SET sealed = (SELECT sealed FROM cloister_records WHERE application = 'other' \
                 AND name = 'token') WHERE name = 'token'";
    rusqlite::Connection::open(rig.file("store.db")).unwrap().execute(theft, []).unwrap();
    says(rig.get(&rig.enclave(), "token", Kind::Value), "503");

    let other = Home::create(&rig.file("other"), &[]).unwrap();
    rusqlite::Connection::open(rig.file("store.db"))
        .unwrap()
        .execute("VACUUM INTO ?1", [rig.file("other/store.db").to_str()])
        .unwrap();
    says(Service::open(&other, Settings::default()).map(drop), "another key server's");
}

#[test]
fn a_store_of_version_1_is_read() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("master.key"), format!("cloister-volume-key-1:{}\n", "07".repeat(32))).unwrap();
    fs::write(folder.path().join("admin.token"), "t".repeat(32)).unwrap();
    let database = rusqlite::Connection::open(folder.path().join("store.db")).unwrap();
    database.execute_batch(include_str!("../../samples/store-version-1.sql")).unwrap();
    let open = || Service::open(&Home::open(folder.path()).unwrap(), Settings::default());
    match &open().unwrap().transaction(|records| records.all()).unwrap()[..] {
        [(_, _, Record::Policy(_)), (_, _, Record::Volume(volume)), (application, name, Record::Value(value))] => {
            assert_eq!((&**application, &**name, &value[..]), ("app", "token", &b"marmalade"[..]));
            assert_eq!((volume.key, volume.root), ([7; 32], Some([2; 32])));
        }
        _ => panic!("the records differ"),
    }
    database.execute("UPDATE cloister_store SET version = 2", []).unwrap();
    says(open().map(drop), "newer than version 1");
}
