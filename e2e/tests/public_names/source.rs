//! Reads the Rust source of the shipped programs as tokens, without its tests.
//!
//! It asks Cargo for the crates and follows their `mod` lines, so it knows no file by name.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use serde_json::Value;

const PROGRAMS: [&str; 4] = ["sbd-operator", "sbd-agent", "sbd-power", "sbdctl"];

#[derive(Debug)]
pub enum Token {
    /// An identifier, a keyword, a punctuation mark, or a literal that is not a string.
    Word(String),
    /// A string literal, without its quotes.
    Text(String),
    /// What is between the brackets of `#[...]`. Doc comments are attributes too.
    Attribute(Vec<Token>),
    Group(Delimiter, Vec<Token>),
}

impl Token {
    pub fn is(&self, expected: &str) -> bool {
        matches!(self, Self::Word(word) if word == expected)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The arguments, if this is the attribute `#[name(arguments)]`.
    pub fn arguments_of(&self, name: &str) -> Option<&[Token]> {
        let Self::Attribute(tokens) = self else { return None };
        let [word, Self::Group(_, arguments)] = &tokens[..] else { return None };
        word.is(name).then_some(arguments)
    }
}

/// Every suffix of these tokens and of each group in them, to match patterns against.
pub fn suffixes(tokens: &[Token]) -> Vec<&[Token]> {
    let mut found = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        found.push(&tokens[index..]);
        if let Token::Group(_, inner) = token {
            found.extend(suffixes(inner));
        }
    }
    found
}

/// The tokens of the shipped programs, and of the workspace's crates that they depend on.
pub fn of_product() -> Result<Vec<Token>> {
    let packages = workspace_packages()?;
    let is_program = |target: &Value| PROGRAMS.iter().any(|program| target["name"] == *program);
    let mut queue: Vec<_> =
        packages.iter().filter(|package| items(&package["targets"]).any(is_program)).collect();
    let (mut visited, mut tokens) = (BTreeSet::new(), Vec::new());
    while let Some(package) = queue.pop() {
        if !visited.insert(package["name"].as_str()) {
            continue;
        }
        for dependency in items(&package["dependencies"]).filter(|dependency| dependency["kind"].is_null()) {
            queue.extend(packages.iter().find(|other| other["name"] == dependency["name"]));
        }
        for target in items(&package["targets"]) {
            if target["kind"][0] == "lib" || target["kind"][0] == "bin" {
                let root = Path::new(target["src_path"].as_str().context("a target has no source")?);
                tokens.extend(read_module(root, root.parent().context("a file has no directory")?)?);
            }
        }
    }
    Ok(tokens)
}

fn workspace_packages() -> Result<Vec<Value>> {
    let output =
        Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output()?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(items(&serde_json::from_slice::<Value>(&output.stdout)?["packages"]).cloned().collect())
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The tokens of a file, and then those of its submodules, which are in `directory`.
fn read_module(file: &Path, directory: &Path) -> Result<Vec<Token>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let stream = text.parse().map_err(|error| anyhow!("cannot parse {}: {error}", file.display()))?;
    let (mut tokens, mut submodules) = (convert(stream), Vec::new());
    for window in tokens.windows(3) {
        if let [keyword, Token::Word(name), end] = window
            && keyword.is("mod")
            && end.is(";")
        {
            let (flat, nested) = (directory.join(format!("{name}.rs")), directory.join(name));
            let file = if flat.exists() { flat } else { nested.join("mod.rs") };
            submodules.extend(read_module(&file, &nested)?);
        }
    }
    tokens.extend(submodules);
    Ok(tokens)
}

/// Leaves out each item that is marked `#[cfg(test)]`.
fn convert(stream: TokenStream) -> Vec<Token> {
    let (mut tokens, mut trees) = (Vec::<Token>::new(), stream.into_iter());
    while let Some(tree) = trees.next() {
        let token = match tree {
            TokenTree::Group(group) if tokens.pop_if(|last| last.is("#")).is_some() => {
                Token::Attribute(convert(group.stream()))
            }
            TokenTree::Group(group) => Token::Group(group.delimiter(), convert(group.stream())),
            other => convert_leaf(other.to_string()),
        };
        if matches!(token.arguments_of("cfg"), Some([condition]) if condition.is("test")) {
            trees.find(ends_an_item);
        } else {
            tokens.push(token);
        }
    }
    tokens
}

fn convert_leaf(spelling: String) -> Token {
    let quoted = spelling.trim_start_matches('r').trim_matches('#');
    match quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) => Token::Text(text.into()),
        None => Token::Word(spelling),
    }
}

fn ends_an_item(tree: &TokenTree) -> bool {
    match tree {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => other.to_string() == ";",
    }
}
