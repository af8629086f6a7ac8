//! Compares preflight's warnings about admission webhooks with what a real API server refuses. Each webhook
//! names a Service that does not exist, so every call to it fails at once.

use crate::test_cluster::{TIMEOUT, TestCluster};
use anyhow::Result;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use serde_json::{Value, json};

const OPERATOR: &str = "system:serviceaccount:sbd-system:sbd-operator";

/// Each write that a failover needs: a short name, the words of the warning, and a kubectl command that makes it.
const WRITES: [(&str, &str, &str); 7] = [
    ("node", "updates of Nodes", "annotate node a x=y --as=OPERATOR"),
    ("status", "updates of a Node's status", "patch node a --subresource=status -p {} --as=OPERATOR"),
    ("lease", "Leases in sbd-system", "annotate lease a -n sbd-system x=y"),
    ("kubelet", "Leases in kube-node-lease", "annotate lease a -n kube-node-lease x=y"),
    ("request", "new remediations", "create -f REQUEST"),
    (
        "progress",
        "a remediation's status",
        "patch sbr a -n sbd-system --subresource=status --type=merge -p {}",
    ),
    ("pod", "the deletion of pods", "delete pod db -n default --as=OPERATOR"),
];

pub fn rule(group: &str, resource: &str, operation: &str) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": [operation]})
}

/// Installs the webhook, and waits until the API server calls a second one in the same configuration.
pub fn install(cluster: &TestCluster, kind: &str, number: usize, webhook: Value) -> Result<()> {
    let complete = |name: String, mut webhook: Value| {
        webhook["name"] = name.into();
        (webhook["admissionReviewVersions"], webhook["sideEffects"]) = (json!(["v1"]), "None".into());
        if webhook["clientConfig"].is_null() {
            webhook["clientConfig"] = json!({"service": {"name": "absent", "namespace": "default"}});
        }
        webhook
    };
    let canary = format!("canary-{number}.lab.invalid");
    let webhooks = [
        complete(canary.clone(), json!({"rules": [rule("", "configmaps", "CREATE")]})),
        complete("guard.lab.invalid".into(), webhook),
    ];
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}, "webhooks": webhooks,
    });
    cluster.admin().apply(&configuration.to_string())?;
    wait_for("the webhook to be called", TIMEOUT, || {
        let output = cluster.admin().output(&["create", "configmap", "x", "--dry-run=server"], None)?;
        Ok(output.stderr.contains(&canary).then_some(()))
    })
}

#[test]
fn preflight_warns_of_exactly_the_writes_that_a_dead_webhook_blocks() -> Result<()> {
    let mut cluster = TestCluster::start(&["a"])?;
    cluster.kill_operator();
    // kubectl reads an object before it writes it, which the operator does not need to.
    cluster.admin().run(&[
        "create",
        "clusterrole",
        "reader",
        "--verb=get",
        "--resource=nodes/status,pods",
    ])?;
    cluster.admin().run(&[
        "create",
        "clusterrolebinding",
        "reader",
        "--clusterrole=reader",
        "--user",
        OPERATOR,
    ])?;
    cluster.renew_kubelet("a", 0)?;
    cluster.admin().request_remediation("a", json!({}))?;
    let request = cluster.plane.dir().join("request.json");
    let manifest = json!({
        "apiVersion": sbd_e2e::product::API_VERSION, "kind": "StorageBasedRemediation", "metadata": {"name": "b", "namespace": NAMESPACE},
    });
    std::fs::write(&request, manifest.to_string())?;
    wait_for("a pod", TIMEOUT, || {
        cluster.admin().run(&["run", "db", "--image=none", "-n", "default", "-l", "app=db"]).map(Some)
    })?;

    let not_in = |names: &[&str]| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": names}]});
    let everything = json!([rule("*", "*/*", "*")]);
    let scoped = |scope| json!([{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"], "scope": scope}]);
    let exemption =
        json!([{"name": "not-ours", "expression": format!("request.userInfo.username != '{OPERATOR}'")}]);
    let cases = [
        (json!({"rules": [rule("", "pods", "DELETE"), rule("", "nodes", "UPDATE")]}), "node pod"),
        (json!({"rules": everything, "failurePolicy": "Ignore"}), ""),
        (json!({"rules": [rule("*", "*", "UPDATE")]}), "node lease kubelet"),
        (json!({"rules": [rule("*", "*/status", "*")]}), "status progress"),
        (json!({"rules": [rule("", "nodes/*", "*")]}), "node status"),
        (
            json!({"rules": [rule("", "pods/eviction", "*"), rule("", "pods", "CREATE"), rule("apps", "*", "*")]}),
            "",
        ),
        (json!({"rules": scoped("Cluster")}), "node"),
        (json!({"rules": scoped("Namespaced")}), "lease kubelet request pod"),
        (
            json!({"rules": everything, "namespaceSelector": not_in(&[NAMESPACE, "kube-node-lease"])}),
            "node status pod",
        ),
        (
            json!({"rules": everything, "namespaceSelector": {"matchLabels": {"absent": "true"}}}),
            "node status",
        ),
        (json!({"rules": everything, "objectSelector": {"matchLabels": {"app": "db"}}}), "pod"),
        (json!({"rules": everything, "objectSelector": {"matchLabels": {"app": "absent"}}}), ""),
        (json!({"rules": everything, "matchConditions": exemption}), "lease kubelet request progress"),
    ];
    for (number, (webhook, expected)) in cases.into_iter().enumerate() {
        install(&cluster, "MutatingWebhookConfiguration", number, webhook.clone())?;
        let warnings = cluster.sbdctl(&["preflight"]).stderr;
        let (mut refused, mut warned) = (Vec::new(), Vec::new());
        for (name, words, command) in WRITES {
            let command =
                command.replace("OPERATOR", OPERATOR).replace("REQUEST", &request.to_string_lossy());
            let arguments: Vec<_> = command.split(' ').chain(["--dry-run=server"]).collect();
            let output = cluster.admin().output(&arguments, None)?;
            assert!(
                output.status.success() || output.stderr.contains("guard.lab.invalid"),
                "{}",
                output.stderr
            );
            refused.extend((!output.status.success()).then_some(name));
            warned.extend(warnings.contains(words).then_some(name));
        }
        assert_eq!([refused.join(" "), warned.join(" ")], [expected; 2], "{webhook}\n{warnings}");
    }

    cluster.admin().run(&["delete", "mutatingwebhookconfiguration/guard"])?;
    let unknown = json!([{"name": "other", "expression": "request.name != 'x'"}]);
    let webhook = json!({"rules": [rule("", "nodes", "UPDATE")], "matchConditions": unknown});
    install(&cluster, "ValidatingWebhookConfiguration", 99, webhook)?;
    (cluster.sbdctl(&["preflight"]))
        .says(
            "guard.lab.invalid of the ValidatingWebhookConfiguration guard fails closed on updates of Nodes",
        )
        .says("were not evaluated");

    let operator = cluster.plane.service_account_kubeconfig(NAMESPACE, "sbd-operator")?;
    crate::support::sbdctl(&["preflight", "--kubeconfig", &operator.to_string_lossy()], "")
        .says("could not check the admission webhooks");
    Ok(())
}
