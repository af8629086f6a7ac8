//! Collects and validates a fence agent's parameters, from the SBDConfig and from mounted Secrets.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_VALUE_BYTES: usize = 4096;

/// Parameters that users may not set. We choose the action ourselves, and the others make an agent print
/// its credentials, sometimes in an encoding that redaction would miss.
const FORBIDDEN: [&str; 6] = ["action", "option", "verbose", "verbose_level", "debug", "debug_file"];

/// The flags that supply parameters. Each overrides those above it.
#[derive(clap::Args)]
pub struct Sources {
    /// The parameters for all nodes, as a JSON object
    #[arg(long, env = "SBD_SHARED_PARAMETERS", default_value = "{}")]
    shared: String,

    /// The directory of a mounted Secret with more parameters for all nodes
    #[arg(long)]
    shared_secret: Option<PathBuf>,

    /// The parameters for this node only, as a JSON object
    #[arg(long, env = "SBD_OWN_PARAMETERS", default_value = "{}")]
    own: String,

    /// The directory of a mounted Secret with more parameters for this node only
    #[arg(long)]
    own_secret: Option<PathBuf>,
}

#[derive(Default)]
pub struct Parameters {
    /// The values by name. Agents treat `-` and `_` in a name alike, so names here always have `_`.
    pub values: BTreeMap<String, String>,
    /// The values that came from Secrets, which must not appear in logs.
    secrets: Vec<String>,
}

impl Parameters {
    pub fn read(sources: &Sources) -> Result<Self> {
        let mut parameters = Self::default();
        for (json, secret) in [(&sources.shared, &sources.shared_secret), (&sources.own, &sources.own_secret)]
        {
            let given: BTreeMap<String, String> =
                serde_json::from_str(json).context("the parameters are not a JSON object of strings")?;
            given.into_iter().try_for_each(|(key, value)| parameters.set(&key, value))?;
            for (key, value) in secret.as_deref().map(read_secret).transpose()?.unwrap_or_default() {
                // An agent may print a value without its outer spaces and quotes.
                parameters.secrets.push(value.trim().trim_matches('"').into());
                parameters.set(&key, value)?;
            }
        }
        // Redact the longest first, in case one secret contains another.
        parameters.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(parameters)
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        let name = key.trim_start_matches('-').replace('-', "_");
        let is_valid =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(is_valid, "\"{}\" is not a parameter's name: use letters, digits and _", key.escape_debug());
        ensure!(!FORBIDDEN.contains(&&*name), "the parameter {name} may not be set: remove it");
        ensure!(
            !value.contains(|character: char| character.is_control() && character != '\t'),
            "the parameter {name} holds a newline or another control character: remove that"
        );
        self.values.insert(name, value);
        Ok(())
    }

    /// Replaces each value that came from a Secret with `***`.
    pub fn redact(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(text.into(), |text: String, secret| text.replace(secret, "***"))
    }
}

/// Reads the keys of a mounted Secret. The directory has the Secret's name, and is empty if the Secret does
/// not exist.
fn read_secret(directory: &Path) -> Result<BTreeMap<String, String>> {
    let name = directory.file_name().unwrap_or_default().display();
    let mut found = BTreeMap::new();
    for entry in directory.read_dir().with_context(|| format!("the Secret {name} is not mounted"))? {
        let key = entry?.file_name().to_string_lossy().into_owned();
        // The kubelet keeps its own files under names that start with two dots.
        if key.starts_with("..") {
            continue;
        }
        let mut bytes = Vec::new();
        std::fs::File::open(directory.join(&key))
            .and_then(|file| file.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {key} of the Secret {name}"))?;
        let value = String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_VALUE_BYTES);
        let Some(value) = value else {
            bail!("{key} of the Secret {name} must be UTF-8 text of up to {MAX_VALUE_BYTES} bytes")
        };
        // Drop the byte order mark and the final line break that `echo` and editors may add.
        found.insert(key, value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into());
    }
    ensure!(
        !found.is_empty(),
        "the Secret {name} is missing or empty: create it in the operator's namespace"
    );
    Ok(found)
}
