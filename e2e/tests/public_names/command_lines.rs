//! Finds the subcommands, flags, flag values and environment variables in each program's help.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::CommandFactory;
use sbd_e2e::paths;

use crate::Names;

pub fn find() -> Result<Names> {
    let mut names = Names::new();
    for program in ["sbd-operator", "sbd-power", "sbdctl"] {
        collect_with_subcommands(program, &mut names)?;
    }
    // The agent never runs outside the lab, so its help comes from its library.
    collect_flags("sbd-agent", &sbd_agent::Options::command().render_help().to_string(), &mut names);

    let metadata = run("fence_sbd_k8s -o metadata")?;
    for element in ["parameter", "action"] {
        let opening = format!("<{element} name=\"");
        let found = metadata.split(&opening).skip(1).filter_map(|rest| rest.split('"').next());
        names.extend(found.map(|name| format!("command fence_sbd_k8s {element} {name}")));
    }
    Ok(names)
}

fn collect_with_subcommands(command: &str, names: &mut Names) -> Result<()> {
    // The short help lists the same flags as `--help`, and always puts their values on one line.
    let help = run(&format!("{command} -h"))?;
    collect_flags(command, &help, names);
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for subcommand in section.map_while(|line| line.split_whitespace().next()) {
        if subcommand != "help" {
            collect_with_subcommands(&format!("{command} {subcommand}"), names)?;
        }
    }
    Ok(())
}

fn collect_flags(command: &str, help: &str, names: &mut Names) {
    names.insert(format!("command {command}"));
    // A flag's description is on the flag's line, or on the next one.
    let mut flag = None;
    for line in help.lines().map(str::trim) {
        for spelling in line.split([' ', ',']).filter(|word| !word.is_empty()) {
            if !spelling.starts_with('-') {
                break;
            }
            names.insert(format!("command {command} {spelling}"));
            flag = Some(spelling);
        }
        let Some(flag) = flag else { continue };
        if let Some(variable) = between(line, "[env: ", '=') {
            names.insert(format!("command {command} {flag} env {variable}"));
        }
        if let Some(values) = between(line, "[possible values: ", ']') {
            names.extend(values.split(", ").map(|value| format!("command {command} {flag} value {value}")));
        }
    }
}

fn between<'a>(line: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(line.split_once(start)?.1.split_once(end)?.0)
}

fn run(command: &str) -> Result<String> {
    let mut words = command.split(' ');
    let program = paths::binary(words.next().unwrap_or_default())?;
    let output = Command::new(program).args(words).env_clear().output()?;
    ensure!(output.status.success(), "`{command}` failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
