//! Wraps runc on a node, and edits each container's spec before runc sees it. Without this, a privileged pod
//! would get the real kernel's /proc and /sys writable, including `sysrq-trigger`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub fn run(arguments: &[OsString]) -> Result<()> {
    match arguments.iter().skip_while(|argument| *argument != "--bundle").nth(1) {
        Some(bundle) => {
            let path = Path::new(bundle).join("config.json");
            let mut spec = serde_json::from_slice(&fs::read(&path)?)?;
            guard(&mut spec)?;
            fs::write(path, spec.to_string())?;
        }
        None => ensure!(
            !arguments
                .iter()
                .any(|argument| argument == "create" || argument == "run" || argument == "restore"),
            "runc was called without --bundle, so the lab cannot add its guards to the container"
        ),
    }
    Err(Command::new("/lab/bin/runc").args(arguments).exec().into())
}

/// Makes /proc and /sys read-only in a container's spec, and masks `sysrq-trigger`.
fn guard(spec: &mut Value) -> Result<()> {
    append(&mut spec["linux"]["readonlyPaths"], "/proc")?;
    append(&mut spec["linux"]["maskedPaths"], "/proc/sysrq-trigger")?;
    for mount in spec["mounts"].as_array_mut().into_iter().flatten().filter(|mount| mount["type"] == "sysfs")
    {
        mount["options"] = json!(["nosuid", "noexec", "nodev", "ro"]);
    }
    Ok(())
}

fn append(list: &mut Value, path: &str) -> Result<()> {
    if list.is_null() {
        *list = json!([]);
    }
    list.as_array_mut().context("the container's paths are not a list")?.push(path.into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_privileged_container_loses_sysrq_and_its_writable_kernel_files() {
        let mut spec = json!({"linux": {}, "mounts": [{"type": "sysfs", "options": ["rw"]}]});
        guard(&mut spec).unwrap();
        assert_eq!(
            spec["linux"],
            json!({"readonlyPaths": ["/proc"], "maskedPaths": ["/proc/sysrq-trigger"]})
        );
        assert_eq!(spec["mounts"][0]["options"], json!(["nosuid", "noexec", "nodev", "ro"]));
    }
}
