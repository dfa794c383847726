//! The objects that run a packed image in a cluster.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde_json::{Value, json};

use super::contents::Contents;
use super::{Cluster, KEY, Order, STATE, USER};
use crate::fault;

/// How many seconds the program has to stop. Kubernetes waits five more, in which Cloister closes the volumes.
const STOP_TIMEOUT: u32 = 25;
/// What is asked for where the manifest does not say.
const USUAL_ENCLAVE_MEMORY: u64 = 512 << 20;
const USUAL_STORAGE: &str = "10Gi";
const AESM: &str = "/var/run/aesmd";

impl Cluster<'_> {
    pub(super) fn check(&self) -> io::Result<()> {
        let Self { name, repository } = self;
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !is_plain || name.len() > 63 || !name.starts_with(char::is_alphabetic) || name.ends_with('-') {
            return fault(format!(
                "Kubernetes takes no name like {name:?}; give --name one of small letters, digits and dashes"
            ));
        }
        if repository.is_empty()
            || !repository.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte))
        {
            return fault(format!(
                "{repository:?} is not an image's name; give --repository one such as registry.example/team/app"
            ));
        }
        Ok(())
    }

    /// A Deployment, a Service if the application listens, and a claim if it keeps anything.
    pub(super) fn objects(&self, order: &Order<'_>, contents: &mut Contents, digest: &str) -> Value {
        let (labels, listen) = (json!({ "app.kubernetes.io/name": self.name }), &order.manifest().network.listen);
        let object = |version, kind, spec| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": self.name, "labels": labels }, "spec": spec });
        let mut ports = BTreeSet::new();
        for (address, port) in listen.iter().map(|it| (it.address, it.port)) {
            if address.is_some_and(|address| !address.is_loopback()) {
                ports.insert(port);
                continue;
            }
            contents.notes.push(format!("the Service cannot reach port {port}, which is on loopback; sign \"0.0.0.0:{port}\" in `network.listen`"));
        }
        let has_state = !contents.changing.is_empty();
        let deployment = json!({
            "replicas": 1,
            // A volume has one writer.
            "strategy": { "type": if has_state { "Recreate" } else { "RollingUpdate" } },
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": self.pod(order, contents, &ports, digest) },
        });
        let mut items = vec![object("apps/v1", "Deployment", deployment)];
        if !ports.is_empty() {
            let ports: Vec<_> =
                ports.iter().map(|port| json!({ "name": format!("tcp-{port}"), "port": port })).collect();
            items.push(object("v1", "Service", json!({ "selector": labels, "ports": ports })));
        }
        if has_state {
            let claim =
                json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": USUAL_STORAGE } } });
            items.push(object("v1", "PersistentVolumeClaim", claim));
        }
        json!({ "apiVersion": "v1", "kind": "List", "items": items })
    }

    fn pod(&self, order: &Order<'_>, contents: &Contents, ports: &BTreeSet<u16>, digest: &str) -> Value {
        let (manifest, mut volumes, mut mounts) = (order.manifest(), Vec::new(), Vec::new());
        for folder in &contents.changing {
            let part =
                if folder == Path::new(STATE) { "volumes".into() } else { format!("folders{}", folder.display()) };
            mounts.push(json!({ "name": "state", "mountPath": folder.display().to_string(), "subPath": part }));
        }
        if !mounts.is_empty() {
            volumes.push(json!({ "name": "state", "persistentVolumeClaim": { "claimName": self.name } }));
        }
        if order.needs_key() {
            volumes.push(json!({ "name": "key", "secret": { "secretName": self.name } }));
            mounts.push(json!({ "name": "key", "mountPath": Path::new(KEY).parent(), "readOnly": true }));
        }
        if order.platform == "sgx" && (manifest.key_server.is_some() || !manifest.attested_tls.names.is_empty()) {
            volumes.push(json!({ "name": "aesmd-socket", "hostPath": { "path": AESM, "type": "Directory" } }));
            mounts.push(json!({ "name": "aesmd-socket", "mountPath": AESM }));
        }
        let operation = ["--log-format".into(), "json".into(), "--stop-timeout".into(), STOP_TIMEOUT.to_string()];
        // Kubernetes expands $(NAME).
        let arguments: Vec<_> =
            order.arguments().iter().chain(&operation).map(|text| text.replace('$', "$$")).collect();
        let mut container = json!({
            "name": self.name,
            "image": format!("{}@{digest}", self.repository),
            "args": arguments,
            "ports": ports.iter().map(|port| json!({ "containerPort": port })).collect::<Vec<_>>(),
            "volumeMounts": mounts,
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        });
        if let Some(port) = ports.first() {
            container["readinessProbe"] = json!({ "tcpSocket": { "port": port } });
        }
        if order.platform == "sgx" {
            let memory = manifest.limits.memory.unwrap_or(USUAL_ENCLAVE_MEMORY).to_string();
            container["resources"] = json!({ "limits": { "sgx.intel.com/enclave": "1", "sgx.intel.com/epc": memory } });
        }
        json!({
            "containers": [container],
            "volumes": volumes,
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": STOP_TIMEOUT + 5,
            "nodeSelector": { "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux" },
            "securityContext": { "runAsNonRoot": true, "fsGroup": USER, "seccompProfile": { "type": "RuntimeDefault" } },
        })
    }
}
