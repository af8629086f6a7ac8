//! Imports the lab's image archives into a node's containerd.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::config::snapshotter;
use crate::process::CommandExt;
use crate::release;

/// Imports each archive that is new, or has changed since this node last imported it.
pub fn import() -> Result<()> {
    for entry in fs::read_dir("/lab/images")? {
        let entry = entry?;
        let (archive, file) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if !file.ends_with(".tar") {
            continue;
        }
        let Ok(metadata) = entry.metadata() else { continue };
        // A release's image is named here. The other archives hold their own names.
        let name = release::image_of_archive(&file);
        // The stamp file holds the modification time of the archive that was last imported.
        let (stamp, version) = (format!("/var/lib/{file}.imported"), format!("{:?}", metadata.modified()?));
        if fs::read_to_string(&stamp).is_ok_and(|imported| imported == version) {
            continue;
        }
        Command::new("ctr")
            .args(["--namespace=k8s.io", "images", "import", "--snapshotter", snapshotter()?])
            .args(name.map(|name| format!("--index-name={name}")))
            .arg(archive)
            .run()?;
        fs::write(stamp, version)?;
    }
    Ok(())
}
