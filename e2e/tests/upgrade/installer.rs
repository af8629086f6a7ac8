//! Installs, upgrades and rolls back a release, with the commands from `docs/install.md` and
//! `docs/upgrade.md`.

use std::process::Command;

use anyhow::{Context, Result};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{Lab, Release, SYSRQ_PATH, paths};

use crate::support::run;

#[derive(Clone, Copy, Debug)]
pub enum Installer {
    Helm,
    Kustomize,
}

impl Installer {
    pub fn install(self, lab: &Lab, release: &Release) -> Result<()> {
        match self {
            Self::Helm => {
                let values = format!("{},agent.sysrqPath={SYSRQ_PATH}", image_values(release)?);
                helm(lab, &["install", "sbd", &chart(release), "--create-namespace", "--set", &values])?;
                let label = "pod-security.kubernetes.io/enforce=privileged";
                lab.kubectl().run(&["label", "namespace", NAMESPACE, label])?;
            }
            Self::Kustomize => apply_overlay(lab, release)?,
        }
        lab.kubectl().run(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=60s"]).map(drop)
    }

    pub fn upgrade(self, lab: &Lab, release: &Release) -> Result<()> {
        match self {
            Self::Helm => {
                let crds = release.manifests("crd").display().to_string();
                lab.kubectl().run(&["apply", "--server-side", "--force-conflicts", "-k", &crds])?;
                let values = image_values(release)?;
                helm(lab, &["upgrade", "sbd", &chart(release), "--reset-then-reuse-values", "--set", &values])
            }
            Self::Kustomize => apply_overlay(lab, release),
        }
    }

    /// Rolls back to `release`. Helm keeps the newer CRDs, and kustomize restores those of `release`.
    pub fn roll_back(self, lab: &Lab, release: &Release) -> Result<()> {
        match self {
            Self::Helm => helm(lab, &["rollback", "sbd"]),
            Self::Kustomize => apply_overlay(lab, release),
        }
    }
}

fn apply_overlay(lab: &Lab, release: &Release) -> Result<()> {
    lab.kubectl().run(&["apply", "-k", &release.write_overlay(lab)?.to_string_lossy()]).map(drop)
}

fn chart(release: &Release) -> String {
    release.manifests("chart").display().to_string()
}

fn image_values(release: &Release) -> Result<String> {
    let image = release.image();
    let (repository, tag) = image.split_once(':').context("the image has no tag")?;
    Ok(format!("image.repository={repository},image.tag={tag}"))
}

fn helm(lab: &Lab, args: &[&str]) -> Result<()> {
    let mut command = Command::new(paths::tool("helm")?);
    command.args(args).args(["--namespace", NAMESPACE, "--wait"]);
    command.env("HELM_CACHE_HOME", lab.dir().join("helm")).env("HELM_CONFIG_HOME", lab.dir().join("helm"));
    run(lab.kubectl(), command)?.success().map(drop)
}
