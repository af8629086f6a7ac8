//! A cluster of up to thousands of simulated nodes, with a real control plane and the image's operator. Each
//! node is a real agent process with an emulated watchdog and a fake kubelet. This code must run only in the
//! sandbox.

mod api_client;
mod kubelets;
mod machine;
mod request_count;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use api_client::{ApiClient, for_each_in_parallel};
pub use machine::{Machine, PODS_PER_NODE};
use sbd_e2e::product::{self, API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, Process, append_to, condition, parse_unix_time, paths, wait_for};
use serde_json::Value;

pub const WAIT_LIMIT: Duration = Duration::from_secs(300);

/// How long to wait before measuring, because an agent reports once more a few seconds after it arms.
const SETTLE_TIME: Duration = Duration::from_secs(10);

pub fn logs_dir() -> PathBuf {
    paths::target().join("bench")
}

pub struct SimulatedCluster {
    pub machines: Arc<[Machine]>,
    pub api: ApiClient,
    pub operator: Process,
    pub control_plane: ControlPlane,
    device_uuid: String,
    logs: PathBuf,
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
    pub fn start(name: &str, nodes: usize, spec: Value) -> Result<Self> {
        let logs = logs_dir().join(name);
        fs::remove_dir_all(&logs).ok();
        fs::create_dir_all(&logs)?;
        let control_plane = ControlPlane::start()?;
        let (api, machines) =
            (ApiClient::of(&control_plane)?, (0..nodes).map(Machine::new).collect::<Arc<[_]>>());
        kubelets::start(&api, &machines);
        for_each_in_parallel(&machines, |machine| machine.register(&api))?;
        for_each_in_parallel(&machines, |machine| machine.create_pods(&api))?;
        let mut command =
            product::prepare_local_operator(&control_plane, &paths::shipped_binary("sbd-operator"))?;
        let log = logs.join("operator.log");
        let operator = Process::spawn(command.stdout(append_to(&log)?), &log)?;
        control_plane.kubectl().apply(&request_count::flow_schema().to_string())?;
        product::configure_without_provisioner(&control_plane, "Filesystem", spec)?;
        let config = control_plane
            .kubectl()
            .wait_until("sbdconfig/default", |config| config["status"]["deviceUUID"].is_string())?;
        let device_uuid = config["status"]["deviceUUID"].as_str().unwrap_or_default().into();
        let cluster = Self { machines, api, operator, control_plane, device_uuid, logs };
        fs::create_dir(cluster.volume())?;
        for_each_in_parallel(&cluster.machines, |machine| machine.boot(&cluster))?;
        cluster.wait_until_protected()?;
        sleep(SETTLE_TIME);
        Ok(cluster)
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

    pub fn wait_until_protected(&self) -> Result<()> {
        wait_for("every node to be protected", WAIT_LIMIT, || {
            let config =
                self.api.get(&format!("/apis/{API_VERSION}/namespaces/{NAMESPACE}/sbdconfigs/default"))?;
            ensure!(
                config["status"]["readyNodes"] == self.machines.len(),
                "{}",
                condition(&config, "Ready")["message"]
            );
            Ok(Some(()))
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
            ensure!(victim.count_pods(&self.api)? == 0, "{} was released with pods left", victim.name);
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
            victim.create_pods(&self.api)
        })?;
        self.wait_until_protected()
    }

    /// Counts the resets of all the nodes so far.
    pub fn resets(&self) -> usize {
        self.machines.iter().map(Machine::resets).sum()
    }
}
