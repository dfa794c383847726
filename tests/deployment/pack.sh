# shellcheck shell=bash disable=SC2016 # The application's shell expands them.
# `cloister pack`, read by skopeo and run by runc.

start_key_server
mkdir out
sign_shell app 'name = "My App"' 'network.listen = ["0.0.0.0:8000"]' 'files.writable = ["out:/out"]' 'files.read-only = ["/etc/hosts"]' \
    '[key-server]' "identity = '$(cat identity)'" 'application = "app"' 'variables = { TOKEN = "token" }' \
    '[[volume]]' 'file = "data.vol"' 'folder = "/data"' 'secret = "data"'
cloister attest policy app.signed --allow-model > policy.toml
cloister keyserver policy app policy.toml 2> /dev/null
cloister keyserver volume app data
printf marmalade | cloister keyserver secret app token

pack() { cloister pack app.signed --platform sgx-model --key-server "$CLOISTER_KEY_SERVER" --key-server-ca keys/tls.pem "$@"; }
fails 125 'add --key-server URL' cloister pack app.signed --platform sgx -o image
fails 125 'is not only what `cloister pack` wrote' pack -o keys
fails 125 'Kubernetes takes no name' pack -o image --kubernetes --name 1st
digest=$(pack -o image --kubernetes --repository registry.example/app 2> /dev/null)
same "$(json image/kubernetes.json '[item["kind"] + " " + item["metadata"]["name"] for item in it["items"]]')" \
    "['Deployment my-app', 'Service my-app', 'PersistentVolumeClaim my-app']"
grep -q "registry.example/app@$digest" image/kubernetes.json
if grep -q sgx.intel.com image/kubernetes.json; then false; fi

# Neither the time, the mask nor the name of the signed file gets into the image. An earlier one is replaced.
touch app.signed keys/tls.pem
same "$(umask 077 && pack -o image 2> /dev/null)" "$digest"
[ ! -e image/kubernetes.json ]

# skopeo checks each digest as it copies.
same "$(skopeo inspect --format '{{.Digest}}' oci:image)" "$digest"
skopeo copy --quiet oci:image:latest dir:copy
skopeo inspect --config dir:copy > config.json
same "$(json config.json 'it["config"]["Entrypoint"]')" "['/usr/local/bin/cloister']"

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
