//! Finds the remediations that keep Node Health Check from acting on a node.
//!
//! Before Node Health Check makes a remediation, it searches every namespace for one that looks like
//! its own. If it does not own the one that it finds, it does nothing, and only its log says so.

use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::output;
use kube::ResourceExt;
use sbd_api::{StorageBasedRemediation as Remediation, StorageBasedRemediationTemplate as Template, names};

/// Annotation on a template. It lets Node Health Check give its remediations generated names.
pub const MULTIPLE_TEMPLATES: &str = "remediation.medik8s.io/multiple-templates-support";
/// Annotation that Node Health Check puts on each remediation that it makes.
const TEMPLATE_NAME: &str = "remediation.medik8s.io/template-name";

/// Prints a warning for each node that Node Health Check would skip for this reason.
pub async fn warn_of_blocked_nodes(cluster: &Cluster, fleet: &Fleet) {
    // Node Health Check needs a template. If the user may not list templates, assume that one exists.
    let templates = cluster.list_entries::<Template>(cluster.global_api()).await;
    if templates.is_ok_and(|templates| templates.is_empty()) {
        return;
    }
    let remediations = match cluster.list::<Remediation>(cluster.global_api()).await {
        Ok(remediations) => remediations,
        Err(error) => return output::warn(&format!("cannot check what blocks Node Health Check: {error}")),
    };
    let is_a_node = |name: &&String| fleet.members.iter().any(|member| member.name == **name);
    for remediation in &remediations {
        let Some(node) = blocked_node(remediation).filter(is_a_node) else { continue };
        let (namespace, name) = (remediation.namespace().unwrap_or_default(), remediation.name_any());
        output::warn(&format!(
            "Node Health Check will not remediate {node} while the remediation {namespace}/{name} exists. Once that has finished, run `kubectl delete sbr {name} -n {namespace}`"
        ));
    }
}

/// Returns the node name for which Node Health Check would mistake this remediation for its own. The caller
/// must check whether a node has that name.
fn blocked_node(remediation: &Remediation) -> Option<&String> {
    if remediation.owner_references().iter().any(|owner| owner.kind == "NodeHealthCheck") {
        return None;
    }
    // With a template name, the node is in an annotation. Without one, it is the remediation's name.
    match remediation.annotations().get(TEMPLATE_NAME) {
        Some(_) => remediation.annotations().get(names::NODE_NAME),
        None => remediation.metadata.name.as_ref(),
    }
}
