# shellcheck shell=bash
# A packed image, run by runc.

start_key_server
mkdir out
sign_shell app 'files.writable = ["out:/out"]' 'files.read-only = ["/etc/hosts"]' \
    '[key-server]' "identity = '$(cat identity)'" 'application = "app"' 'variables = { TOKEN = "token" }' \
    '[[volume]]' 'file = "data.vol"' 'folder = "/data"' 'secret = "data"'
cloister attest policy app.signed --allow-model > policy.toml
cloister keyserver policy app policy.toml 2> /dev/null
cloister keyserver volume app data
printf marmalade | cloister keyserver secret app token

cloister pack app.signed --platform sgx-model --key-server "$CLOISTER_KEY_SERVER" --key-server-ca keys/tls.pem -o image > /dev/null 2>&1
skopeo copy --quiet oci:image:latest dir:copy
skopeo inspect --config dir:copy > config.json

# The container has an ordinary user, no capabilities and nothing of the host's but its network.
mkdir -p bundle/rootfs
for layer in $(json copy/manifest.json '" ".join(layer["digest"][7:] for layer in it["layers"])'); do tar -C bundle/rootfs -xf "copy/$layer"; done
/usr/bin/python3 - << 'END' > bundle/config.json
import json
config = json.load(open("config.json"))["config"]
user, group = map(int, config["User"].split(":"))
script = "echo $TOKEN >> /data/file; /usr/bin/cat /data/file > /out/copy; /usr/bin/cat /out/copy"
print(json.dumps({
    "ociVersion": "1.0.2",
    "root": {"path": "rootfs"},
    "process": {"args": config["Entrypoint"] + config["Cmd"] + ["--", script], "env": config["Env"], "cwd": config["WorkingDir"],
                "user": {"uid": user, "gid": group}, "noNewPrivileges": True, "capabilities": {}},
    "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}, {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}],
    "linux": {"namespaces": [{"type": kind} for kind in ("mount", "pid", "ipc", "uts")]},
}))
END
contain() { runc --root "$PWD/state" run --bundle bundle "cloister-test-$$" < /dev/null; }
same "$(contain)" marmalade
same "$(contain)" $'marmalade\nmarmalade'
[ -s bundle/rootfs/var/lib/cloister/data.vol ]
