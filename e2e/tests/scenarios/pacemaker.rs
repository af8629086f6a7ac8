//! Checks `fence_sbd_k8s` under a real `pacemaker-fenced`. That runs in a pod, with the RBAC and the
//! SBDConfig from `config/samples`.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{Lab, Node, Output, bmc, paths, unix_time, wait_for};
use serde_json::{Value, json};

use crate::support::*;

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Runs a script in the Pacemaker pod.
fn shell(lab: &Lab, script: &str) -> Result<Output> {
    lab.kubectl().output(&["exec", "-n", NAMESPACE, "pacemaker", "--", "sh", "-ec", script], None)
}

fn copy_into_pod(lab: &Lab, file: &Path, path: &str) -> Result<()> {
    let script = format!("busybox cat >{path}; busybox chmod +x {path}");
    let mut exec = lab.kubectl().command()?;
    ensure!(
        exec.args(["exec", "-i", "-n", NAMESPACE, "pacemaker", "--", "sh", "-ec", &script])
            .stdin(File::open(file)?)
            .status()?
            .success()
    );
    Ok(())
}

fn apply_sample(lab: &Lab, name: &str) -> Result<()> {
    lab.kubectl()
        .run(&["apply", "-f", &paths::repository().join("config/samples").join(name).to_string_lossy()])
        .map(drop)
}

fn start_pacemaker(lab: &Lab, host: Node) -> Result<()> {
    apply_sample(lab, "pacemaker-rbac.yaml")?;
    let script = "echo root:x:0:0::/:/bin/sh >/etc/passwd; echo hacluster:x:189:189::/:/bin/sh >>/etc/passwd
        echo haclient:x:189: >/etc/group; busybox mkdir -p /var/run/pacemaker /var/lib/pacemaker/cores
        exec /usr/lib/pacemaker/pacemaker-fenced --stand-alone -V";
    let container = json!({"name": "fenced", "image": lab.import_peer_image("pacemaker")?, "command": ["sh", "-ec", script]});
    let spec =
        json!({"nodeName": host.name(), "serviceAccountName": "sbd-pacemaker", "containers": [container]});
    let metadata = json!({"name": "pacemaker", "namespace": NAMESPACE});
    lab.kubectl()
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string())?;
    wait_for("pacemaker-fenced", WAIT_LIMIT, || {
        shell(lab, "stonith_admin --list-registered")?.success().map(Some)
    })?;
    copy_into_pod(lab, &paths::shipped_binary("fence_sbd_k8s"), "/usr/sbin/fence_sbd_k8s")
}

/// Returns the device options for reaching the API server, with the names that `fence_nnf` uses.
fn api_options() -> String {
    format!(
        "-o kubernetes-service-host={} -o service-token-file={TOKEN}/token -o service-cert-file={TOKEN}/ca.crt",
        bmc::ADDRESS
    )
}

/// Asks Pacemaker to fence `node` through a device with these options. Returns whether Pacemaker considers
/// the node fenced.
fn fences(lab: &Lab, node: Node, options: &str) -> Result<bool> {
    shell(
        lab,
        &format!(
            "stonith_admin --register k8s --agent fence_sbd_k8s {} {options}; stonith_admin --query k8s",
            api_options()
        ),
    )?
    .success()?;
    let is_fenced = shell(lab, &format!("stonith_admin --reboot {node} --timeout 60"))?.status.success();
    shell(lab, "stonith_admin --deregister k8s")?.success().map(|_| is_fenced)
}

/// Creates the node's `NnfNode` and `Storage` resources, one for each of NNF's designs. Their API version
/// differs from the one that `fence_nnf` knew.
fn create_resources(lab: &Lab, node: Node) -> Result<()> {
    let kubectl = lab.kubectl();
    let kinds = [
        ("nnf.cray.hpe.com", "NnfNode", node.name(), "nnf-nlc"),
        ("dataworkflowservices.github.io", "Storage", "default", node.name()),
    ];
    kubectl.run(&["create", "namespace", node.name()])?;
    for (group, kind, namespace, name) in kinds {
        let plural = format!("{}s", kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1alpha9", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        let metadata = json!({"name": format!("{plural}.{group}")});
        kubectl.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}).to_string())?;
        let object = json!({"apiVersion": format!("{group}/v1alpha9"), "kind": kind, "metadata": {"name": name, "namespace": namespace}});
        wait_for(kind, WAIT_LIMIT, || kubectl.apply(&object.to_string()).map(Some))?;
    }
    Ok(())
}

