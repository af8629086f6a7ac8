//! Checks that the SBD device grows when a node's slot is past its end, as in a cluster of over 4,096 nodes.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use sbd_api::lease::{Annotation, Assignment};
use sbd_e2e::{Lab, Node};
use sbd_protocol::device::{Header, MAX_SLOTS, RECORD_BYTES, SLOTS};
use sbd_protocol::{State, record};
use serde_json::{Value, json};

use super::{WAIT_LIMIT, eventually, expect};
use crate::support::{node_without_leader, promise, short_timeout_lab, wait_until_protected, workload_on};

#[test]
fn a_file_grows_for_a_node_in_the_last_slot_which_then_fails_over() -> Result<()> {
    grows_and_fails_over(json!({}))
}

#[test]
fn a_disk_with_large_sectors_grows_for_a_node_in_the_last_slot_which_then_fails_over() -> Result<()> {
    grows_and_fails_over(json!({"sharedStorageClass": "shared-4k", "sharedStorageVolumeMode": "Block"}))
}

fn grows_and_fails_over(spec: Value) -> Result<()> {
    let lab = short_timeout_lab(spec)?;
    let (node, last_slot) = (node_without_leader(&lab)?, MAX_SLOTS - 1);
    let workload = workload_on(&lab, node)?;
    assert_eq!(header(&lab)?.slots, SLOTS);

    assign_slot(&lab, node, last_slot)?;
    eventually("the node to arm in its new slot", || {
        let promise = promise(&lab, node)?;
        ensure!((promise.seat.slot, promise.state) == (last_slot, State::Armed), "{promise:?}");
        Ok(())
    })?;
    wait_until_protected(&lab)?;
    assert_eq!(header(&lab)?.slots, MAX_SLOTS);
    expect(&lab, &format!("device dump {}", lab.device_path()?.display()), 0, "4 of 8000 in use")?;
    expect(&lab, "drill", 0, "answered")?;

    lab.power_off(node)?;
    workload.wait_until_moved(0, node, WAIT_LIMIT)?;
    lab.finish(&[])
}

/// The operator lets a node keep any slot that its Lease names.
fn assign_slot(lab: &Lab, node: Node, slot: u16) -> Result<()> {
    let object = format!("lease/{node}");
    let lease = lab.kubectl().object(&object)?;
    let old = record::decode(lease["metadata"]["annotations"][Assignment::KEY].as_str().unwrap_or_default())?;
    let annotations = json!({ Assignment::KEY: Assignment { slot, ..old }.encode() });
    lab.kubectl().merge(&object, json!({"metadata": {"annotations": annotations}}))
}

fn header(lab: &Lab) -> Result<Header> {
    let mut sector = [0; RECORD_BYTES];
    File::open(lab.device_path()?)?.read_exact(&mut sector)?;
    Ok(Header::decode(&sector)?)
}
