//! `device dump`.

mod read;
mod survey;

use crate::output::{self, Cell, Output};
use crate::spelling;
use anyhow::Result;
use sbd_api::format_duration;
use sbd_protocol::State;
use std::path::Path;
use std::time::Duration;
use survey::Survey;

pub fn dump(output: &Output, path: &Path) -> Result<bool> {
    let image = read::read(path)?;
    let mut survey = survey::survey(&image.bytes);
    survey.problems.extend(image.problem);
    output.result(&survey, || text(output, &survey))?;
    let damaged = survey.slots.iter().filter(|slot| slot.problem.is_some()).count();
    let summary = (damaged > 0).then(|| format!("slots with a problem: {damaged}"));
    for problem in survey.problems.iter().chain(&summary) {
        output::note(&format!("{} is not a sound SBD device: {problem}", path.display()));
    }
    Ok(survey.problems.is_empty() && damaged == 0)
}

fn text(output: &Output, survey: &Survey) -> String {
    let header = [
        Some(format!("Format:  {}", survey.format)),
        survey.uuid.map(|uuid| format!("UUID:    {uuid}")),
        survey.sector_bytes.map(|bytes| format!("Sector:  {bytes} bytes")),
        survey.slot_count.map(|count| format!("Slots:   {} of {count} in use", survey.slots.len())),
    ];
    let header = output::lines(header.into_iter().flatten());
    if survey.slots.is_empty() {
        return header;
    }
    let rows = survey.slots.iter().map(|slot| {
        [
            Cell::of(slot.slot),
            Cell::maybe(slot.node.as_ref()),
            slot.state.map_or(Cell::of("-"), |state| {
                Cell::verdict(state == State::Armed, spelling::promise_state(state))
            }),
            Cell::maybe(slot.boot_id),
            Cell::maybe(slot.stamp_ns.map(|it| format_duration(Duration::from_nanos(it)))),
            Cell::maybe(slot.bound_ms.map(|it| format_duration(Duration::from_millis(it as u64)))),
            Cell::maybe(slot.mailbox.as_ref()),
            slot.problem.as_ref().map_or(Cell::of("-"), |it| Cell::verdict(false, it)),
        ]
    });
    header
        + "\n"
        + &output.table(["SLOT", "NODE", "STATE", "BOOT", "STAMP", "BOUND", "MAILBOX", "PROBLEM"], rows)
}