#[test]
fn it_fences_one_node_and_degrades_another() -> Result<()> {
    let lab = Lab::start()?;
    let (kubectl, host, victim) = (lab.kubectl(), node_of(&leader(&lab)?)?, node_without_leader(&lab)?);
    let degraded =
        Node::ALL.into_iter().find(|node| ![host, victim].contains(node)).context("no third node")?;
    apply_sample(&lab, "sbdconfig-nnf.yaml")?;
    create_resources(&lab, degraded)?;
    start_pacemaker(&lab, host)?;
    copy_into_pod(
        &lab,
        &paths::peer_tool("fence-agents/usr/share/cluster/relaxng/metadata.rng")?,
        "/metadata.rng",
    )?;
    shell(&lab, "echo action=metadata | fence_sbd_k8s | xmllint --noout --relaxng /metadata.rng -")?
        .success()?;
    shell(
        &lab,
        "stonith_admin --metadata --agent fence_sbd_k8s; stonith_admin --validate --agent fence_sbd_k8s",
    )?
    .success()?;
    ensure!(
        !shell(&lab, "stonith_admin --validate --agent fence_sbd_k8s -o remediation=maybe")?.status.success()
    );
    let status = || {
        Ok::<_, anyhow::Error>(
            shell(
                &lab,
                &format!("fence_sbd_k8s -o status -n {victim} {}", api_options().replace("-o ", "--")),
            )?
            .status
            .code(),
        )
    };

    ensure!(!fences(&lab, degraded, "-o remediation=report")?);
    kubectl.wait_for_reason(degraded, "Reported")?;
    ensure!(kubectl.object(&format!("node/{degraded}"))?["spec"]["unschedulable"].is_null());
    ensure!(!fences(&lab, degraded, "-o remediation=degrade")?);
    ensure!(fences(&lab, degraded, "-o remediation=degrade -o assume_fenced=true")?);
    ensure!(kubectl.remediations()?.len() == 2, "a repeated action was not taken for the same one");
    ensure!(kubectl.get(&["nnfnode", "nnf-nlc", "-n", degraded.name()])?["status"]["fenced"] == true);
    ensure!(kubectl.get(&["storage", degraded.name()])?["spec"]["state"] == "Disabled");
    ensure!(metrics(&lab, &leader(&lab)?)?.contains(r#"sbd_remediations_total{outcome="reported"} 1"#));

    let exclude = |value: Value| {
        kubectl.merge(
            &format!("node/{victim}"),
            json!({"metadata": {"labels": {sbd_api::names::EXCLUDE: value}}}),
        )
    };
    exclude("true".into())?;
    ensure!(
        !fences(&lab, victim, "-o power_timeout=2")? && kubectl.remediation(victim).is_err(),
        "a held request was left behind"
    );
    exclude(Value::Null)?;
    let db = workload_on(&lab, victim)?;
    ensure!(status()? == Some(0));
    let asked = unix_time();
    ensure!(fences(&lab, victim, "")?);
    println!("Pacemaker had its answer after {:.1} s", unix_time() - asked);
    ensure!(lab.resets()?.len() == 1 && status()? == Some(2));
    ensure!(fences(&lab, victim, "")? && kubectl.remediations()?.len() == 3);
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    ensure!(!fences(&lab, victim, "-o max_proof_age=1")?, "an old proof was taken");
    ensure!(
        !fences(&lab, victim, &format!("-o nnf-node-name={degraded} -o pcmk_host_check=none"))?,
        "another node was taken"
    );

    let is_cordoned = || {
        Ok::<_, anyhow::Error>(kubectl.object(&format!("node/{degraded}"))?["spec"]["unschedulable"] == true)
    };
    ensure!(is_cordoned()? && sbdctl(kubectl, "status")?.stdout.contains("degraded, until"));
    ensure!(sbdctl(kubectl, &format!("clear {degraded}"))?.status.success() && !is_cordoned()?);
    lab.finish(&[victim])
}
