//! A fence agent's parameters, from the SBDConfig and from Secrets.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_VALUE_BYTES: usize = 4096;

/// We give the action ourselves. The others make an agent print its credentials, also encoded.
const FORBIDDEN: [&str; 6] = ["action", "option", "verbose", "verbose_level", "debug", "debug_file"];

/// Each overrides those above it.
#[derive(clap::Args)]
pub struct Sources {
    /// The parameters of every node, as a JSON object
    #[arg(long, env = "SBD_SHARED_PARAMETERS", default_value = "{}")]
    shared: String,

    /// A mounted Secret with more of those
    #[arg(long)]
    shared_secret: Option<PathBuf>,

    /// The node's own parameters, as a JSON object
    #[arg(long, env = "SBD_OWN_PARAMETERS", default_value = "{}")]
    own: String,

    /// A mounted Secret with more of those
    #[arg(long)]
    own_secret: Option<PathBuf>,
}

#[derive(Default)]
pub struct Parameters {
    /// Agents take `-` and `_` in a name alike, so it always has `_` here.
    pub values: BTreeMap<String, String>,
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
                parameters.secrets.push(value.trim().trim_matches('"').into());
                parameters.set(&key, value)?;
            }
        }
        // One that holds another must go first.
        parameters.secrets.sort_by_key(|it| std::cmp::Reverse(it.len()));
        Ok(parameters)
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        let name = key.trim_start_matches('-').replace('-', "_");
        let is_word = !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        ensure!(is_word, "{key:?} is not a parameter's name: use letters, digits and _");
        ensure!(!FORBIDDEN.contains(&&*name), "the parameter {name} may not be set: remove it");
        ensure!(
            !value.contains(|it: char| it.is_control() && it != '\t'),
            "the parameter {name} holds a newline or another control character: remove that"
        );
        self.values.insert(name, value);
        Ok(())
    }

    pub fn redact(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|it| !it.is_empty());
        secrets.fold(text.into(), |text: String, secret| text.replace(secret, "***"))
    }
}

/// A missing Secret is mounted empty. The directory has the Secret's name.
fn read_secret(directory: &Path) -> Result<BTreeMap<String, String>> {
    let name = directory.file_name().unwrap_or_default().display();
    let mut found = BTreeMap::new();
    for entry in directory.read_dir().with_context(|| format!("the Secret {name} is not mounted"))? {
        let key = entry?.file_name().to_string_lossy().into_owned();
        // The kubelet's own files.
        if key.starts_with("..") {
            continue;
        }
        let mut bytes = Vec::new();
        std::fs::File::open(directory.join(&key))
            .and_then(|file| file.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {key} of the Secret {name}"))?;
        let value = String::from_utf8(bytes).ok().filter(|it| it.len() <= MAX_VALUE_BYTES);
        let Some(value) = value else {
            bail!("{key} of the Secret {name} must be UTF-8 text of up to {MAX_VALUE_BYTES} bytes")
        };
        // As `echo` and most editors leave it.
        found.insert(key, value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into());
    }
    ensure!(
        !found.is_empty(),
        "the Secret {name} is missing or empty: create it in the operator's namespace"
    );
    Ok(found)
}
