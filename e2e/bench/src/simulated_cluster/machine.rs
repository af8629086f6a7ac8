//! One simulated node: the image's agent as a process with its own emulated watchdog or a stand-in for it,
//! and a fake kubelet.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{ResetDevices, append_to, paths, sum_metric, wait_for};
use serde_json::{Value, json};

use super::stand_in::StandIn;
use super::{ApiClient, Layout, PODS_PER_NODE, SimulatedCluster, WAIT_LIMIT};

/// Each agent listens on this port plus its node's number.
const FIRST_PORT: usize = 20_000;
const KUBELET_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub struct Machine {
    pub name: String,
    pub(super) number: usize,
    kubelet_interval: Duration,
    /// This is `None` if the node runs the real agent.
    pub(super) stand_in: Option<StandIn>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_on: bool,
    /// Whether the kubelet's last sync failed to reach the API server.
    is_cut_off: bool,
    agent: Option<Child>,
    reset_devices: Option<ResetDevices>,
    resets: usize,
}

impl Machine {
    pub fn new(number: usize, layout: Layout) -> Self {
        let name = format!("node-{number:04}");
        let stand_in = (number >= layout.real_agents).then(|| StandIn::new(&name));
        Self {
            name,
            number,
            kubelet_interval: layout.kubelet_interval(number),
            stand_in,
            state: Arc::default(),
        }
    }

    /// Whether the node runs the real agent.
    pub fn is_real(&self) -> bool {
        self.stand_in.is_none()
    }

    /// Creates the Node and its kubelet's Lease. A stand-in boots at once, which saves a write. A node with the real
    /// agent has no boot id yet.
    pub fn register(&self, api: &ApiClient) -> Result<()> {
        let mut boot_id = String::new();
        if let Some(stand_in) = &self.stand_in {
            boot_id = new_boot_id()?;
            stand_in.boot(boot_id.parse()?);
        }
        let labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": self.name, "node-role.kubernetes.io/worker": ""});
        let metadata = json!({"name": self.name, "labels": labels});
        api.create("/api/v1/nodes", &json!({"metadata": metadata, "status": self.status(&boot_id)}))?;
        // A kubelet renews four times in this duration. Without it, a slow one would pass for stopped.
        let seconds = 4 * self.kubelet_interval.as_secs();
        let spec = json!({"holderIdentity": self.name, "leaseDurationSeconds": seconds, "renewTime": now()});
        api.create(KUBELET_LEASES, &json!({"metadata": {"name": self.name}, "spec": spec}))?;
        self.state.lock().is_on = true;
        Ok(())
    }

    /// Returns a Node status that is about as large as a real one. As in a real one, most of it is the list
    /// of images.
    fn status(&self, boot_id: &str) -> Value {
        let capacity = json!({"pods": "110", "cpu": "64", "memory": "256Gi"});
        let image = |index| json!({"names": [format!("lab.invalid/image-{index}@sha256:{index:064}")], "sizeBytes": 100_000_000});
        let images: Vec<_> = (0..PODS_PER_NODE).map(image).collect();
        json!({"nodeInfo": {"bootID": boot_id}, "allocatable": capacity, "capacity": capacity, "conditions": [ready_condition()], "images": images})
    }

