//! A cluster of up to thousands of simulated nodes, with a real control plane and the image's operator. Each
//! node has a fake kubelet, and either a real agent process with an emulated watchdog or a stand-in. This code
//! must run only in the sandbox.

mod api_client;
mod kubelets;
mod layout;
mod machine;
mod peers;
mod request_count;
mod schedule;
mod stand_in;
mod stand_in_threads;
mod workloads;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use api_client::{ApiClient, for_each_in_parallel};
pub use layout::Layout;
pub use machine::Machine;
use parking_lot::RwLock;
use sbd_e2e::product::{self, API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, Process, append_to, condition, parse_unix_time, paths, wait_for};
use serde_json::Value;
pub use workloads::{PODS, PODS_PER_NODE, Workloads};

pub const WAIT_LIMIT: Duration = Duration::from_secs(600);

/// How long to wait before measuring, because an agent reports once more a few seconds after it arms.
const SETTLE_TIME: Duration = Duration::from_secs(10);

/// If all agents started at once, the kubelets would fall so far behind that their nodes passed for down.
const BOOTS_AT_ONCE: usize = 50;

pub fn logs_dir() -> PathBuf {
    paths::target().join("bench")
}

/// Returns the API's path of the Lease on which a node's agent sends its heartbeats.
fn lease_path(node: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{node}")
}

pub struct SimulatedCluster {
    pub layout: Layout,
    /// The time from the operator's start, with all the Nodes in place, until each of them was protected.
    pub time_to_protect: Duration,
    pub machines: Arc<[Machine]>,
    pub api: ApiClient,
    pub operator: Process,
    pub control_plane: ControlPlane,
    workloads: Workloads,
    device_uuid: String,
    logs: PathBuf,
    model: Arc<RwLock<Option<Arc<stand_in::Model>>>>,
}

/// A node that a remediation has released, with the Unix times of the proof and of the release.
pub struct ReleasedNode {
    pub node: String,
    pub proven: f64,
    pub released: f64,
}

impl SimulatedCluster {
    /// Starts the cluster, and waits until every node has its pods and is protected. `name` names its
    /// directory of logs, and `spec` is the spec of its SBDConfig.
    pub fn start(name: &str, layout: Layout, spec: Value) -> Result<Self> {
        let logs = logs_dir().join(name);
        fs::remove_dir_all(&logs).ok();
        fs::create_dir_all(&logs)?;
        let mut control_plane = ControlPlane::without_workload_controllers()?;
        let mut command =
            product::prepare_local_operator(&control_plane, &paths::shipped_binary("sbd-operator"))?;
        control_plane.kubectl().apply(&request_count::flow_schema().to_string())?;
        product::configure_without_provisioner(&control_plane, "Filesystem", spec)?;
        let claim =
            control_plane.kubectl().wait_until("pvc/default", |claim| claim["status"]["phase"] == "Bound")?;
        let device_uuid = claim["metadata"]["uid"].as_str().context("the claim has no UID")?.into();
        if layout.is_bare {
            control_plane.stop_controllers()?;
        }

        let api = ApiClient::of(&control_plane)?;
        let machines: Arc<[_]> = (0..layout.nodes).map(|number| Machine::new(number, layout)).collect();
        kubelets::start(&api, &machines, layout);
        for_each_in_parallel(&machines, |machine| machine.register(&api))?;
        let with_pods: Vec<_> = (0..layout.nodes).filter(|&number| layout.is_complete(number)).collect();
        let workloads = Workloads::create(&api)?;
        for_each_in_parallel(&with_pods, |&number| workloads.create_pods(&api, &machines[number]))?;
        eprintln!("  The Nodes and their pods exist, and the operator starts");

        let (log, begun) = (logs.join("operator.log"), Instant::now());
        let operator = Process::spawn(command.stdout(append_to(&log)?), &log)?;
        let (time_to_protect, model) = Default::default();
        let mut cluster = Self {
            layout,
            time_to_protect,
            machines,
            api,
            operator,
            control_plane,
            workloads,
            device_uuid,
            logs,
            model,
        };
        fs::create_dir(cluster.volume())?;
        for batch in cluster.machines[..layout.real_agents].chunks(BOOTS_AT_ONCE) {
            for_each_in_parallel(batch, |machine| machine.boot(&cluster))?;
            for_each_in_parallel(batch, Machine::wait_until_armed)?;
        }
        if layout.has_stand_ins() {
            cluster.copy_real_agent()?;
            cluster.start_stand_ins()?;
        }
        cluster.wait_until_protected()?;
        cluster.time_to_protect = begun.elapsed();
        if !layout.is_bare {
            cluster.wait_for_agent_pods()?;
        }
        sleep(SETTLE_TIME);
        Ok(cluster)
    }

