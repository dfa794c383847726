# shellcheck shell=bash disable=SC2016 # They are a message's backquotes.
# `cloister pack`, read by skopeo.

cloister keyserver init keys > identity 2> /dev/null
mkdir out
sign_shell app 'name = "My App"' 'network.listen = ["5000", "0.0.0.0:8000"]' 'files.writable = ["out:/out"]' 'files.read-only = ["/etc/hosts"]' \
    '[key-server]' "identity = '$(cat identity)'" 'application = "app"' 'variables = { TOKEN = "token" }' \
    '[[volume]]' 'file = "data.vol"' 'folder = "/data"' 'secret = "data"'

pack() { cloister pack app.signed --platform "${platform:-sgx-model}" --key-server https://127.0.0.1:8443 --key-server-ca keys/tls.pem "$@"; }
fails 125 'add --key-server URL' cloister pack app.signed --platform sgx -o image
fails 125 'is not only what `cloister pack` wrote' pack -o keys
fails 125 'Kubernetes takes no name' pack -o image --kubernetes --name 1st
digest=$(pack -o image --kubernetes --repository registry.example/app 2> /dev/null)
same "$(json image/kubernetes.json '[item["kind"] + " " + item["metadata"]["name"] for item in it["items"]]')" \
    "['Deployment my-app', 'Service my-app', 'PersistentVolumeClaim my-app']"
grep -q "registry.example/app@$digest" image/kubernetes.json
if grep -q sgx.intel.com image/kubernetes.json; then false; fi

# Neither the Service nor the probe reaches loopback.
container='it["items"][0]["spec"]["template"]["spec"]["containers"][0]'
same "$(json image/kubernetes.json '[port["port"] for port in it["items"][1]["spec"]["ports"]]')" '[8000]'
same "$(json image/kubernetes.json "${container}['readinessProbe']")" "{'tcpSocket': {'port': 8000}}"

platform=sgx pack -o for-sgx --kubernetes > /dev/null 2>&1
same "$(json for-sgx/kubernetes.json "${container}['resources']['limits']")" "{'sgx.intel.com/enclave': '1', 'sgx.intel.com/epc': '536870912'}"
grep -q /var/run/aesmd for-sgx/kubernetes.json

# Neither the time, the mask nor the name of the signed file gets into the image. An earlier one is replaced.
touch app.signed keys/tls.pem
same "$(umask 077 && pack -o image 2> /dev/null)" "$digest"
[ ! -e image/kubernetes.json ]

# skopeo checks each digest as it copies.
same "$(skopeo inspect --format '{{.Digest}}' oci:image)" "$digest"
skopeo copy --quiet oci:image:latest dir:copy
skopeo inspect --config dir:copy > config.json
same "$(json config.json 'it["config"]["Entrypoint"]')" "['/usr/local/bin/cloister']"
