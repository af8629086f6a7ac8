//! Turns peers on in a simulated cluster. It has no real kubelet, so this code gives the agents their key.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sbd_api::peers::{KEY_FILE, KEY_SECRET, KeyRing};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use sbd_protocol::peer::Key;
use sbd_protocol::record;
use serde_json::json;

use super::{SETTLE_TIME, SimulatedCluster, WAIT_LIMIT};

impl SimulatedCluster {
    /// Sets `peerWitness`, and waits until every node relies on its peers.
    pub fn turn_peers_on(&self) -> Result<()> {
        let kubectl = self.control_plane.kubectl();
        kubectl.merge("sbdconfig/default", json!({"spec": {"peerWitness": true}}))?;
        let template = format!(r#"--template={{{{index .data "{KEY_FILE}" | base64decode}}}}"#);
        let keys = wait_for("the peers' key", WAIT_LIMIT, || {
            kubectl.run(&["get", "secret", KEY_SECRET, "-n", NAMESPACE, &template]).map(Some)
        })?;
        // An agent must not read half of the file.
        let unfinished = self.key_file().with_extension("new");
        fs::write(&unfinished, keys)?;
        fs::rename(unfinished, self.key_file())?;
        self.copy_real_agent()?;
        wait_for("every node to rely on peers", WAIT_LIMIT, || {
            Ok((self.config()?["status"]["nodesWithPeers"] == self.machines.len()).then_some(()))
        })?;
        std::thread::sleep(SETTLE_TIME);
        Ok(())
    }

    pub(super) fn key_file(&self) -> PathBuf {
        self.control_plane.dir().join(KEY_FILE)
    }

    /// Returns the key with which the agents send their datagrams.
    pub(super) fn peer_key(&self) -> Result<Key> {
        let ring: KeyRing = record::decode(&fs::read_to_string(self.key_file())?)?;
        ring.keys.first().and_then(|key| Key::new(key.as_bytes())).context("there is no valid key")
    }
}
