//! Finds the string literals that look like names: condition types, reasons, labels, annotations,
//! finalizers, taints, metrics with their labels and values, and environment variables.
//!
//! It cannot tell which of them reach a user, so each must be listed as either public or internal.

use std::collections::BTreeMap;

use proc_macro2::Delimiter;

use crate::Names;
use crate::source::{Token, suffixes};

pub fn find(source: &[Token]) -> Names {
    let mut names = Names::new();
    collect(source, &prefix_macros(source), &mut names);
    names
}

fn collect(mut tokens: &[Token], prefixes: &BTreeMap<&str, &str>, names: &mut Names) {
    while !tokens.is_empty() {
        let mut length = 1;
        match tokens {
            [Token::Word(name), bang, Token::Group(_, arguments), ..]
                if bang.is("!")
                    && let (Some(prefix), [Token::Text(suffix)]) =
                        (prefixes.get(name.as_str()), &arguments[..]) =>
            {
                names.extend(classify(&format!("{prefix}{suffix}")));
                length = 3;
            }
            [Token::Text(metric), _, ampersand, Token::Group(Delimiter::Bracket, labels), ..]
                if is_metric(metric) && ampersand.is("&") =>
            {
                names.insert(format!("metric {metric}"));
                let labels = labels.iter().filter_map(Token::text);
                names.extend(labels.map(|label| format!("metric {metric} label {label}")));
                length = 4;
            }
            // A plain key in `json!` is a field of some object. One with a slash is a label or an annotation.
            [Token::Text(key), colon, ..] if colon.is(":") && !key.contains('/') => {}
            [Token::Text(text), ..] => names.extend(classify(text)),
            [Token::Group(_, inner), ..] => collect(inner, prefixes, names),
            _ => {}
        }
        tokens = &tokens[length..];
    }
}

/// The macros that put a domain in front of a label or an annotation, each with its prefix.
fn prefix_macros(source: &[Token]) -> BTreeMap<&str, &str> {
    let mut prefixes = BTreeMap::new();
    for tokens in suffixes(source) {
        if let [keyword, _, Token::Word(name), Token::Group(_, body), ..] = tokens
            && keyword.is("macro_rules")
            && let Some(prefix) = suffixes(body).into_iter().find_map(|rest| rest[0].text())
            && prefix.ends_with('/')
        {
            prefixes.insert(name.as_str(), prefix);
        }
    }
    prefixes
}

fn classify(text: &str) -> Option<String> {
    // Braces are allowed where the text is the pattern of an object's name, such as `sbd-agent-{}`.
    let punctuation = if text.contains("sbd-") { "-_./{}" } else { "-_./" };
    let is_legal = |character: char| character.is_ascii_alphanumeric() || punctuation.contains(character);
    let has_letters = text.chars().filter(char::is_ascii_alphabetic).count() > 1;
    if !text.chars().all(is_legal) || !has_letters || text.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let kind = match text {
        _ if is_metric(text) => "metric",
        _ if text.starts_with('/') => "path",
        _ if text.contains('/') => "key",
        _ => "string",
    };
    Some(format!("{kind} {text}"))
}

fn is_metric(text: &str) -> bool {
    text.starts_with("sbd_")
}
