//! The steps of one node's failure, failover and recovery.

use anyhow::{Result, ensure};
use sbd_e2e::{Lab, Node, Workload};
use serde_json::{Value, json};

use crate::support::{WAIT_LIMIT, wait_until_protected};

/// A node that is about to fail, with a workload of its own.
pub struct Victim<'a> {
    lab: &'a Lab,
    node: Node,
    workload: Workload<'a>,
    /// Tells this failure's remediation from the node's earlier ones.
    boot: Value,
}

impl<'a> Victim<'a> {
    pub fn with_workload(lab: &'a Lab, node: Node, name: &str) -> Result<Self> {
        let workload = Workload::start(lab, name, 1, node)?;
        ensure!(workload.latest_run(0)?.node == node, "the workload {name} did not start on {node}");
        let boot = lab.kubectl().object(&format!("node/{node}"))?["status"]["nodeInfo"]["bootID"].take();
        Ok(Self { lab, node, workload, boot })
    }

    pub fn lose_power(&self) -> Result<()> {
        self.lab.power_off(self.node)
    }

    pub fn request_fencing(&self) -> Result<()> {
        self.lab.kubectl().request_remediation(self.node, json!({"reason": "ManualFencing"}))
    }

    /// Waits until an observer has proven the node dead and its pod runs elsewhere. Returns the
    /// remediation's status.
    pub fn wait_for_failover(&self) -> Result<Value> {
        let status = self.wait_for_status(|status| status["releasedAt"].is_string())?;
        ensure!(status["evidence"]["observer"].is_string(), "no observer made the proof: {status}");
        self.workload.wait_until_moved(0, self.node, WAIT_LIMIT)?;
        Ok(status)
    }

    pub fn power_on_and_recover(&self) -> Result<()> {
        self.lab.power_on(self.node)?;
        self.wait_for_recovery()
    }

    /// Waits until the remediation has finished, and the node is back in service.
    pub fn wait_for_recovery(&self) -> Result<()> {
        self.wait_for_status(|status| status["reason"] == "Recovered")?;
        let (kubectl, name) = (self.lab.kubectl(), self.node);
        let spec = &kubectl.object(&format!("node/{name}"))?["spec"];
        let is_in_service = spec["unschedulable"].is_null() && !kubectl.is_out_of_service(name)?;
        ensure!(is_in_service, "{name} is still cordoned or tainted: {spec}");
        wait_until_protected(self.lab)
    }

    fn wait_for_status(&self, is_reached: impl Fn(&Value) -> bool) -> Result<Value> {
        self.lab
            .kubectl()
            .wait_for_remediation(self.node, |status| status["bootID"] == self.boot && is_reached(status))
    }
}
