//! Pins the names that users can depend on, so that none changes by accident.
//!
//! `public.txt` lists them, each as a kind and a name. `internal.txt` lists the other strings in the
//! source that look like names. `make public-names` adds new names to `public.txt`, and removes none.

mod command_lines;
mod manifests;
mod serialized;
mod source;
mod strings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Lines of the form `KIND NAME`.
type Names = BTreeSet<String>;

#[test]
fn public_names_change_only_on_purpose() -> Result<()> {
    let source = source::of_product()?;
    let found: Names =
        [strings::find(&source), serialized::find(&source)?, command_lines::find()?, manifests::find()?]
            .into_iter()
            .flatten()
            .collect();

    let (public_file, internal_file) = (list("public.txt"), list("internal.txt"));
    let (mut public, mut internal) = (read(&public_file)?, read(&internal_file)?);
    if env::var_os("ADD_PUBLIC_NAMES").is_some() {
        internal.retain(|name| found.contains(name) && !public.contains(name));
        public.extend(found.difference(&internal).cloned());
        write(&public_file, &public)?;
        write(&internal_file, &internal)?;
    }

    let (removed, added) = (&public - &found, &(&found - &public) - &internal);
    let mut problems = Vec::new();
    if !removed.is_empty() {
        problems.push(format!(
            "These public names are gone:\n{}Users may depend on them, so put them back. To break those \
             users on purpose, delete the lines from {}, and say in docs/upgrade.md what users must change.",
            indented(&removed),
            public_file.display()
        ));
    }
    if !added.is_empty() {
        problems.push(format!(
            "These names are new:\n{}Run `make public-names` to add them to {}. If no user can depend on \
             one, put its line in internal.txt instead.",
            indented(&added),
            public_file.display()
        ));
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n\n"));
    Ok(())
}

fn list(name: &str) -> PathBuf {
    sbd_e2e::paths::repository().join(file!()).with_file_name(name)
}

fn read(path: &Path) -> Result<Names> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.lines().filter(|line| !line.is_empty()).map(Into::into).collect())
}

fn write(path: &Path, names: &Names) -> Result<()> {
    Ok(fs::write(path, names.iter().map(|name| format!("{name}\n")).collect::<String>())?)
}

fn indented(names: &Names) -> String {
    names.iter().map(|name| format!("    {name}\n")).collect()
}
