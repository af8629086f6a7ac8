//! The agent's parameters, and its description of itself for Pacemaker.

pub struct Parameter {
    pub name: &'static str,
    pub short: Option<char>,
    pub kind: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

const fn text(name: &'static str, help: &'static str) -> Parameter {
    Parameter { name, short: None, kind: "string", default: None, help }
}

pub const PARAMETERS: [Parameter; 14] = [
    Parameter { short: Some('o'), default: Some("reboot"), ..text("action", "Fencing action") },
    Parameter { short: Some('n'), ..text("plug", "The name of the target's Node") },
    Parameter {
        default: Some("fence"),
        ..text("remediation", "What off and reboot ask for: fence, degrade or report")
    },
    Parameter {
        kind: "boolean",
        ..text("assume_fenced", "Succeed after degrade or report, though the node still runs")
    },
    Parameter {
        kind: "second",
        default: Some("55"),
        ..text("power_timeout", "How long to wait for the proof")
    },
    Parameter {
        kind: "second",
        default: Some("120"),
        ..text("max_proof_age", "How old a proof may be when it is asked for, or 0 for any age")
    },
    Parameter {
        default: Some(sbd_api::names::DEFAULT_NAMESPACE),
        ..text("namespace", "The operator's namespace")
    },
    text("kubeconfig", "A kubeconfig file"),
    text("kubernetes_service_host", "The API server's host, in place of a kubeconfig"),
    Parameter {
        kind: "integer",
        default: Some("6443"),
        ..text("kubernetes_service_port", "The API server's port")
    },
    text("service_token_file", "A file with a bearer token for that server"),
    text("service_cert_file", "A file with that server's CA certificate"),
    text("nnf_node_name", "The Node's name, if this device serves only one"),
    text("api_version", "Ignored: the version is discovered"),
];

const ACTIONS: [&str; 8] = ["on", "off", "reboot", "status", "list", "monitor", "metadata", "validate-all"];

/// All its text is constant, and holds nothing that XML would need escaped.
pub fn xml() -> String {
    let parameters = PARAMETERS.map(|Parameter { name, short, kind, default, help }| {
        let short = short.map(|it| format!("-{it}, ")).unwrap_or_default();
        let default = default.map(|it| format!(r#" default="{it}""#)).unwrap_or_default();
        let flag = name.replace('_', "-") + if kind == "boolean" { "" } else { "=[value]" };
        format!(
            r#"    <parameter name="{name}" unique="0" required="0">
      <getopt mixed="{short}--{flag}"/>
      <content type="{kind}"{default}/>
      <shortdesc lang="en">{help}</shortdesc>
    </parameter>
"#
        )
    });
    let actions = ACTIONS.map(|name| format!("    <action name=\"{name}\"/>\n"));
    format!(
        r#"<?xml version="1.0"?>
<resource-agent name="fence_sbd_k8s" shortdesc="Fence agent for Kubernetes nodes under sbd-operator">
  <longdesc>It asks sbd-operator to fence a node, and succeeds only on a proof that the node's boot has ended. It can also degrade or report a node, which isolates nothing.</longdesc>
  <vendor-url/>
  <parameters>
{}  </parameters>
  <actions>
{}  </actions>
</resource-agent>
"#,
        parameters.concat(),
        actions.concat()
    )
}
