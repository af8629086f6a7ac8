//! How one node's power can be cut, and what happens to its workloads once it is fenced. Both come from its
//! SBDConfig and from the `fencing/*` annotations of kube-fencing, an older project whose settings this
//! operator also reads.

use super::cache::{Cluster, ConfigView};
use super::power_record::{Digests, PowerRecord};
use k8s_openapi::api::core::v1::PodTemplate;
use kube::ResourceExt;
use sbd_api::AgentReason;
use sbd_api::config::{Machine, PowerFencing};
use sbd_api::lease::Report;
use sbd_api::names::kube_fencing::{AFTER_HOOK, ENABLED, ID, MODE, TEMPLATE, TIMEOUT};
use sbd_api::node::NodeView;
use sbd_api::protection::{Cause, UnprotectedReason};
use sbd_protocol::remediation::{AfterFencing, PowerControl};
use std::time::Duration;

const DEFAULT_TEMPLATE: &str = "fencing";

/// The error says why the node's power cannot be cut.
type Result<T> = std::result::Result<T, UnprotectedReason>;

/// What cuts a node's power.
pub enum PowerMethod<'a> {
    /// A ClusterLabs fence agent.
    Agent(&'a PowerFencing, Machine),
    /// A kube-fencing PodTemplate, with the node's `fencing/id` and `fencing/after-hook`.
    Template { template: &'a PodTemplate, id: &'a str, hook: Option<&'a str> },
}

/// One node's power settings.
#[derive(Default)]
pub struct PowerConfig<'a> {
    /// `None` if the config has no `powerFencing`.
    pub method: Option<Result<PowerMethod<'a>>>,
    /// Whether the power may be cut automatically, only on request, or not at all.
    pub control: PowerControl,
    pub after_fencing: AfterFencing,
    /// How long Ready may be Unknown, from `fencing/timeout`.
    pub unknown_timeout: Option<Duration>,
    /// Whether the sbd-agent of the current boot runs, and reports no shutdown. `None` if this boot has had none.
    pub has_agent: Option<bool>,
    /// The node or its PodTemplate has `fencing/enabled: true`.
    is_enabled: bool,
    /// The result of the last test of the fence agent.
    last_check: Option<&'a PowerRecord>,
}

impl Cluster {
    /// The node's power settings. They are the defaults if it has no valid config.
    pub fn power_config<'a>(&'a self, node: &'a NodeView) -> PowerConfig<'a> {
        self.power_config_under(self.config_of(node), node)
    }

    /// The same, for a caller that has already looked up the node's config.
    pub fn power_config_under<'a>(
        &'a self,
        config: Option<&'a ConfigView>,
        node: &'a NodeView,
    ) -> PowerConfig<'a> {
        let mut power = PowerConfig::default();
        let Some(view) = config.filter(|view| view.effective.is_ok()) else { return power };
        if view.config.spec.delete_node_after_release {
            power.after_fencing = AfterFencing::DeleteNode;
        }
        let Some(fencing) = &view.config.spec.power_fencing else { return power };
        let is_of_this_boot = self.promise(&node.name).map(|promise| promise.boot) == node.boot;
        let report = self.report(&node.name).filter(|_| is_of_this_boot);
        let has_left = |report: &Report| {
            report.has_reason(AgentReason::Stopped) || report.has_reason(AgentReason::ShuttingDown)
        };
        power.has_agent = report.map(|report| !has_left(report) && !node.is_shutting_down);
        power.last_check = self.leases.get(&node.name).and_then(|view| view.power_record.as_ref());
        let method = match self.template_namespace(fencing) {
            Some(namespace) => power.apply_annotations(self, namespace, node),
            None if let Some(machine) = fencing.machine(&node.name) => {
                Ok(PowerMethod::Agent(fencing, machine))
            }
            None => Err(Cause::NoMachine.because("its machine is unknown: add it to powerFencing.nodes")),
        };
        let checked = power.last_check.and_then(|last| Some((last, method.as_ref().ok()?.digests()?)));
        power.control = match &method {
            Err(_) => PowerControl::None,
            // The last test showed that the parameters name another machine. The fence agent would cut that
            // machine's power, and report that this one is off.
            Ok(_) if checked.is_some_and(|(last, digests)| last.is_miswired(&digests)) => PowerControl::None,
            // An sbd-agent that was stopped suggests a shutdown on purpose. If this boot has had no
            // sbd-agent, `fencing/enabled` decides.
            Ok(_) if power.has_agent.unwrap_or(power.is_enabled) => PowerControl::Automatic,
            Ok(_) => PowerControl::OnRequest,
        };
        PowerConfig { method: Some(method), ..power }
    }

    /// The `powerFencing` of each valid config that has one.
    pub fn power_fencings(&self) -> impl Iterator<Item = &PowerFencing> {
        self.valid_configs().filter_map(|view| view.config.spec.power_fencing.as_ref())
    }

    /// The namespace of the PodTemplates. `None` if `fencing` uses a fence agent.
    pub fn template_namespace<'a>(&'a self, fencing: &'a PowerFencing) -> Option<&'a str> {
        Some(fencing.kube_fencing.as_ref()?.namespace.as_deref().unwrap_or(&self.namespace))
    }

    /// A cached PodTemplate, or why it is not available.
    pub fn template(&self, namespace: &str, name: &str) -> Result<&PodTemplate> {
        let problem = match self.templates.get(namespace) {
            None => return Err(Cause::Unchecked.because("its PodTemplate has not been read yet")),
            Some(Ok(templates)) if let Some(template) = templates.get(name) => return Ok(template),
            Some(Ok(_)) => format!("the PodTemplate \"{name}\" does not exist in {namespace}: create it"),
            Some(Err(error)) => format!(
                "the PodTemplates in {namespace} cannot be read: bind the ClusterRole sbd-operator-jobs there ({error})"
            ),
        };
        Err(Cause::TemplateMissing.because(problem))
    }

    /// Whether the node's PodTemplate has not been read yet, so that its settings are unknown.
    pub fn awaits_templates(&self, node: &NodeView) -> bool {
        let valid = self.config_of(node).filter(|view| view.effective.is_ok());
        let fencing = valid.and_then(|view| view.config.spec.power_fencing.as_ref());
        let namespace = fencing.and_then(|fencing| self.template_namespace(fencing));
        namespace.is_some_and(|namespace| !self.templates.contains_key(namespace))
    }
}

