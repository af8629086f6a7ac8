//! Checks the Secret with the peers' keys. All configs share it, so one test takes it through its whole life.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use sbd_api::lease::Finding;
use sbd_api::names::ROTATE_KEY;
use sbd_api::peers::{KEY_FILE, KEY_SECRET, KeyRing};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{holds_for, wait_for};
use sbd_protocol::record;
use serde_json::{Value, json};

use crate::fake_agents::{Agents, boot_of, wait_for_message};
use crate::fixture::*;

fn read_ring() -> Result<KeyRing> {
    let secret = kubectl().read(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/{KEY_SECRET}"))?;
    let mut data = serde_json::from_value::<Secret>(secret)?.data.unwrap_or_default();
    Ok(record::decode(str::from_utf8(&data.remove(KEY_FILE).context("the Secret has no keys")?.0)?)?)
}

fn wait_for_generation(generation: u64) -> Result<Vec<String>> {
    wait_for(&format!("generation {generation} of the keys"), WAIT_LIMIT, || {
        Ok(Some(read_ring()?).filter(|ring| ring.generation == generation).map(|ring| ring.keys))
    })
}

fn overwrite(text: &str) -> Result<()> {
    kubectl().merge(&format!("secret/{KEY_SECRET}"), json!({"stringData": {KEY_FILE: text}}))
}

#[test]
fn the_key_is_created_rotated_without_locking_out_a_live_node_and_repaired() -> Result<()> {
    let (_, agents) = Agents::create::<4>("keys", json!({}))?;
    kubectl().wait_until("daemonset/sbd-agent-keys", |_| true)?;
    let first = read_ring()?;
    ensure!(first.generation == 1 && first.keys.len() == 1);
    let agents = agents.run(|_, agent| agent.peers().key_generation = Some(1))?;
    agents.name_peers()?;
    wait_for_message("keys", "PeersReady", "PeersInUse", "4 of 4 nodes")?;
    wait_for_message("keys", "PeerKeyReady", "KeyInUse", "generation 1")?;
    let take = |generation| agents.edit(|_, agent| agent.peers().key_generation = Some(generation));

    // keys-3 has lost the API, and stays on the first generation.
    agents.edit_one(3, |agent| agent.is_silent = true)?;
    kubectl().run(&["annotate", "secret", KEY_SECRET, "-n", NAMESPACE, &format!("{ROTATE_KEY}=true")])?;
    let added = wait_for_generation(2)?;
    ensure!(added.len() == 2 && added[0] == first.keys[0] && added[1] != added[0]);
    take(2)?;
    wait_for_message("keys", "PeerKeyReady", "KeyRotating", "waiting for keys-3 to report generation 2")?;
    // This is longer than the operator waits for a heartbeat.
    holds_for("the rotation waits", Duration::from_secs(45), || {
        ensure!(read_ring()?.generation == 2);
        Ok(())
    })?;

    let dead = (agents.slot(3)?, Finding::Dead(boot_of(3)));
    agents.edit_one(0, |agent| agent.report.findings = Some([dead].into()))?;
    ensure!(wait_for_generation(3)? == [added[1].clone(), added[0].clone()]);
    wait_for_message("keys", "PeerKeyReady", "KeyRotating", "before the old key is removed")?;
    take(3)?;
    ensure!(wait_for_generation(4)? == added[1..]);
    take(4)?;
    wait_for_message("keys", "PeerKeyReady", "KeyInUse", "generation 4")?;

    // A repair puts the agents' key back, and begins a rotation.
    kubectl().run(&["delete", "secret", KEY_SECRET, "-n", NAMESPACE])?;
    let repaired = wait_for_generation(5)?;
    ensure!(repaired.len() == 2 && repaired[0] == added[1]);
    for damage in ["not JSON", r#"{"version":1,"generation":9,"keys":["short"]}"#, &record::encode(&first)] {
        overwrite(damage)?;
        ensure!(wait_for_generation(5)? == repaired, "after {damage:.30}");
    }
    wait_for("the Event", WAIT_LIMIT, || {
        let selector = "--field-selector=reason=KeyRepaired,involvedObject.name=keys";
        Ok(kubectl().get(&["events", "-n", NAMESPACE, selector])?["items"].get(0).map(drop))
    })?;

    agents.edit_one(1, |agent| {
        (agent.peers().address, agent.peers().problem) = (None, Some("the port is in use".into()));
    })?;
    wait_for_message("keys", "PeersReady", "PeerPortUnavailable", "on keys-1, the port is in use").map(drop)
}

#[test]
fn an_agent_gets_the_keys_only_as_an_optional_volume_and_the_operator_may_write_no_other_secret() -> Result<()>
{
    Agents::create::<1>("mount", json!({}))?;
    let pod = kubectl().wait_until("daemonset/sbd-agent-mount", |_| true)?["spec"]["template"]["spec"].take();
    let named = |list: &Value, name: &str| {
        list.as_array().into_iter().flatten().find(|entry| entry["name"] == name).cloned().unwrap_or_default()
    };
    let (secret, container) = (named(&pod["volumes"], "peer-keys")["secret"].take(), &pod["containers"][0]);
    ensure!(secret["secretName"] == KEY_SECRET && secret["optional"] == true, "{secret}");
    let directory = named(&container["volumeMounts"], "peer-keys")["mountPath"].take();
    let path = format!("{}/{KEY_FILE}", directory.as_str().context("the keys are not mounted")?);
    ensure!(named(&container["env"], "SBD_PEER_KEYS")["value"] == path, "{container}");
    ensure!(named(&container["env"], "SBD_NODE_IP")["valueFrom"]["fieldRef"]["fieldPath"] == "status.hostIP");

    let may = |user: &str, request: &str| {
        let command =
            format!("auth can-i {request} -n {NAMESPACE} --as=system:serviceaccount:{NAMESPACE}:{user}");
        kubectl().output(&Vec::from_iter(command.split(' ')), None).map(|output| output.status.success())
    };
    ensure!(
        may("sbd-operator", "patch secret/sbd-peer-keys")? && !may("sbd-agent", "get secret/sbd-peer-keys")?
    );
    for request in ["create secrets", "list secrets", "patch secret/sbd-etcd", "get secret/other"] {
        ensure!(!may("sbd-operator", request)?, "the operator may {request}");
    }
    Ok(())
}
