//! Wrappers for mount(2), whose errors name the path.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

/// A `None` with a type, for the optional arguments of `mount`.
const NONE: Option<&str> = None;

/// Creates the directory `path`, and mounts a new filesystem of the type `kind` on it.
pub fn new(kind: &str, path: impl AsRef<Path>, flags: MsFlags, options: &str) -> Result<()> {
    let path = path.as_ref();
    fs::create_dir_all(path)?;
    mount(Some(kind), path, Some(kind), flags, Some(options))
        .with_context(|| format!("cannot mount {kind} on {}", path.display()))
}

pub fn tmpfs(path: impl AsRef<Path>) -> Result<()> {
    new("tmpfs", path, MsFlags::empty(), "mode=755")
}

pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)
        .with_context(|| format!("cannot bind {} to {}", source.display(), target.display()))
}

/// Creates the directory `target`, and binds `source` to it. It does not stat `source`, which may be storage
/// that hangs.
pub fn bind_directory(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&target)?;
    bind(source, target)
}

/// Creates `target` as a file or a directory to match `source`, and binds `source` to it read-only.
pub fn bind_read_only(source: &Path, target: &Path) -> Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        File::create_new(target)?;
    }
    bind(source, target)?;
    make_read_only(target)
}

pub fn make_read_only(path: impl AsRef<Path>) -> Result<()> {
    change(path, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)
}

/// Changes the flags or the propagation of an existing mount.
pub fn change(path: impl AsRef<Path>, flags: MsFlags) -> Result<()> {
    let path = path.as_ref();
    mount(NONE, path, NONE, flags, NONE).with_context(|| format!("cannot remount {}", path.display()))
}
