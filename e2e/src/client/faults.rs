//! One method of [`Cluster`] for each [`Fault`], so that a scenario reads like the `lab` command line.

use anyhow::Result;

use crate::{
    ApiAction, Cluster, Fault, KubeletAction, Node, Nodes, Power, StorageMode, WatchdogMode, Witness,
};

impl Cluster {
    pub fn power_off(&self, node: Node) -> Result<()> {
        self.inject(Fault::Power { state: Power::Off, node })
    }

    pub fn power_on(&self, node: Node) -> Result<()> {
        self.inject(Fault::Power { state: Power::On, node })
    }

    pub fn freeze(&self, node: Node) -> Result<()> {
        self.inject(Fault::Freeze { node })
    }

    pub fn thaw(&self, node: Node) -> Result<()> {
        self.inject(Fault::Thaw { node })
    }

    pub fn cut(&self, nodes: impl Into<Nodes>, witness: Witness) -> Result<()> {
        self.inject(Fault::Cut { nodes: nodes.into(), witness })
    }

    pub fn heal(&self, nodes: impl Into<Nodes>, witness: Witness) -> Result<()> {
        self.inject(Fault::Heal { nodes: nodes.into(), witness })
    }

    pub fn boot_delay(&self, node: Node, seconds: u32) -> Result<()> {
        self.inject(Fault::BootDelay { node, seconds })
    }

    pub fn storage(&self, nodes: impl Into<Nodes>, mode: StorageMode) -> Result<()> {
        self.inject(Fault::Storage { nodes: nodes.into(), mode })
    }

    pub fn api(&self, action: ApiAction) -> Result<()> {
        self.inject(Fault::Api { action })
    }

    pub fn kubelet(&self, node: Node, action: KubeletAction) -> Result<()> {
        self.inject(Fault::Kubelet { node, action })
    }

    pub fn watchdog(&self, node: Node, mode: WatchdogMode) -> Result<()> {
        self.inject(Fault::Watchdog { node, mode })
    }
}
