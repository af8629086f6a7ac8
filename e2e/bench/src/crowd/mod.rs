//! Many nodes on one control plane, with the shipped operator. It runs only in the sandbox.

mod api;
mod kubelets;
mod machine;
mod requests;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use api::{Api, for_each};
pub use machine::{Machine, PODS};
use sbd_e2e::product::{self, API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, Process, append_to, condition, paths, seconds, wait_for};
use serde_json::Value;

pub const PATIENCE: Duration = Duration::from_secs(300);

/// An agent reports again a few seconds after it has armed.
const SETTLING: Duration = Duration::from_secs(10);

pub fn logs() -> PathBuf {
    paths::target().join("bench")
}

pub struct Crowd {
    pub machines: Arc<[Machine]>,
    pub api: Api,
    pub operator: Process,
    pub plane: ControlPlane,
    device_uuid: String,
    logs: PathBuf,
}

/// A remediation that has released its node.
pub struct Release {
    pub node: String,
    pub proven: f64,
    pub released: f64,
}

impl Crowd {
    /// Returns when every node has its pods, and is protected.
    pub fn start(name: &str, nodes: usize, spec: Value) -> Result<Self> {
        let logs = logs().join(name);
        fs::remove_dir_all(&logs).ok();
        fs::create_dir_all(&logs)?;
        let plane = ControlPlane::start()?;
        let (api, machines) = (Api::of(&plane)?, (0..nodes).map(Machine::new).collect::<Arc<[_]>>());
        kubelets::start(&api, &machines);
        for_each(&machines, |it| it.register(&api))?;
        for_each(&machines, |it| it.fill(&api))?;
        let mut command = product::operator_on(&plane, &paths::shipped("sbd-operator"))?;
        let log = logs.join("operator.log");
        let operator = Process::spawn(command.stdout(append_to(&log)?), &log)?;
        plane.kubectl().apply(&requests::flow_schema().to_string())?;
        product::configure_on(&plane, "Filesystem", spec)?;
        let config =
            plane.kubectl().wait_until("sbdconfig/default", |it| it["status"]["deviceUUID"].is_string())?;
        let device_uuid = config["status"]["deviceUUID"].as_str().unwrap_or_default().into();
        let crowd = Self { machines, api, operator, plane, device_uuid, logs };
        fs::create_dir(crowd.volume())?;
        for_each(&crowd.machines, |it| it.boot(&crowd))?;
        crowd.wait_until_protected()?;
        sleep(SETTLING);
        Ok(crowd)
    }

    fn volume(&self) -> PathBuf {
        self.plane.dir().join("volume")
    }

    /// While it is lost, every round on the device fails at once.
    pub fn set_storage_lost(&self, is_lost: bool) -> Result<()> {
        let (here, away) = (self.volume(), self.volume().with_extension("lost"));
        Ok(if is_lost { fs::rename(here, away) } else { fs::rename(away, here) }?)
    }

    pub fn wait_until_protected(&self) -> Result<()> {
        wait_for("every node to be protected", PATIENCE, || {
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

    /// The observers, and the rest.
    pub fn by_duty(&self) -> Result<(Vec<&Machine>, Vec<&Machine>)> {
        let role = self
            .api
            .get(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles/sbd-observers"))?;
        let names = role["rules"][0]["resourceNames"].as_array().context("there are no observers")?;
        Ok(self.machines.iter().partition(|it| names.iter().any(|name| *name == *it.name)))
    }

    /// Waits until just these nodes stand released, and have no pods left.
    pub fn wait_for_release(&self, victims: &[&Machine]) -> Result<Vec<Release>> {
        let statuses = wait_for("the release", PATIENCE, || {
            // A list is costly, and the times are taken from the statuses.
            sleep(Duration::from_secs(2));
            let list = self.api.get(&format!("/apis/{API_VERSION}/storagebasedremediations"))?;
            let all = list["items"].as_array().into_iter().flatten().map(|it| &it["status"]);
            let released: Vec<_> = all.filter(|it| it["reason"] == "Released").cloned().collect();
            ensure!(released.len() >= victims.len(), "{} are released", released.len());
            Ok(Some(released))
        })?;
        let releases = statuses.iter().map(|status| {
            let victim = victims
                .iter()
                .find(|it| status["nodeName"] == *it.name)
                .with_context(|| format!("a live node was released: {status}"))?;
            ensure!(victim.pods(&self.api)? == 0, "{} was released with pods left", victim.name);
            let (proven, released) =
                (seconds(&status["evidence"]["provenAt"])?, seconds(&status["releasedAt"])?);
            Ok(Release { node: victim.name.clone(), proven, released })
        });
        releases.collect()
    }

    /// Boots nodes that were released, and gives them pods again.
    pub fn revive(&self, victims: &[&Machine]) -> Result<()> {
        for_each(victims, |it| it.boot(self))?;
        for_each(victims, |victim| {
            wait_for("its taints to go", PATIENCE, || {
                let node = self.api.get(&format!("/api/v1/nodes/{}", victim.name))?;
                let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
                Ok(taints.all(|it| it["effect"] != "NoExecute").then_some(()))
            })?;
            victim.fill(&self.api)
        })?;
        self.wait_until_protected()
    }

    pub fn resets(&self) -> usize {
        self.machines.iter().map(Machine::resets).sum()
    }
}
