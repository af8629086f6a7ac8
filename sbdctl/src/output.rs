//! Prints results to standard output, as text, JSON or YAML, and questions and warnings to standard error.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};

const MAX_ANSWER_BYTES: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// How to print results. A `format` of `None` means text.
pub struct Output {
    pub format: Option<Format>,
    has_colour: bool,
}

/// One cell of a table.
pub struct Cell {
    text: String,
    is_good: Option<bool>,
}

impl Cell {
    /// Returns a cell that a terminal shows in green if `is_good`, and otherwise in red.
    pub fn coloured(is_good: bool, text: impl ToString) -> Self {
        Self { is_good: Some(is_good), ..Self::of(text) }
    }

    pub fn of(text: impl ToString) -> Self {
        Self { text: escape(&text.to_string()), is_good: None }
    }

    /// Returns a cell that shows `-` if there is no value.
    pub fn or_dash(text: Option<impl ToString>) -> Self {
        text.map_or_else(|| Self::of("-"), Self::of)
    }
}

impl Output {
    pub fn new(format: Option<Format>) -> Self {
        let is_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { format, has_colour: io::stdout().is_terminal() && !is_disabled }
    }

    /// Prints `value` as JSON or YAML if the user asked for that, and otherwise prints `text`.
    pub fn print(&self, value: &impl Serialize, text: &str) -> Result<()> {
        print(&match self.format {
            Some(Format::Json) => serde_json::to_string_pretty(value)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(value)?,
            None => text.into(),
        })
    }

    /// Prints a line of progress. With JSON or YAML it goes to standard error, to keep the result
    /// parseable.
    pub fn progress(&self, line: &str) {
        match self.format {
            Some(_) => stderr(line),
            None => drop(print(&(escape(line) + "\n"))),
        }
    }

    /// Returns the titles and the rows as lines of text, with aligned columns.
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

    /// Pads the cell to `width`, and on a terminal adds the ANSI code for green (32) or red (31).
    fn pad(&self, cell: &Cell, width: usize) -> String {
        let padding = " ".repeat(width - cell.text.chars().count());
        match cell.is_good.filter(|_| self.has_colour) {
            Some(is_good) => format!("\x1b[{}m{}\x1b[0m{padding}", if is_good { 32 } else { 31 }, cell.text),
            None => format!("{}{padding}", cell.text),
        }
    }
}

/// Escapes control characters, so that text from a disk or an agent cannot control the terminal.
fn escape(text: &str) -> String {
    let escape_one = |character: char| {
        if character.is_control() { character.escape_default().collect() } else { character.to_string() }
    };
    text.chars().map(escape_one).collect()
}

/// Escapes the lines and joins them.
pub fn join_lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| escape(&line) + "\n").collect()
}

/// Writes to standard output. It is not an error if the reader has closed the pipe, as `head` does.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

/// Prints one line to standard error. A failure to write is ignored.
pub fn stderr(line: &str) {
    writeln!(io::stderr(), "{}", escape(line)).ok();
}

pub fn warn(message: &str) {
    stderr(&format!("warning: {message}"));
}

/// Asks a yes-or-no question unless `assume_yes` is set, and fails if the answer is not yes.
pub fn confirm(question: &str, assume_yes: bool) -> Result<()> {
    if assume_yes {
        return Ok(());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = Vec::new();
    io::stdin().lock().take(MAX_ANSWER_BYTES).read_until(b'\n', &mut answer)?;
    // The terminal has not echoed a line break, so end the line of the question here.
    if !io::stdin().is_terminal() || answer.is_empty() {
        stderr("");
    }
    ensure!(!answer.is_empty(), "the question got no answer, so nothing was done: in a script, pass --yes");
    ensure!(matches!(&*answer.trim_ascii().to_ascii_lowercase(), b"y" | b"yes"), "nothing was done");
    Ok(())
}
