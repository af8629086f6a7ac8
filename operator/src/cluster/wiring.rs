//! How one node's power can be cut, and what follows its end: from its config, and from
//! kube-fencing's annotations.

use super::{Cluster, ConfigView, Digests, Gap, NodeView, PowerRecord};
use k8s_openapi::api::core::v1::PodTemplate;
use kube::ResourceExt;
use sbd_api::config::{Machine, PowerFencing};
use sbd_api::lease::Report;
use sbd_api::names::kube_fencing::{AFTER_HOOK, ENABLED, ID, MODE, TEMPLATE, TIMEOUT};
use sbd_protocol::remediation::{AfterFencing, PowerControl};
use std::time::Duration;

const DEFAULT_TEMPLATE: &str = "fencing";

pub enum Means<'a> {
    Agent(&'a PowerFencing, Machine),
    Template { template: &'a PodTemplate, id: &'a str, hook: Option<&'a str> },
}

#[derive(Default)]
pub struct Wiring<'a> {
    /// `None` without `powerFencing`.
    pub means: Option<Result<Means<'a>, Gap>>,
    pub switch: PowerControl,
    pub aftermath: AfterFencing,
    /// `fencing/timeout`: how long Ready may be Unknown.
    pub wait: Option<Duration>,
    /// Whether the agent of this boot runs, or `None` if there has been none.
    pub has_agent: Option<bool>,
}

impl<'a> Wiring<'a> {
    pub fn of(cluster: &'a Cluster, config: Option<&'a ConfigView>, node: &'a NodeView) -> Self {
        let Some(spec) = config.filter(|it| it.effective.is_ok()).map(|it| &it.config.spec) else {
            return Self::default();
        };
        let aftermath =
            if spec.delete_node_after_release { AfterFencing::DeleteNode } else { AfterFencing::Release };
        let mut wiring = Self { aftermath, ..Self::default() };
        let Some(fencing) = &spec.power_fencing else { return wiring };
        let lease =
            cluster.lease(&node.name).filter(|it| it.promise.as_ref().map(|it| it.promise.boot) == node.boot);
        wiring.has_agent = lease.and_then(|it| it.report.as_ref()).map(|it| it.reason != Report::STOPPED);
        let mut is_enabled = false;
        let means = match cluster.template_namespace(fencing) {
            Some(namespace) => wiring.by_template(cluster, namespace, node, &mut is_enabled),
            None => {
                fencing.machine(&node.name).map(|machine| Means::Agent(fencing, machine)).ok_or_else(|| {
                    Gap::new("NoMachine", "nothing says which machine it is: add it to powerFencing.nodes")
                })
            }
        };
        let is_miswired = |means: &Means| {
            let known = cluster.power_record(&node.name).zip(means.digests());
            known.is_some_and(|(record, digests)| record.is_miswired(&digests))
        };
        wiring.switch = match &means {
            Err(_) => PowerControl::None,
            // It would cut another machine's power, and call this one off.
            Ok(means) if is_miswired(means) => PowerControl::None,
            Ok(_) if wiring.has_agent.unwrap_or(is_enabled) => PowerControl::Automatic,
            Ok(_) => PowerControl::OnRequest,
        };
        Self { means: Some(means), ..wiring }
    }

