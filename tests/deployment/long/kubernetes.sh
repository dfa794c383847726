# shellcheck shell=bash
# A real API server takes the objects. It runs on loopback with no node, so no pod starts.

etcd_url=http://127.0.0.1:$(free_port) peer_url=http://127.0.0.1:$(free_port) port=$(free_port)
etcd --data-dir etcd --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" --listen-peer-urls "$peer_url" \
    --initial-advertise-peer-urls "$peer_url" --initial-cluster "default=$peer_url" > etcd.log 2>&1 &
openssl genrsa -out accounts.key 2048 2> /dev/null
echo 'test-token,admin,1,system:masters' > tokens.csv
kube-apiserver --etcd-servers "$etcd_url" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" \
    --endpoint-reconciler-type none --cert-dir certificates --token-auth-file tokens.csv --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-issuer https://test.example --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key > apiserver.log 2>&1 &
kube() {
    kubectl --kubeconfig /dev/null --cache-dir kube-cache --server "https://127.0.0.1:$port" \
        --certificate-authority certificates/apiserver.crt --token test-token "$@"
}
until kube get namespace default > /dev/null 2>&1; do sleep 1; done
kube label namespace default pod-security.kubernetes.io/warn=restricted > /dev/null

mkdir out
sign_shell app 'network.listen = ["0.0.0.0:8000", "[::]:9000"]' 'files.writable = ["out"]' 'attested-tls.names = ["app"]' \
    '[[volume]]' 'file = "vol"' 'folder = "/data"'
sign_shell plain 'network.listen = ["0.0.0.0:8000"]'
cloister pack app.signed -o app --platform sgx --kubernetes > /dev/null 2>&1
cloister pack plain.signed -o plain --platform direct --kubernetes > /dev/null

# The plain pod meets the strictest of Kubernetes's standards. The other mounts the quoting service's socket.
kube apply --validate=strict --warnings-as-errors -f plain/kubernetes.json > /dev/null
fails 0 'restricted volume type' kube apply --validate=strict -f app/kubernetes.json
same "$(kube get deployments,services,persistentvolumeclaims -l app.kubernetes.io/name=app -o name | xargs)" \
    'deployment.apps/app service/app persistentvolumeclaim/app'
same "$(kube get deployment app -o 'jsonpath={..resources.limits}')" '{"sgx.intel.com/enclave":"1","sgx.intel.com/epc":"536870912"}'
sed 's/"replicas"/"replica"/' app/kubernetes.json > wrong.json
fails 1 'unknown field' kube apply --validate=strict -f wrong.json
