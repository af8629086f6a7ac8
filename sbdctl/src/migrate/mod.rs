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
use resources::{CONFIG_KINDS, GROUPS, Manifest, REMEDIATION_KINDS, TEMPLATE_KINDS};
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
        if is_one_of(CONFIG_KINDS) {
            configs.push((object, resources::convert_config(object, namespace)?));
        } else if is_one_of(TEMPLATE_KINDS) {
            others.push((object, resources::convert_template(object, namespace)?));
        } else if is_one_of(REMEDIATION_KINDS) {
            let converted = resources::convert_remediation(object, namespace)?;
            others.extend(converted.map(|manifest| (object, manifest)));
        } else if (&*object.group, &*object.kind) == ("remediation.medik8s.io", "NodeHealthCheck") {
            checks.push(object);
        } else {
            object.warn("left out: it is not a medik8s SBD resource or a NodeHealthCheck");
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
        output.print(&json!({ "apiVersion": "v1", "kind": "List", "items": manifests }), "")?;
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
    // `merged` has the indexes of the input configs that already have a NodeHealthCheck.
    let (input_count, mut merged) = (configs.len(), BTreeSet::new());
    for &check in checks {
        let policy = Policy::convert(check)?;
        let same_nodes = |config: &Manifest| config.spec.get("nodeSelector") == policy.selector.as_ref();
        let targets: Vec<_> = (configs.iter().take(input_count).enumerate())
            .filter(|(index, (_, config))| checks.len() == 1 || same_nodes(config) && !merged.contains(index))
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
                // The only config has no selector, so it takes the check's, unless that selects every node.
                (None, Some(selector)) if input_count == 1 && selector != json!({}) => {
                    config.spec.insert("nodeSelector".into(), selector);
                }
                (of_config, of_check) if of_config != of_check.as_ref() => {
                    let name = object.name().unwrap_or_default();
                    let effect = format!("its settings now apply to the nodes of {name}");
                    check.warn(&format!("its selector is left out: {effect}"));
                }
                _ => {}
            }
            policy.apply(config);
        }
        merged.extend(targets);
    }
    Ok(())
}

fn ensure_unique_names(converted: &Converted) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (object, Manifest { kind, .. }) in converted {
        let is_new = seen.insert((kind, object.name()));
        ensure!(is_new, object.error(&format!("another {kind} has the same name: rename one")));
    }
    Ok(())
}
