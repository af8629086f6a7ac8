//! `migrate`: other spellings of our resources to ours. It needs no cluster.

mod fields;
mod health_check;
mod resources;
mod source;
mod tree;

use crate::arguments;
use crate::output::{self, Format, Output};
use anyhow::{Result, ensure};
use health_check::Policy;
use resources::Manifest;
use sbd_api::SBDConfig;
use serde_json::json;
use source::Object;
use std::collections::BTreeSet;
use std::path::PathBuf;

const GROUPS: [&str; 2] = ["medik8s.medik8s.io", "storage-based-remediation.medik8s.io"];
const CONFIGS: [&str; 2] = ["SBDConfig", "StorageBasedRemediationConfig"];
const REMEDIATIONS: [&str; 2] = ["SBDRemediation", "StorageBasedRemediation"];
const TEMPLATES: [&str; 2] = ["SBDRemediationTemplate", "StorageBasedRemediationTemplate"];

#[derive(clap::Args)]
pub struct Options {
    /// YAML or JSON, of up to 4 MiB each; - is standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The ReadWriteMany class for configs that name no storage
    #[arg(long, value_parser = arguments::name, value_name = "NAME")]
    storage_class: Option<String>,
}

type Converted<'a> = Vec<(&'a Object, Manifest)>;

pub fn run(output: &Output, namespace: &str, options: &Options) -> Result<bool> {
    let files: Vec<_> = options.files.iter().map(|path| source::load(path)).collect::<Result<_>>()?;
    let (mut configs, mut others, mut checks) = (Converted::new(), Converted::new(), Vec::new());
    for object in files.iter().flatten() {
        let is = |kinds: [&str; 2]| GROUPS.contains(&&*object.group) && kinds.contains(&&*object.kind);
        if is(CONFIGS) {
            configs.push((object, resources::config(object, namespace)?));
        } else if is(TEMPLATES) {
            others.push((object, resources::template(object, namespace)?));
        } else if is(REMEDIATIONS) {
            others.extend(resources::remediation(object, namespace)?.map(|it| (object, it)));
        } else if (&*object.group, &*object.kind) == ("remediation.medik8s.io", "NodeHealthCheck") {
            checks.push(object);
        } else {
            object.warn(&object.tree, "left out: it is no medik8s SBD resource or NodeHealthCheck");
        }
    }
    fold(&checks, &mut configs, namespace)?;
    for (object, config) in &mut configs {
        resources::finish_config(object, config, options.storage_class.as_ref())?;
    }
    configs.extend(others);
    ensure!(
        !configs.is_empty(),
        "there is nothing to convert: give it SBD configs, templates or NodeHealthChecks"
    );
    ensure_distinct(&configs)?;
    let manifests: Vec<_> = configs.iter().map(|it| &it.1).collect();
    if output.format == Some(Format::Json) {
        output.result(&json!({ "apiVersion": "v1", "kind": "List", "items": manifests }), String::new)?;
    } else {
        let documents: Vec<_> = manifests.iter().map(serde_saphyr::to_string).collect::<Result<_, _>>()?;
        output::print(&documents.join("---\n"))?;
    }
    Ok(true)
}

/// A lone check applies to every config. One of several goes to the config with the same selector,
/// or becomes a config of its own.
fn fold<'a>(checks: &[&'a Object], configs: &mut Converted<'a>, namespace: &str) -> Result<()> {
    let (given, mut taken) = (configs.len(), BTreeSet::new());
    for &check in checks {
        let policy = Policy::of(check)?;
        let is_same = |config: &Manifest| config.spec.get("nodeSelector") == policy.selector.as_ref();
        let targets: Vec<_> = (configs.iter().take(given).enumerate())
            .filter(|(index, (_, config))| checks.len() == 1 || is_same(config) && !taken.contains(index))
            .map(|(index, _)| index)
            .collect();
        if targets.is_empty() {
            let mut config = Manifest::named_after::<SBDConfig>(check, namespace)?;
            config.spec.extend(policy.selector.clone().map(|it| ("nodeSelector".into(), it)));
            policy.apply(&mut config);
            configs.push((check, config));
        }
        for (_, (object, config)) in configs.iter_mut().enumerate().filter(|it| targets.contains(&it.0)) {
            match (config.spec.get("nodeSelector"), policy.selector.clone()) {
                (None, Some(selector)) if given == 1 && selector != json!({}) => {
                    config.spec.insert("nodeSelector".into(), selector);
                }
                (ours, theirs) if ours != theirs.as_ref() => {
                    let name = object.name().unwrap_or_default();
                    check.warn(
                        &check.tree,
                        &format!("its selector is left out: its settings now hold for the nodes of {name}"),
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

fn ensure_distinct(converted: &Converted) -> Result<()> {
    let mut seen = BTreeSet::new();
    match converted.iter().find(|(object, it)| !seen.insert((&it.kind, object.name()))) {
        Some((object, it)) => {
            Err(object.error(&object.tree, &format!("another {} gets the same name: rename one", it.kind)))
        }
        None => Ok(()),
    }
}