impl<'a> PowerConfig<'a> {
    /// Reads kube-fencing's settings into `self`, and returns the method that they describe. Each comes
    /// from the Node's annotations, or else from those of its PodTemplate.
    fn apply_annotations(
        &mut self,
        cluster: &'a Cluster,
        namespace: &str,
        node: &'a NodeView,
    ) -> Result<PowerMethod<'a>> {
        let name = node.kube_fencing.get(TEMPLATE).map_or(DEFAULT_TEMPLATE, String::as_str);
        let template = cluster.template(namespace, name);
        let defaults = template.as_ref().ok().map(|&template| template.annotations());
        let setting = |key| node.kube_fencing.get(key).or_else(|| defaults?.get(key)).map(String::as_str);
        let invalid = |key, hint| Cause::BadAnnotation.because(format!("its {key} must be {hint}"));
        self.after_fencing = match setting(MODE) {
            None => self.after_fencing,
            Some("none") => AfterFencing::Nothing,
            // `flush` deletes a node's attachments, and the taint is how Kubernetes is asked to do that.
            Some("flush" | "taint") => AfterFencing::Release,
            Some("delete") => AfterFencing::DeleteNode,
            Some(_) => return Err(invalid(MODE, "none, flush, taint or delete")),
        };
        if setting(ENABLED).is_some_and(|value| value != "true") {
            return Err(Cause::OptedOut.because("its annotation fencing/enabled is not true"));
        }
        self.is_enabled = setting(ENABLED).is_some();
        let seconds = setting(TIMEOUT).map_or(Ok(0), str::parse::<u32>);
        let seconds = seconds.map_err(|_| invalid(TIMEOUT, "a number of seconds"))?;
        let template = template?;
        let pinned_to = template.template.as_ref().and_then(|pod| pod.spec.as_ref()?.node_name.as_ref());
        if pinned_to == Some(&node.name) {
            let message = format!("the PodTemplate {name} would run on the node itself: remove its nodeName");
            return Err(Cause::BadTemplate.because(message));
        }
        self.unknown_timeout = Some(Duration::from_secs(seconds.into()));
        let hook = setting(AFTER_HOOK).filter(|hook| !hook.is_empty());
        Ok(PowerMethod::Template { template, id: setting(ID).unwrap_or(&node.name), hook })
    }

    pub fn has_fence_agent(&self) -> bool {
        matches!(self.method, Some(Ok(PowerMethod::Agent(..))))
    }

    /// What would keep the power from being cut. `None` if nothing would, or if there is no `powerFencing`.
    pub fn problem(&self) -> Option<UnprotectedReason> {
        let digests = match self.method.as_ref()? {
            Ok(method) => method.digests()?,
            Err(problem) => return Some(problem.clone()),
        };
        // Only a check of the present settings counts. If that check has no problem, `?` returns `None`.
        match self.last_check.filter(|last| last.check.tried == digests.tried || last.is_miswired(&digests)) {
            Some(last) => Some(Cause::PowerCheckFailed.because(last.check.problem.as_ref()?)),
            None => Some(Cause::Unchecked.because("its fence agent has not been tested yet")),
        }
    }
}

impl PowerMethod<'_> {
    /// `None` for a PodTemplate, which cannot be tested without cutting the power.
    pub fn digests(&self) -> Option<Digests> {
        let Self::Agent(fencing, machine) = self else { return None };
        Some(Digests::of(fencing, machine))
    }
}