    fn device(&self) -> PathBuf {
        self.volume().join("sbd-device")
    }

    /// Returns the directory that serves as the shared volume.
    fn volume(&self) -> PathBuf {
        self.control_plane.dir().join("volume")
    }

    /// Moves the shared volume away, or back. While it is away, every heartbeat to the device fails at once.
    pub fn set_storage_lost(&self, is_lost: bool) -> Result<()> {
        let (here, away) = (self.volume(), self.volume().with_extension("lost"));
        Ok(if is_lost { fs::rename(here, away) } else { fs::rename(away, here) }?)
    }

    fn config(&self) -> Result<Value> {
        self.api.get(&format!("/apis/{API_VERSION}/namespaces/{NAMESPACE}/sbdconfigs/default"))
    }

    pub fn wait_until_protected(&self) -> Result<()> {
        wait_for("every node to be protected", WAIT_LIMIT, || {
            let config = self.config()?;
            ensure!(
                config["status"]["readyNodes"] == self.machines.len(),
                "{}",
                condition(&config, "Ready")["message"]
            );
            Ok(Some(()))
        })
    }

    /// Waits until the DaemonSet has a pod on every node. None of them runs, but the operator follows them until they are scheduled.
    fn wait_for_agent_pods(&self) -> Result<()> {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/sbd-agent-default");
        wait_for("the agents' pods", WAIT_LIMIT, || {
            let status = &self.api.get(&path)?["status"];
            ensure!(status["currentNumberScheduled"] == self.machines.len(), "{status}");
            let unbound =
                format!("/api/v1/namespaces/{NAMESPACE}/pods?resourceVersion=0&fieldSelector=spec.nodeName=");
            sleep(Duration::from_secs(2));
            let pods = self.api.get(&unbound)?;
            let is_agent = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
            Ok((!pods["items"].as_array().into_iter().flatten().any(is_agent)).then_some(()))
        })
    }

    /// Returns the nodes that are observers, and then all the other nodes.
    pub fn observers_and_others(&self) -> Result<(Vec<&Machine>, Vec<&Machine>)> {
        // The operator names the observers in the first rule of their Role.
        let role = self
            .api
            .get(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles/sbd-observers"))?;
        let names = role["rules"][0]["resourceNames"].as_array().context("there are no observers")?;
        Ok(self.machines.iter().partition(|machine| names.iter().any(|name| *name == *machine.name)))
    }

    /// Waits until the `victims` are released. It fails if another node was released, or if a victim still
    /// has pods.
    pub fn wait_for_release(&self, victims: &[&Machine]) -> Result<Vec<ReleasedNode>> {
        let statuses = wait_for("the release", WAIT_LIMIT, || {
            // Poll seldom, because a list is costly. This loses no accuracy, because the times come from the
            // statuses.
            sleep(Duration::from_secs(2));
            let list = self.api.get(&format!("/apis/{API_VERSION}/storagebasedremediations"))?;
            let all =
                list["items"].as_array().into_iter().flatten().map(|remediation| &remediation["status"]);
            let released: Vec<_> = all.filter(|status| status["reason"] == "Released").cloned().collect();
            ensure!(released.len() >= victims.len(), "{} are released", released.len());
            Ok(Some(released))
        })?;
        let releases = statuses.iter().map(|status| {
            let victim = victims
                .iter()
                .find(|victim| status["nodeName"] == *victim.name)
                .with_context(|| format!("a live node was released: {status}"))?;
            ensure!(
                workloads::pods_of(&self.api, victim)?.is_empty(),
                "{} was released with pods left",
                victim.name
            );
            let (proven, released) =
                (parse_unix_time(&status["evidence"]["provenAt"])?, parse_unix_time(&status["releasedAt"])?);
            Ok(ReleasedNode { node: victim.name.clone(), proven, released })
        });
        releases.collect()
    }

    /// Boots nodes that were released, and creates their pods again.
    pub fn return_to_service(&self, victims: &[&Machine]) -> Result<()> {
        for_each_in_parallel(victims, |victim| victim.boot(self))?;
        for_each_in_parallel(victims, |victim| {
            wait_for("its taints to go", WAIT_LIMIT, || {
                let node = self.api.get(&format!("/api/v1/nodes/{}", victim.name))?;
                let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
                Ok(taints.all(|taint| taint["effect"] != "NoExecute").then_some(()))
            })?;
            self.workloads.create_pods(&self.api, victim)
        })?;
        self.wait_until_protected()
    }

    /// Counts the resets of all the nodes so far.
    pub fn resets(&self) -> usize {
        self.machines.iter().map(Machine::resets).sum()
    }
}
