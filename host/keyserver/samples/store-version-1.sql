-- A store of version 1, whose master key is 32 bytes of 7. Each later Cloister must read it as it is.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE cloister_store (version BIGINT PRIMARY KEY, identity TEXT NOT NULL);
INSERT INTO cloister_store VALUES(1,'x25519:f64fecb4284646c50cfcdf087c6f1bf70b8922d98fa0de7daafb963b8e3d0746');
CREATE TABLE cloister_records (
        application TEXT NOT NULL, name TEXT NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (application, name));
INSERT INTO cloister_records VALUES('app','',X'9589c9db6a49c56109ee8d573154409ba9f46ba04342dd8346863a1894b8eebd3b32dcd0c3a966419483b949865bf8d665af41d2aacd23ff14aaa87a58da65b28d687e87c914c3a735461a27b4534a3207ffc1913d67e927466d99df8e0ec87e931b0b4898fccf48a88f2c6acc380529edd28b18d7dbd3f06a82b46f4c6a7ff74d397883f53bf2e6cbc0d78f');
INSERT INTO cloister_records VALUES('app','token',X'ed66069e7ee82dfcc04dd380891702c5c26631c9901a103986bdb8f7fb39e73c3a13fb4ffa5c63fbbf3d4910acb617533c60a4a96a499575ffb935');
INSERT INTO cloister_records VALUES('app','data',X'e11b3f5687f8498e339ec4746301b008456bb4da099555da8c62d0dce1442a00402bf9fd186f1f5fc058defe1a318fd8b94e8943d95a48f2e2223ff7f35676c47ff67c8f3658cb065502b255a05a8a529cf73d1482f8a754fbc8a883b5b8f37b49e58e594af1540e4a57f5028adb6c8fae48b3');
CREATE TABLE cloister_challenges (challenge BLOB PRIMARY KEY, spent BIGINT NOT NULL);
CREATE TABLE cloister_audit (id INTEGER PRIMARY KEY, entry TEXT NOT NULL);
INSERT INTO cloister_audit VALUES(1,'{"application":"app","event":"policy_set","peer":"127.0.0.1:60006","policy":"version = 1\nmrsigner = ''bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb''\n","time":"2026-12-31T09:52:11.981568333Z"}');
INSERT INTO cloister_audit VALUES(2,'{"application":"app","event":"secret_set","peer":"127.0.0.1:60014","secret":"token","time":"2026-12-31T09:52:12.013603136Z"}');
INSERT INTO cloister_audit VALUES(3,'{"application":"app","event":"volume_added","peer":"127.0.0.1:60024","root":"0202020202020202020202020202020202020202020202020202020202020202","time":"2026-12-31T09:52:12.059850801Z","volume":"data"}');
COMMIT;
