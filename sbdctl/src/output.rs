//! What the user sees: results on standard output, and everything else on standard error.

use anyhow::{Result, bail};
use serde::Serialize;
use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};

const MAX_ANSWER_BYTES: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

pub struct Output {
    pub format: Option<Format>,
    has_colour: bool,
}

/// One cell of a table. `is_good` gives it a colour.
pub struct Cell {
    text: String,
    is_good: Option<bool>,
}

impl Cell {
    pub fn verdict(is_good: bool, text: &str) -> Self {
        Self { is_good: Some(is_good), ..Self::of(text) }
    }

    pub fn of(text: impl ToString) -> Self {
        Self { text: clean(&text.to_string()), is_good: None }
    }

    pub fn maybe(text: Option<impl ToString>) -> Self {
        text.map_or_else(|| Self::of("-"), Self::of)
    }
}

impl Output {
    pub fn new(format: Option<Format>) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
            || std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        Self { format, has_colour: io::stdout().is_terminal() && !is_refused }
    }

    /// Prints `value` in the format that was asked for, else `text`.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self.format {
            Some(Format::Json) => serde_json::to_string_pretty(value)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(value)?,
            None => text(),
        })
    }

    /// It stays out of JSON and YAML.
    pub fn progress(&self, line: &str) {
        match self.format {
            Some(_) => note(line),
            None => drop(print(&(clean(line) + "\n"))),
        }
    }

    pub fn table<const N: usize>(&self, titles: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> String {
        let rows: Vec<_> = std::iter::once(titles.map(Cell::of)).chain(rows).collect();
        let mut widths = [0; N];
        for row in &rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.text.chars().count().max(*width);
            }
        }
        let line = |row: &[Cell; N]| {
            let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| self.pad(cell, width)).collect();
            format!("{}\n", cells.join("   ").trim_end())
        };
        rows.iter().map(line).collect()
    }

    fn pad(&self, cell: &Cell, width: usize) -> String {
        let padding = " ".repeat(width - cell.text.chars().count());
        match cell.is_good.filter(|_| self.has_colour) {
            Some(is_good) => format!("\x1b[{}m{}\x1b[0m{padding}", if is_good { 32 } else { 31 }, cell.text),
            None => format!("{}{padding}", cell.text),
        }
    }
}

/// What a disk or an agent says must not steer the terminal.
pub fn clean(text: &str) -> String {
    text.chars()
        .map(|it| if it.is_control() { it.escape_default().collect() } else { it.to_string() })
        .collect()
}

pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| clean(&line) + "\n").collect()
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

pub fn note(line: &str) {
    writeln!(io::stderr(), "{}", clean(line)).ok();
}

/// Fails unless the user agrees.
pub fn ask(question: &str, is_agreed: bool) -> Result<()> {
    if is_agreed {
        return Ok(());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = Vec::new();
    io::stdin().lock().take(MAX_ANSWER_BYTES).read_until(b'\n', &mut answer)?;
    if !io::stdin().is_terminal() || answer.is_empty() {
        note("");
    }
    match answer.trim_ascii().to_ascii_lowercase().as_slice() {
        b"y" | b"yes" => Ok(()),
        _ if answer.is_empty() => bail!("nobody answered, so nothing was done: in a script, pass --yes"),
        _ => bail!("nothing was done"),
    }
}