    fn by_template(
        &mut self,
        cluster: &'a Cluster,
        namespace: &str,
        node: &'a NodeView,
        is_enabled: &mut bool,
    ) -> Result<Means<'a>, Gap> {
        let name = node.fencing.get(TEMPLATE).map_or(DEFAULT_TEMPLATE, String::as_str);
        let template = cluster.template(namespace, name);
        let setting = |key: &str| {
            node.fencing
                .get(key)
                .or_else(|| template.as_ref().ok()?.annotations().get(key))
                .map(String::as_str)
        };
        let bad = |key: &str, hint: &str| Gap::new("BadAnnotation", &format!("its {key} must be {hint}"));
        self.aftermath = match setting(MODE) {
            None => self.aftermath,
            Some("none") => AfterFencing::Nothing,
            // The taint is how Kubernetes is asked to delete a node's attachments.
            Some("flush" | "taint") => AfterFencing::Release,
            Some("delete") => AfterFencing::DeleteNode,
            Some(_) => return Err(bad(MODE, "none, flush, taint or delete")),
        };
        if setting(ENABLED).is_some_and(|it| it != "true") {
            return Err(Gap::new(Gap::OPTED_OUT, "its fencing/enabled is not true"));
        }
        *is_enabled = setting(ENABLED).is_some();
        let wait = setting(TIMEOUT)
            .map_or(Ok(0), str::parse::<u32>)
            .map_err(|_| bad(TIMEOUT, "a number of seconds"))?;
        let (id, hook) = (setting(ID).unwrap_or(&node.name), setting(AFTER_HOOK).filter(|it| !it.is_empty()));
        let template = template.clone()?;
        if template.template.as_ref().and_then(|it| it.spec.as_ref()?.node_name.as_ref()) == Some(&node.name)
        {
            return Err(Gap::new(
                "BadTemplate",
                &format!("the PodTemplate {name} would run on it: remove its nodeName"),
            ));
        }
        self.wait = Some(Duration::from_secs(wait.into()));
        Ok(Means::Template { template, id, hook })
    }

    /// What would keep the power from being cut.
    pub fn gap(&self, cluster: &Cluster, node: &NodeView) -> Option<Gap> {
        let digests = match self.means.as_ref()? {
            Ok(means) => means.digests()?,
            Err(gap) => return Some(gap.clone()),
        };
        let applies =
            |record: &&PowerRecord| record.check.tried == digests.tried || record.is_miswired(&digests);
        match cluster.power_record(&node.name).filter(applies) {
            Some(record) => Some(Gap::new("PowerCheckFailed", record.check.problem.as_ref()?)),
            None => Some(Gap::new(Gap::UNCHECKED, "its fence agent has not been tried yet")),
        }
    }
}

impl Means<'_> {
    /// `None` for a PodTemplate, which cannot be tried harmlessly.
    pub fn digests(&self) -> Option<Digests> {
        let Self::Agent(fencing, machine) = self else { return None };
        Some(Digests::of(fencing, machine))
    }
}

impl Cluster {
    pub fn power_record(&self, node: &str) -> Option<&PowerRecord> {
        self.leases.get(node)?.power_record.as_ref()
    }

    pub fn wiring<'a>(&'a self, node: &'a NodeView) -> Wiring<'a> {
        Wiring::of(self, self.view_of(node), node)
    }

    /// `None` unless `fencing` uses PodTemplates.
    pub fn template_namespace<'a>(&'a self, fencing: &'a PowerFencing) -> Option<&'a str> {
        Some(fencing.kube_fencing.as_ref()?.namespace.as_deref().unwrap_or(&self.namespace))
    }

    pub fn template(&self, namespace: &str, name: &str) -> Result<&PodTemplate, Gap> {
        let missing = |message: String| Gap::new("TemplateMissing", &message);
        match self.templates.get(namespace) {
            Some(Ok(templates)) => templates.get(name).ok_or_else(|| {
                missing(format!("the PodTemplate {name:?} does not exist in {namespace}: create it"))
            }),
            Some(Err(error)) => Err(missing(format!(
                "the PodTemplates in {namespace} cannot be read: bind the ClusterRole sbd-operator-jobs there ({error})"
            ))),
            None => Err(Gap::new(Gap::UNCHECKED, "its PodTemplate has not been read yet")),
        }
    }

    /// Until then, what the node's PodTemplate asks for is unknown.
    pub fn awaits_templates(&self, node: &NodeView) -> bool {
        let fencing =
            self.config_of(node).and_then(|it| self.valid_config(it)?.config.spec.power_fencing.as_ref());
        fencing.and_then(|it| self.template_namespace(it)).is_some_and(|it| !self.templates.contains_key(it))
    }
}
