//! Tests the alerts, and checks that the alerts, the dashboard and the manual use only metrics that exist.

use crate::support::{read, tool};
use std::collections::BTreeSet;

const ALERT_TESTS: [&str; 3] = [
    "config/monitoring/alerts.test.yaml",
    "config/monitoring/peers.test.yaml",
    "config/monitoring/urgent.test.yaml",
];

fn metric_names(text: &str) -> BTreeSet<String> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let names = words.filter(|word| word.starts_with("sbd_"));
    names
        .map(|name| {
            name.trim_end_matches("_bucket").trim_end_matches("_sum").trim_end_matches("_count").into()
        })
        .collect()
}

#[test]
fn the_alerts_pass_their_unit_tests() {
    tool("promtool", &[&["test", "rules"], &ALERT_TESTS[..]].concat()).ok();
}

#[test]
fn each_alert_has_a_test_and_a_runbook_entry() {
    let (alerts, tests) = (read("config/monitoring/alerts.yaml"), ALERT_TESTS.map(read).concat());
    let names: Vec<_> = alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} never fires in a test");
        assert!(read("docs/monitoring.md").contains(&format!("### {name}\n")), "{name} has no runbook entry");
        assert!(
            alerts.contains(&format!("runbook_url: docs/monitoring.md#{}\n", name.to_lowercase())),
            "{name} has no link"
        );
    }
}

#[test]
fn the_manual_lists_every_metric_and_the_queries_use_no_other() {
    let sources = [
        "operator/src/metrics.rs",
        "operator/src/incidents/metrics.rs",
        "sbd-agent/src/metrics.rs",
        "sbd-agent/src/peers/metrics.rs",
    ]
    .map(read)
    .concat();
    let literals: Vec<_> = sources.split('"').skip(1).step_by(2).collect();
    let exported = metric_names(&literals.join(" "));
    assert_eq!(metric_names(&read("docs/monitoring.md")), exported);
    for file in ["alerts.yaml", "dashboard.json"] {
        let used = metric_names(&read(&format!("config/monitoring/{file}")));
        assert_eq!(used.difference(&exported).next(), None, "in {file}");
    }
}