    /// Posts a new boot id, and starts the agent with a new watchdog and a token for this node.
    pub fn boot(&self, cluster: &SimulatedCluster) -> Result<()> {
        let boot_id = new_boot_id()?;
        cluster.api.merge(
            &format!("/api/v1/nodes/{}/status", self.name),
            &json!({"status": self.status(&boot_id)}),
        )?;
        if let Some(stand_in) = &self.stand_in {
            stand_in.boot(boot_id.parse()?);
            self.state.lock().is_on = true;
            return Ok(());
        }
        let bound_object = json!({"apiVersion": "v1", "kind": "Node", "name": self.name});
        let request = json!({"spec": {"expirationSeconds": 86_400, "boundObjectRef": bound_object}});
        let answer = cluster
            .api
            .create(&format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/sbd-agent/token"), &request)?;
        let answer: Value = serde_json::from_str(&answer)?;
        let kubeconfig =
            cluster.control_plane.kubeconfig_for(answer["status"]["token"].as_str().context("no token")?)?;

        let dir = cluster.control_plane.dir().join(&boot_id);
        let state = self.state.clone();
        // The callback must not wait for the agent to exit. It runs with the devices' lock held, and the
        // agent may be waiting for that lock.
        let reset_devices = ResetDevices::mount(&dir.join("dev"), move |_| {
            let mut state = state.lock();
            (state.is_on, state.resets) = (false, state.resets + 1);
            if let Some(agent) = &mut state.agent {
                agent.kill().ok();
            }
        })?;
        fs::write(dir.join("boot_id"), &boot_id)?;
        let log = append_to(&cluster.logs.join(format!("{}.log", self.name)))?;
        let agent = Command::new(paths::shipped_binary("sbd-agent"))
            .current_dir(&dir)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .envs([("NODE_NAME", &*self.name), ("POD_NAMESPACE", NAMESPACE), ("POD_UID", &boot_id)])
            .env("SBD_NODE_IP", "127.0.0.1")
            .env("SBD_PEER_KEYS", cluster.key_file())
            .args("--config=default --dev-dir=dev --sysrq-path=dev/sysrq-trigger --state-dir=run --boot-id-path=boot_id".split(' '))
            .args(["--device-uuid", &cluster.device_uuid, "--device"])
            .arg(cluster.device())
            .arg(format!("--listen=127.0.0.1:{}", FIRST_PORT + self.number))
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mut state = self.state.lock();
        (state.is_on, state.agent, state.reset_devices) = (true, Some(agent), Some(reset_devices));
        Ok(())
    }

    pub fn wait_until_armed(&self) -> Result<()> {
        wait_for(&format!("{} to arm", self.name), WAIT_LIMIT, || {
            Ok((sum_metric(&self.get_from_agent("/metrics")?, "sbd_agent_armed")? > 0.0).then_some(()))
        })
    }

    pub fn power_off(&self) -> Result<()> {
        let mut state = self.state.lock();
        let (agent, reset_devices) = (state.agent.take(), state.reset_devices.take());
        state.is_on = false;
        // Unlock first: dropping the devices takes their lock, and their reset callback takes this one.
        drop(state);
        drop(reset_devices);
        if let Some(stand_in) = &self.stand_in {
            return stand_in.power_off();
        }
        let mut agent = agent.context("the node is already off")?;
        Ok(agent.kill().and_then(|()| agent.wait()).map(drop)?)
    }

    /// Returns the process id of the worker of each machine's agent.
    pub fn pids(machines: &[&Self]) -> Result<Vec<u32>> {
        let supervisors = machines.iter().map(|machine| machine.state.lock().agent.as_ref().map(Child::id));
        let supervisors: Option<Vec<_>> = supervisors.collect();
        crate::resource_usage::workers_of(&supervisors.context("a node is off, or has a stand-in")?)
    }

    pub fn resets(&self) -> usize {
        self.state.lock().resets
    }

    /// Does what a kubelet does every 10 s: renews its Lease and probes the agent. After an API outage, it
    /// also reports the node Ready again.
    pub fn run_kubelet_sync(&self, api: &ApiClient) -> Result<()> {
        if !self.state.lock().is_on {
            return Ok(());
        }
        // Set the flag first, so that it stays set if a call below fails.
        let was_cut_off = std::mem::replace(&mut self.state.lock().is_cut_off, true);
        api.merge(&format!("{KUBELET_LEASES}/{}", self.name), &json!({"spec": {"renewTime": now()}}))?;
        if was_cut_off {
            api.merge(
                &format!("/api/v1/nodes/{}/status", self.name),
                &json!({"status": {"conditions": [ready_condition()]}}),
            )?;
        }
        self.state.lock().is_cut_off = false;
        if self.is_real() { self.get_from_agent("/readyz").map(drop) } else { Ok(()) }
    }

    /// Sends an HTTP GET to the agent, and returns the whole response.
    pub fn get_from_agent(&self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, u16::try_from(FIRST_PORT + self.number)?))?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    }
}

fn new_boot_id() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().into())
}

fn ready_condition() -> Value {
    json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now())})
}

/// Returns the current time in the format of a Lease, with microseconds.
pub(super) fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
