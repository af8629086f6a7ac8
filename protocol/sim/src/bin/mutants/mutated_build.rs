//! Copies the protocol and the simulator, puts every mutant into the copy, and builds and runs it.

use crate::list::Mutant;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// This code is appended to the copies of both crates. It reads which mutant is switched on.
const SWITCH: &str = r#"
extern crate std;

fn is_mutant(number: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("SBD_MUTANT").ok()?.parse().ok());
    *CHOSEN == Some(number)
}
"#;

/// A run of `simulate`, `search` or the `matrix` tests, with its one argument.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Invocation {
    pub program: &'static str,
    pub argument: String,
}

/// The programs that were built from the mutated sources.
pub struct MutatedBuild {
    programs: Vec<PathBuf>,
}

impl MutatedBuild {
    /// Builds in a directory beside this program.
    pub fn new(mutants: &[Mutant]) -> Result<Self> {
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        // Only the build directory outlasts a run, so that dependencies are compiled once.
        let build_dir = env::current_exe()?.with_file_name("mutants-build");
        let root = build_dir.join("sources");
        if root.exists() {
            fs::remove_dir_all(&root)?;
        }
        // Cargo reads the crate that the workspace patches in, although nothing here uses it.
        for path in ["Cargo.lock", "protocol/Cargo.toml", "protocol/src", "protocol/sim", "service/jsonpath"]
        {
            copy_tree(&repository.join(path), &root.join(path))?;
        }
        // The copy's workspace has only the protocol and the simulator.
        let manifest = fs::read_to_string(repository.join("Cargo.toml"))?;
        let (start, rest) = manifest.split_once("members = [").ok_or("the workspace lists no members")?;
        let (_, end) = rest.split_once(']').ok_or("the list of members has no end")?;
        fs::write(root.join("Cargo.toml"), format!(r#"{start}members = ["protocol", "protocol/sim"]{end}"#))?;
        mutate(&root.join("protocol/src"), mutants)?;
        let programs = compile(&root, &build_dir.join("target"))?;
        fs::remove_dir_all(&root)?;
        Ok(Self { programs })
    }

    /// Runs a program with one mutant switched on, or none. Returns whether it passed, and what it printed.
    pub fn run(&self, mutant: Option<usize>, invocation: &Invocation) -> Result<(bool, String)> {
        let Invocation { program, argument } = invocation;
        let is_program = |path: &&PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(program))
        };
        let path = self.programs.iter().find(is_program).ok_or(format!("{program} was not built"))?;
        let output = Command::new(path)
            .arg(argument)
            .env("SBD_MUTANT", mutant.map(|number| number.to_string()).unwrap_or_default())
            .env("RUST_BACKTRACE", "0")
            .output()?;
        Ok((output.status.success(), String::from_utf8(output.stdout)?))
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    } else {
        fs::create_dir_all(to.parent().ok_or("a copied file has no parent directory")?)?;
        fs::copy(from, to)?;
    }
    Ok(())
}

/// Replaces the expression of each edit with an `if` that chooses between the original and the mutant.
fn mutate(sources: &Path, mutants: &[Mutant]) -> Result<()> {
    for (number, mutant) in mutants.iter().enumerate() {
        for &(file, pattern, changed) in mutant.edits {
            // The expression is between « and », or is the whole pattern if that has no such marks.
            let (before, rest) = pattern.split_once('«').unwrap_or(("", pattern));
            let (original, after) = rest.split_once('»').unwrap_or((rest, ""));
            let (text, pattern) =
                (fs::read_to_string(sources.join(file))?, [before, original, after].concat());
            let found = text.matches(&pattern).count();
            if found != 1 {
                return Err(format!(
                    "the mutant \"{}\" no longer applies: {file} has `{pattern}` {found} times, and must have it once",
                    mutant.name
                )
                .into());
            }
            let switched = format!(
                "{before}(if crate::is_mutant({number}) {{ {changed} }} else {{ {original} }}){after}"
            );
            fs::write(sources.join(file), text.replace(&pattern, &switched))?;
        }
    }
    let simulator = sources.join("../sim/src/lib.rs");
    fs::write(&simulator, format!("#![allow(unused_parens)]\n{}{SWITCH}", fs::read_to_string(&simulator)?))?;
    let root = sources.join("lib.rs");
    let text = fs::read_to_string(&root)?.replace("#![no_std]", "#![no_std]\n#![allow(unused_parens)]");
    Ok(fs::write(root, text + SWITCH)?)
}

/// Builds the checks, and returns the paths of their executables.
fn compile(root: &Path, target: &Path) -> Result<Vec<PathBuf>> {
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args([
            "build",
            "--quiet",
            "--offline",
            "--message-format=json-render-diagnostics",
            "--package=sbd-sim",
        ])
        .args(["--bin=simulate", "--bin=search", "--test=matrix"])
        .env("CARGO_TARGET_DIR", target)
        .current_dir(root)
        .stderr(Stdio::inherit())
        .output()?;
    if !output.status.success() {
        return Err("the mutated copy does not build".into());
    }
    let messages = String::from_utf8(output.stdout)?;
    let paths = messages.split(r#""executable":""#).skip(1).filter_map(|rest| rest.split('"').next());
    Ok(paths.map(PathBuf::from).collect())
}
