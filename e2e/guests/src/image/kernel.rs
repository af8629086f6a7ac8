//! Decompresses Debian's kernel to a plain `vmlinux` once, because an emulated CPU would take seconds to do
//! that at each boot.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use sbd_e2e::paths;

use super::files_under;
use crate::process::run;

/// This and [`PAYLOAD_OFFSET`] are the offsets of two fields in the header of the x86 boot protocol.
const SETUP_SECTORS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;

/// Returns the path of `vmlinux` in the unpacked Debian `packages`, and creates the file if it is missing.
pub fn unpack(packages: &Path) -> Result<PathBuf> {
    let vmlinux = packages.join("vmlinux");
    if vmlinux.exists() {
        return Ok(vmlinux);
    }
    let is_kernel = |path: &PathBuf| path.to_string_lossy().contains("/vmlinuz-");
    let image = files_under(&packages.join("boot"))?.into_iter().find(is_kernel);
    let image = fs::read(image.context("the kernel's package has no vmlinuz")?)?;
    let offset = u32::from_le_bytes(image[PAYLOAD_OFFSET..][..4].try_into()?);
    // The compressed kernel is `offset` bytes after the boot sector and the setup sectors.
    let start = (usize::from(image[SETUP_SECTORS]) + 1) * 512 + usize::try_from(offset)?;

    let (mut payload, plain) = (tempfile::tempfile()?, tempfile::NamedTempFile::new_in(packages)?);
    payload.write_all(&image[start..])?;
    payload.rewind()?;
    let mut xz = Command::new(paths::tool("xz")?);
    run(xz.args(["--decompress", "--single-stream"]).stdin(payload).stdout(plain.reopen()?))?;
    plain.persist(&vmlinux)?;
    Ok(vmlinux)
}
