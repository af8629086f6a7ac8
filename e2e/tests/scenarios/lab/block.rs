//! Checks `sharedStorageVolumeMode: Block`, with the operator's DaemonSet and real kubelets.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use sbd_e2e::Node::N2;
use sbd_e2e::product::{self, API_VERSION, NAMESPACE};
use sbd_e2e::{Lab, Workload};
use serde_json::json;

use super::{WAIT_LIMIT, eventually};

/// Returns the sector size that the agents detected and wrote in the device's header.
fn sector_bytes(device: &Path) -> Result<u32> {
    let mut header = [0; 16];
    File::open(device)?.read_exact(&mut header)?;
    ensure!(header.starts_with(b"SBD_SBD_"), "the device is not formatted");
    Ok(u32::from_be_bytes(header[12..].try_into()?))
}

fn has_loop_device_under(dir: &Path) -> Result<bool> {
    let backing = |device: fs::DirEntry| fs::read_to_string(device.path().join("loop/backing_file")).ok();
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    Ok(fs::read_dir("/sys/block")?.flatten().filter_map(backing).any(|file| file.contains(&*name)))
}

#[test]
fn block_volumes_of_both_sector_sizes_protect_the_nodes() -> Result<()> {
    let spec = |class| json!({"sharedStorageClass": class, "sharedStorageVolumeMode": "Block"});
    let lab = Lab::with_config(spec("shared"))?;
    let kubectl = lab.kubectl();
    ensure!(sector_bytes(&lab.device_path()?)? == 512);

    product::configure(&lab, spec("shared-4k"))?;
    eventually("the move to a disk with 4096-byte sectors", || {
        let config = kubectl.get(&["sbdconfig", "default", "-n", NAMESPACE])?;
        let volume =
            lab.volume_path(NAMESPACE, config["status"]["claimName"].as_str().unwrap_or_default())?;
        Ok(sector_bytes(&volume.join("sbd-device"))? == 4096)
    })?;
    product::wait_until_ready(&lab)?;
    // The first claim is deleted only after every kubelet has unmapped its volume.
    eventually("the first claim to go", || Ok(lab.device_path().is_err()))?;

    let db = Workload::start(&lab, "db", 1, N2)?;
    let metadata = json!({"name": "n2", "namespace": NAMESPACE});
    let remediation = json!({"apiVersion": API_VERSION, "kind": "StorageBasedRemediation", "metadata": metadata, "spec": {}});
    kubectl.apply(&remediation.to_string())?;
    db.wait_until_moved(0, N2, WAIT_LIMIT)?;

    let dir = lab.dir().to_owned();
    ensure!(has_loop_device_under(&dir)?);
    lab.finish(&[N2])?;
    eventually("the loop devices to be freed", || Ok(!has_loop_device_under(&dir)?))
}
