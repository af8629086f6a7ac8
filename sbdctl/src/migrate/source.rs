//! From a file as people keep it to the Kubernetes objects in it.

use super::tree::Tree;
use crate::output;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 4 << 20;

pub struct Object {
    pub file: String,
    pub group: String,
    pub kind: String,
    pub tree: Tree,
}

impl Object {
    pub fn name(&self) -> Option<&str> {
        self.tree.get("metadata")?.text("name")
    }

    pub fn warn(&self, at: &Tree, message: &str) {
        output::note(&format!("warning: {}", self.error(at, message)));
    }

    pub fn error(&self, at: &Tree, message: &str) -> Error {
        let name = self.name().map(|name| format!(" {name}")).unwrap_or_default();
        anyhow!("{}, line {}: {}{name}: {message}", self.file, at.line, self.kind)
    }
}

pub fn load(path: &Path) -> Result<Vec<Object>> {
    let is_stdin = path == Path::new("-");
    let file = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let bytes = match is_stdin {
        true => read(io::stdin()),
        false => File::open(path).map_err(Into::into).and_then(read),
    };
    let text = decode(&bytes.with_context(|| format!("cannot read {file}"))?)
        .map_err(|it| anyhow!("{file}, {it}"))?;
    let text = separate_json(&text).unwrap_or(text);
    let documents: Vec<Tree> =
        serde_saphyr::from_str_multiple(&text).map_err(|error| syntax_error(&file, &text, &error))?;
    let mut objects = Vec::new();
    for document in documents.iter().filter(|it| !it.is_null()) {
        collect(&file, document, None, &mut objects)?;
    }
    Ok(objects)
}

fn syntax_error(file: &str, text: &str, error: &serde_saphyr::Error) -> Error {
    let (problem, line) = (error.without_snippet().to_string(), error.location().map(|it| it.line()));
    // The parser may place a tab at the value before it.
    let is_tabbed = |it: &(u64, &str)| Some(it.0) >= line && it.1.trim_start_matches(' ').starts_with('\t');
    match ((1..).zip(text.lines()).find(is_tabbed).filter(|_| problem.contains("tab")), line) {
        (Some((line, _)), _) => {
            anyhow!("{file}, line {line}: YAML is indented with spaces, and this is a tab")
        }
        (None, Some(line)) => anyhow!("{file}, line {line}: this is not valid YAML or JSON: {problem}"),
        (None, None) => anyhow!("{file} is not valid YAML or JSON: {problem}"),
    }
}

fn read(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over the limit of {} MiB: split it", MAX_BYTES >> 20);
    Ok(bytes)
}

/// UTF-8, or the UTF-16 that Windows PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into(),
    };
    if let Some(index) = text.lines().position(|line| line.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
        bail!("line {}: this is not UTF-8 text: save it as UTF-8", index + 1);
    }
    // Files that were joined have a byte order mark each.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// JSON values one after another, as `jq` prints them, become one array with the same lines.
fn separate_json(text: &str) -> Option<String> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        values.push(text.get(start..stream.byte_offset())?);
        start = stream.byte_offset();
    }
    (values.len() > 1).then(|| format!("[{}]", values.join(",")))
}

/// The items of a typed list, such as the API's own, may leave out their type.
fn collect(file: &str, tree: &Tree, list: Option<(&str, &str)>, objects: &mut Vec<Object>) -> Result<()> {
    if let Some(items) = tree.items() {
        return items.iter().try_for_each(|item| collect(file, item, list, objects));
    }
    let Some((version, kind)) =
        tree.text("apiVersion").zip(tree.text("kind")).or(list.filter(|_| tree.is_map()))
    else {
        bail!("{file}, line {}: this is not a Kubernetes object, which has apiVersion and kind", tree.line);
    };
    match (kind.strip_suffix("List"), tree.get("items")) {
        (Some(item), Some(items)) => {
            collect(file, items, Some((version, item)).filter(|_| !item.is_empty()), objects)?
        }
        (Some(_), None) => {}
        (None, _) => objects.push(Object {
            file: file.into(),
            group: version.rsplit_once('/').map_or("", |it| it.0).into(),
            kind: kind.into(),
            tree: tree.clone(),
        }),
    }
    Ok(())
}
