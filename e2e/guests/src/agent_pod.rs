//! Turns the pod template of the agents' DaemonSet into shell scripts. A guest has no kubelet, so these
//! scripts mount the volumes and start the agent.

use anyhow::{Context, Result, bail};
use sbd_e2e::product::NAMESPACE;
use serde_json::Value;

/// The address at which a guest reaches the API server. It is that of the `kubernetes` Service.
pub const API_ADDRESS: &str = "10.96.0.1";
/// The address of each guest. Every guest has a network of its own.
pub const GUEST_ADDRESS: &str = "10.96.0.15";
const SECRETS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The pod spec from the DaemonSet's template.
pub struct AgentPod(pub Value);

impl AgentPod {
    /// Returns a script that mounts the pod's volumes. `attach` returns the script that puts the shared
    /// claim at a path.
    pub fn mount_script(&self, attach: impl Fn(&str) -> String) -> Result<String> {
        let container = &self.0["containers"][0];
        let mut script = Vec::new();
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&self.0["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let volume = volume.context("a mount has no volume")?;
            let (host, target) = (&volume["hostPath"], text(&mount["mountPath"])?);
            // A guest gets no key for peers, like a pod whose optional Secret does not exist.
            if volume["secret"].is_object() {
                continue;
            }
            // The only other mounted volume that is not a hostPath is the shared claim.
            let Some(source) = host["path"].as_str() else {
                script.push(attach(target));
                continue;
            };
            if host["type"] == "DirectoryOrCreate" {
                script.push(format!("mkdir -p {source}"));
            }
            script.push(format!(
                "if [ -d {source} ]; then mkdir -p {target}; else mkdir -p $(dirname {target}); touch {target}; fi
                 mount --bind {source} {target}"
            ));
        }
        for device in items(&container["volumeDevices"]) {
            script.push(attach(text(&device["devicePath"])?));
        }
        Ok(script.join("\n"))
    }

    /// Returns a script that starts the agent, and writes its process id to `/run/agent.pid`.
    pub fn start_script(&self, node: &str, uid: &str) -> Result<String> {
        let container = &self.0["containers"][0];
        let mut words = vec![format!("KUBERNETES_SERVICE_HOST={API_ADDRESS} KUBERNETES_SERVICE_PORT=443")];
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                None => text(&variable["value"])?,
                Some("spec.nodeName") => node,
                Some("metadata.namespace") => NAMESPACE,
                Some("metadata.uid") => uid,
                Some("status.podIP" | "status.hostIP") => GUEST_ADDRESS,
                Some(field) => bail!("a guest has no value for {field}"),
            };
            words.push(format!("{}='{value}'", text(&variable["name"])?));
        }
        for word in items(&container["command"]).chain(items(&container["args"])) {
            words.push(format!("'{}'", text(word)?));
        }
        Ok(format!("{} >/dev/console 2>&1 &\necho $! >/run/agent.pid", words.join(" ")))
    }
}

/// Returns a script that writes a ServiceAccount's token, namespace and CA where a pod expects them.
pub fn service_account_script(token: &str, ca_certificate: &str) -> String {
    format!(
        "mkdir -p {SECRETS}; cd {SECRETS}
         printf %s '{token}' >token; printf %s {NAMESPACE} >namespace; printf %s '{ca_certificate}' >ca.crt"
    )
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("the DaemonSet has {value} in place of a string"))
}
