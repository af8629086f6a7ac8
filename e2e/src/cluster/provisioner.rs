//! The storage class `shared`: each claim gets a new directory of the shared storage.

use std::fs::{self, Permissions};
use std::io::BufReader;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Deserializer, Value, json};

use crate::node::SHARED_STORAGE;
use crate::paths::LabDir;
use crate::{Kubectl, STORAGE_CLASS};

pub fn create_class(kubectl: &Kubectl) -> Result<()> {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": STORAGE_CLASS},
        "provisioner": "lab.invalid/shared",
    });
    kubectl.apply(&class.to_string())
}

pub fn serve(dir: &LabDir, kubectl: &Kubectl) {
    loop {
        if let Err(error) = watch(dir, kubectl) {
            eprintln!("provisioner: {error:#}");
        }
        sleep(Duration::from_secs(2));
    }
}

fn watch(dir: &LabDir, kubectl: &Kubectl) -> Result<()> {
    let arguments = ["get", "pvc", "--all-namespaces", "--watch", "--output-watch-events", "--output=json"];
    let mut watch =
        kubectl.command()?.args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let events = BufReader::new(watch.stdout.take().context("kubectl has no output")?);
    let result = Deserializer::from_reader(events).into_iter().try_for_each(|it| handle(dir, kubectl, &it?));
    watch.kill()?;
    watch.wait()?;
    result
}

fn handle(dir: &LabDir, kubectl: &Kubectl, event: &Value) -> Result<()> {
    let (metadata, spec) = (&event["object"]["metadata"], &event["object"]["spec"]);
    if spec["storageClassName"] != STORAGE_CLASS || spec["volumeMode"] == "Block" {
        return Ok(());
    }
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|it| metadata[it].as_str().unwrap_or_default());
    let volume = format!("pvc-{uid}");
    let (backing, link) = (dir.volumes().join(&volume), dir.claim(namespace, name));
    if event["type"] == "DELETED" {
        fs::remove_file(link).ok();
        return kubectl.run(&["delete", "pv", &volume, "--wait=false", "--ignore-not-found"]).map(drop);
    }
    if spec["volumeName"].is_string() {
        return Ok(());
    }
    fs::create_dir_all(&backing)?;
    fs::set_permissions(&backing, Permissions::from_mode(0o777))?;
    fs::create_dir_all(link.parent().context("a claim has no namespace")?)?;
    fs::remove_file(&link).ok();
    symlink(&backing, &link)?;
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume},
        "spec": {
            "storageClassName": STORAGE_CLASS,
            "accessModes": spec["accessModes"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": {"namespace": namespace, "name": name, "uid": uid},
            "hostPath": {"path": format!("{SHARED_STORAGE}/{volume}")},
        },
    });
    kubectl.apply(&volume.to_string())
}
