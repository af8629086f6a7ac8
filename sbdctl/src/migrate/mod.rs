//! `sbdctl migrate`: converts medik8s and Node Health Check manifests to ours. It needs no cluster.

mod fields;
mod health_check;
mod input;
mod resources;
mod yaml_tree;

use crate::output::{self, Format, Output};
use crate::parse;
use anyhow::{Result, ensure};
use health_check::Policy;
use input::Object;
use resources::{CONFIGS, GROUPS, Manifest, REMEDIATIONS, TEMPLATES};
use sbd_api::SBDConfig;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// YAML or JSON files of up to 4 MiB each. Use - for standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The ReadWriteMany storage class to set in configs that name no storage
    #[arg(long, value_parser = parse::name, value_name = "NAME")]
    storage_class: Option<String>,
}

/// Each converted manifest, with the input object that it came from.
type Converted<'a> = Vec<(&'a Object, Manifest)>;

pub fn run(output: &Output, namespace: &str, options: &Options) -> Result<bool> {
    let files: Vec<_> = options.files.iter().map(|path| input::load(path)).collect::<Result<_>>()?;
    let (mut configs, mut others, mut checks) = (Converted::new(), Converted::new(), Vec::new());
    for object in files.iter().flatten() {
        let is_one_of = |kinds: [&str; 2]| GROUPS.contains(&&*object.group) && kinds.contains(&&*object.kind);
        if is_one_of(CONFIGS) {
            configs.push((object, resources::config(object, namespace)?));
        } else if is_one_of(TEMPLATES) {
            others.push((object, resources::template(object, namespace)?));
        } else if is_one_of(REMEDIATIONS) {
            others.extend(resources::remediation(object, namespace)?.map(|manifest| (object, manifest)));
        } else if (&*object.group, &*object.kind) == ("remediation.medik8s.io", "NodeHealthCheck") {
            checks.push(object);
        } else {
            object.warn(&object.tree, "left out: it is not a medik8s SBD resource or a NodeHealthCheck");
        }
    }
    merge_health_checks(&checks, &mut configs, namespace)?;
    for (object, config) in &mut configs {
        resources::finish_config(object, config, options.storage_class.as_ref())?;
    }
    configs.extend(others);
    ensure!(!configs.is_empty(), "nothing to convert: pass SBD configs, templates or NodeHealthChecks");
    ensure_unique_names(&configs)?;
    let manifests: Vec<_> = configs.iter().map(|(_, manifest)| manifest).collect();
    if output.format == Some(Format::Json) {
        output.result(&json!({ "apiVersion": "v1", "kind": "List", "items": manifests }), "")?;
    } else {
        let documents: Vec<_> = manifests.iter().map(serde_saphyr::to_string).collect::<Result<_, _>>()?;
        output::print(&documents.join("---\n"))?;
    }
    Ok(true)
}

/// Merges each NodeHealthCheck into the configs. If there is only one, it applies to every config. If there
/// are several, each goes to the config with the same selector, or becomes a new config.
fn merge_health_checks<'a>(
    checks: &[&'a Object],
    configs: &mut Converted<'a>,
    namespace: &str,
) -> Result<()> {
    let (given, mut taken) = (configs.len(), BTreeSet::new());
    for &check in checks {
        let policy = Policy::of(check)?;
        let same_nodes = |config: &Manifest| config.spec.get("nodeSelector") == policy.selector.as_ref();
        let targets: Vec<_> = (configs.iter().take(given).enumerate())
            .filter(|(index, (_, config))| checks.len() == 1 || same_nodes(config) && !taken.contains(index))
            .map(|(index, _)| index)
            .collect();
        if targets.is_empty() {
            let mut config = Manifest::with_metadata_of::<SBDConfig>(check, namespace)?;
            config.spec.extend(policy.selector.clone().map(|labels| ("nodeSelector".into(), labels)));
            policy.apply(&mut config);
            configs.push((check, config));
        }
        let targeted = configs.iter_mut().enumerate().filter(|(index, _)| targets.contains(index));
        for (_, (object, config)) in targeted {
            match (config.spec.get("nodeSelector"), policy.selector.clone()) {
                (None, Some(selector)) if given == 1 && selector != json!({}) => {
                    config.spec.insert("nodeSelector".into(), selector);
                }
                (ours, theirs) if ours != theirs.as_ref() => {
                    let name = object.name().unwrap_or_default();
                    check.warn(
                        &check.tree,
                        &format!("its selector is left out: its settings now apply to the nodes of {name}"),
                    );
                }
                _ => {}
            }
            policy.apply(config);
        }
        taken.extend(targets);
    }
    Ok(())
}

fn ensure_unique_names(converted: &Converted) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (object, Manifest { kind, .. }) in converted {
        let is_new = seen.insert((kind, object.name()));
        ensure!(is_new, object.error(&object.tree, &format!("another {kind} has the same name: rename one")));
    }
    Ok(())
}
