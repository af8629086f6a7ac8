//! `sbdctl migrate`: converts the manifests of medik8s' operators to ours. It needs no cluster.

mod combine;
mod draft;
mod fence_agents;
mod fields;
mod health_check;
mod input;
mod overlap;
mod resources;
mod schema;
mod selector;
mod self_node;
mod yaml_tree;

use crate::output::{self, Format, Output};
use crate::parse;
use anyhow::{Result, ensure};
use combine::Sources;
use input::Object;
use resources::{CONFIG_KINDS, GROUPS, Manifest, REMEDIATION_KINDS, TEMPLATE_KINDS};
use serde_json::json;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// YAML or JSON files of up to 4 MiB each. Use - for standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The ReadWriteMany storage class to set in configs that use a watchdog and name no storage
    #[arg(long, value_parser = storage_class, value_name = "NAME")]
    storage_class: Option<String>,

    /// Make those configs diskless instead. Unless you add peerWitness, a long outage of the API then resets every node
    #[arg(long, conflicts_with = "storage_class")]
    diskless: bool,

    /// The container image that has the fence agent of a FenceAgentsRemediationTemplate
    #[arg(long, value_name = "IMAGE")]
    fence_image: Option<String>,

    /// The nodes for which to write out a template's parameters that are made from a node's name
    #[arg(long, value_parser = parse::node, value_delimiter = ',', value_name = "NODE,...")]
    nodes: Vec<String>,
}

fn storage_class(text: &str) -> Result<String> {
    let problem = schema::violation(&text.into(), schema::of_name()?);
    problem.map_or_else(|| Ok(text.into()), |problem| Err(anyhow::anyhow!("a name {problem}")))
}

/// Each converted manifest, with the input object that it came from.
type Converted<'a> = Vec<(&'a Object, Manifest)>;

pub fn run(output: &Output, namespace: &str, options: &Options) -> Result<bool> {
    let files: Vec<_> = options.files.iter().map(|path| input::load(path)).collect::<Result<_>>()?;
    let (mut sources, mut others) = (Sources::default(), Converted::new());
    for object in files.iter().flatten() {
        let is_one_of = |kinds: [&str; 2]| GROUPS.contains(&&*object.group) && kinds.contains(&&*object.kind);
        match (&*object.group, &*object.kind) {
            _ if is_one_of(CONFIG_KINDS) => sources.sbd_configs.push(object),
            _ if is_one_of(TEMPLATE_KINDS) => {
                others.push((object, resources::convert_template(object, namespace)?));
            }
            _ if is_one_of(REMEDIATION_KINDS) => {
                let converted = resources::convert_remediation(object, namespace)?;
                others.extend(converted.map(|manifest| (object, manifest)));
            }
            ("remediation.medik8s.io", "NodeHealthCheck") => sources.checks.push(object),
            (self_node::GROUP, self_node::CONFIG_KIND) => sources.self_node_configs.push(object),
            (fence_agents::GROUP, fence_agents::TEMPLATE_KIND) => sources.fence_templates.push(object),
            ("", "Secret") => sources.secrets.push(object),
            _ => object.warn("left out: this kind has no equivalent"),
        }
    }
    if sources.fence_templates.is_empty() {
        sources.secrets.iter().for_each(|secret| secret.warn("left out: no template in the input names it"));
    }
    let (mut drafts, mut documents) = combine::combine(&sources, namespace, options)?;
    overlap::separate(&mut drafts)?;
    let finished = drafts.into_iter().map(|draft| Ok((draft.source, draft.finish(options)?)));
    let mut converted = finished.collect::<Result<Converted>>()?;
    converted.extend(others);
    ensure!(
        !converted.is_empty(),
        "nothing to convert: pass medik8s' configs, templates or NodeHealthChecks"
    );
    ensure_unique_names(&documents, &converted)?;
    for (_, manifest) in converted {
        documents.push(serde_json::to_value(manifest)?);
    }
    if output.format == Some(Format::Json) {
        output.print(&json!({ "apiVersion": "v1", "kind": "List", "items": documents }), "")?;
    } else {
        let documents: Vec<_> = documents.iter().map(serde_saphyr::to_string).collect::<Result<_, _>>()?;
        output::print(&documents.join("---\n"))?;
    }
    Ok(true)
}

fn ensure_unique_names(secrets: &[serde_json::Value], converted: &Converted) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (object, manifest) in converted {
        let (kind, name) = (manifest.kind.as_str(), manifest.name());
        ensure!(
            seen.insert((kind, name)),
            object.error(&format!("another {kind} has the same name: rename one"))
        );
    }
    for name in secrets.iter().filter_map(|secret| secret.pointer("/metadata/name")?.as_str()) {
        ensure!(seen.insert(("Secret", name)), "two templates would both get the Secret {name}: rename one");
    }
    Ok(())
}
