//! Finds the fields and variants that serde takes from Rust identifiers. They are what `sbdctl -o json`
//! prints and what the Leases hold, so renaming one in the source would change a format.

use anyhow::{Result, bail};
use proc_macro2::Delimiter;

use crate::Names;
use crate::source::{Token, suffixes};

pub fn find(source: &[Token]) -> Result<Names> {
    let mut names = Names::new();
    let derives_serialize = |token: &Token| {
        token.arguments_of("derive").is_some_and(|traits| traits.iter().any(|name| name.is("Serialize")))
    };
    for tokens in suffixes(source).into_iter().filter(|tokens| derives_serialize(&tokens[0])) {
        let is_end = |token: &Token| token.is(";") || matches!(token, Token::Group(Delimiter::Brace, _));
        if let Some(end) = tokens.iter().position(is_end)
            && let Token::Group(_, body) = &tokens[end]
        {
            let header = &tokens[..end];
            let is_enum = header.iter().any(|token| token.is("enum"));
            collect(body, is_enum, serde_option(header, "rename_all"), &mut names)?;
        }
    }
    Ok(names)
}

fn collect(body: &[Token], is_enum: bool, case: Option<&str>, names: &mut Names) -> Result<()> {
    for member in body.split(|token| token.is(",")) {
        let Some(identifier) = identifier(member, is_enum) else { continue };
        if serde_arguments(member).flatten().any(|option| option.is("skip") || option.is("flatten")) {
            continue;
        }
        let name = match serde_option(member, "rename") {
            Some(name) => name.into(),
            None => change_case(identifier.trim_start_matches("r#"), case)?,
        };
        names.insert(format!("json {name}"));
        if let Some(Token::Group(Delimiter::Brace, fields)) = member.last() {
            collect(fields, false, serde_option(member, "rename_all"), names)?;
        }
    }
    Ok(())
}

/// The name of a variant or a field. What follows the comma in a type such as `Map<K, V>` has none.
fn identifier(member: &[Token], is_variant: bool) -> Option<&str> {
    let token = if is_variant {
        member.iter().find(|token| matches!(token, Token::Word(_)))?
    } else {
        &member.windows(3).find(|window| window[1].is(":")).filter(|window| !window[2].is(":"))?[0]
    };
    if let Token::Word(word) = token { Some(word) } else { None }
}

fn serde_arguments(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.iter().filter_map(|token| token.arguments_of("serde"))
}

/// The value in `#[serde(name = "value")]`.
fn serde_option<'a>(tokens: &'a [Token], name: &str) -> Option<&'a str> {
    serde_arguments(tokens).flat_map(|options| options.windows(3)).find(|window| window[0].is(name))?[2]
        .text()
}

fn change_case(identifier: &str, case: Option<&str>) -> Result<String> {
    let mut snake_case = String::new();
    for character in identifier.chars() {
        if character.is_ascii_uppercase() && !snake_case.is_empty() {
            snake_case.push('_');
        }
        snake_case.push(character.to_ascii_lowercase());
    }
    Ok(match case {
        None => identifier.into(),
        Some("lowercase") => identifier.to_lowercase(),
        Some("snake_case") => snake_case,
        Some("kebab-case") => snake_case.replace('_', "-"),
        Some("camelCase") => {
            let mut words = snake_case.split('_').filter(|word| !word.is_empty());
            let first = words.next().unwrap_or_default().to_owned();
            words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
        }
        Some(other) => bail!("this test does not know rename_all = {other:?}: add it to {}", file!()),
    })
}
