//! The provisioner of the lab's storage classes. Each claim gets a new directory on the shared storage, or a
//! new Block volume.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::BufReader;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Deserializer, Value, json};

use super::block_volumes::BlockVolume;
use crate::node::{DISKS, SHARED_STORAGE};
use crate::paths::LabDir;
use crate::{Kubectl, STORAGE_CLASS};

/// The name of each storage class, and the sector size of its Block volumes.
const CLASSES: [(&str, u16); 2] = [(STORAGE_CLASS, 512), ("shared-4k", 4096)];

/// The Block volumes, by the name of their PersistentVolume. Each is kept until the lab ends, because a node
/// may still use its device number.
type BlockVolumes = HashMap<String, BlockVolume>;

pub fn create_classes(kubectl: &Kubectl) -> Result<()> {
    let classes = CLASSES.map(|(name, _)| {
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": name},
            "provisioner": "lab.invalid/shared",
        })
    });
    kubectl.apply(&json!({"apiVersion": "v1", "kind": "List", "items": classes}).to_string())
}

/// Watches claims and provisions their volumes until the lab ends.
pub fn serve(dir: &LabDir, kubectl: &Kubectl) {
    let mut disks = BlockVolumes::new();
    loop {
        if let Err(error) = watch_claims(dir, kubectl, &mut disks) {
            eprintln!("provisioner: {error:#}");
        }
        sleep(Duration::from_secs(2));
    }
}

/// Handles the events of one `kubectl get --watch`, until it ends or an event fails.
fn watch_claims(dir: &LabDir, kubectl: &Kubectl, disks: &mut BlockVolumes) -> Result<()> {
    let arguments = ["get", "pvc", "--all-namespaces", "--watch", "--output-watch-events", "--output=json"];
    let mut watch =
        kubectl.command()?.args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let events = BufReader::new(watch.stdout.take().context("kubectl has no output")?);
    let result = Deserializer::from_reader(events)
        .into_iter()
        .try_for_each(|event| handle_event(dir, kubectl, disks, &event?));
    watch.kill()?;
    watch.wait()?;
    result
}

/// Handles one watch event: creates the volume of a new claim, or deletes the volume of a deleted one.
fn handle_event(dir: &LabDir, kubectl: &Kubectl, disks: &mut BlockVolumes, event: &Value) -> Result<()> {
    let (metadata, spec) = (&event["object"]["metadata"], &event["object"]["spec"]);
    let Some((class, sector_bytes)) = CLASSES.into_iter().find(|(name, _)| spec["storageClassName"] == *name)
    else {
        return Ok(());
    };
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|field| metadata[field].as_str().unwrap_or_default());
    let volume = format!("pvc-{uid}");
    let (backing, link) = (dir.volumes().join(&volume), dir.claim(namespace, name));
    if event["type"] == "DELETED" {
        fs::remove_file(link).ok();
        return kubectl.run(&["delete", "pv", &volume, "--wait=false", "--ignore-not-found"]).map(drop);
    }
    // The claim already has a volume.
    if spec["volumeName"].is_string() {
        return Ok(());
    }
    fs::create_dir_all(&backing)?;
    fs::set_permissions(&backing, Permissions::from_mode(0o777))?;
    fs::create_dir_all(link.parent().context("a claim has no namespace")?)?;
    fs::remove_file(&link).ok();
    symlink(&backing, &link)?;
    let mut object = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume},
        "spec": {
            "storageClassName": class,
            "volumeMode": spec["volumeMode"],
            "accessModes": spec["accessModes"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": {"namespace": namespace, "name": name, "uid": uid},
        },
    });
    if spec["volumeMode"] == "Block" {
        if !disks.contains_key(&volume) {
            let disk = BlockVolume::create(
                &backing.join("sbd-device"),
                sector_bytes,
                &dir.block_devices().join(&volume),
            )?;
            disks.insert(volume.clone(), disk);
        }
        // Kubernetes requires a node affinity on a `local` volume, so give it one that matches every node.
        let every_node =
            json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]);
        object["spec"]["local"] = json!({"path": format!("{DISKS}/{volume}")});
        object["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": every_node}});
    } else {
        object["spec"]["hostPath"] = json!({"path": format!("{SHARED_STORAGE}/{volume}")});
    }
    kubectl.apply(&object.to_string())
}
