//! Tests what `sbdctl fence` records, and what it says and offers when it stops waiting.

use crate::session::Session;
use crate::support::sbdctl;
use crate::test_cluster::{BOOT, TIMEOUT, TestCluster};
use crate::webhooks;
use anyhow::Result;
use sbd_api::lease::Annotation;
use sbd_api::names;
use sbd_e2e::wait_for;
use sbd_protocol::{DeviceId, LeasePromise, Promise, Seat, State, Time};
use serde_json::{Value, json};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

const QUESTION: &str = "Withdraw it now? [y/N]";

fn set_budget(cluster: &TestCluster, budget: Value) -> Result<()> {
    cluster.admin().merge("sbdconfig/default", json!({"spec": {"brakes": {"maxUnhealthy": budget}}}))?;
    cluster.admin().wait_for_config("default", "SelectorOverlap", "NoOverlap").map(drop)
}

/// A cluster in which the brakes hold every request.
fn held_cluster() -> Result<TestCluster> {
    let cluster = TestCluster::start(&["a", "b"])?;
    cluster.mark_operator_pods_ready()?;
    set_budget(&cluster, 0.into())?;
    Ok(cluster)
}

fn interrupt_when_held(cluster: &TestCluster) -> Result<Session> {
    let session = Session::start(cluster, &["fence", "a", "--yes"])?;
    session.wait_for("Held: Blocked: brakes.maxUnhealthy allows 0 of 2")?;
    session.interrupt();
    session.wait_for("a MAY STILL BE RESET")?;
    Ok(session)
}

#[test]
fn a_script_that_times_out_is_told_that_the_node_may_be_reset_and_how_to_withdraw() -> Result<()> {
    let cluster = held_cluster()?;
    let command = format!("sbdctl fence a --withdraw --kubeconfig={}", cluster.plane.kubeconfig().display());
    let stopped = cluster.sbdctl(&["fence", "a", "--yes", "--timeout=1s"]).fails("a MAY STILL BE RESET");
    assert!(!stopped.says(&command).stderr.contains(QUESTION));
    cluster.admin().wait_for_reason("a", "HeldByBudget")?;
    cluster.sbdctl(&["explain", "a"]).ok().prints("Next: a may still be reset, unless");

    // On a terminal too, --yes means that nobody is there to answer.
    let mut session = Session::start(&cluster, &["fence", "a", "--yes", "--timeout=1s"])?;
    assert_eq!(session.finish()?.code(), Some(1));

    let words: Vec<_> = command.split(' ').skip(1).collect();
    sbdctl(&words, "").ok().prints("It gave no order to reset a");
    assert!(cluster.admin().remediations()?.is_empty() && !cluster.is_ordered("a")?);
    sbdctl(&words, "").ok().prints("nothing was withdrawn");
    cluster.sbdctl(&["fence", "typo", "--withdraw"]).fails("there is no Node named typo");
    Ok(())
}

#[test]
fn after_ctrl_c_or_a_timeout_a_person_is_asked_whether_to_withdraw() -> Result<()> {
    let cluster = held_cluster()?;
    let mut session = interrupt_when_held(&cluster)?;
    session.answer(QUESTION, "n")?;
    session.wait_for("The request stays, so a may still be reset")?;
    // A shell leaves a loop over nodes only if the command ends by the signal.
    assert_eq!(session.finish()?.signal(), Some(libc::SIGINT));

    let mut session = interrupt_when_held(&cluster)?;
    session.wait_for(QUESTION)?;
    session.interrupt();
    assert_eq!(session.finish()?.signal(), Some(libc::SIGINT));
    assert_eq!(cluster.admin().remediations()?.len(), 1);

    let mut session = Session::start(&cluster, &["fence", "a", "--timeout=1s"])?;
    session.answer(QUESTION, "y")?;
    session.wait_for("It gave no order to reset a")?;
    assert_eq!(session.finish()?.code(), Some(1));
    assert!(cluster.admin().remediations()?.is_empty() && !cluster.is_ordered("a")?);
    Ok(())
}

/// Presses Ctrl-C while the API server holds the new request for a webhook, and then makes that webhook fail.
fn interrupt_while_creating(cluster: &TestCluster, failure_policy: &str) -> Result<Session> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let webhook = json!({
        "clientConfig": {"url": format!("https://{}", listener.local_addr()?)},
        "rules": [webhooks::rule("*", "storagebasedremediations", "CREATE")],
        "failurePolicy": failure_policy, "timeoutSeconds": 30,
    });
    webhooks::install(cluster, "ValidatingWebhookConfiguration", 0, webhook)?;
    let session = Session::start(cluster, &["fence", "a", "--yes", "--request-timeout=1m"])?;
    let _call = wait_for("the webhook to be called", TIMEOUT, || Ok(listener.accept().ok()))?;
    session.interrupt();
    Ok(session)
}

#[test]
fn ctrl_c_during_the_creation_does_not_hide_a_request_that_is_stored() -> Result<()> {
    let cluster = held_cluster()?;
    let mut session = interrupt_while_creating(&cluster, "Ignore")?;
    session.wait_for("a MAY STILL BE RESET")?;
    assert_eq!(cluster.admin().remediations()?.len(), 1);
    session.answer(QUESTION, "y")?;
    session.wait_for("It gave no order to reset a")?;
    assert_eq!(session.finish()?.signal(), Some(libc::SIGINT));
    assert!(cluster.admin().remediations()?.is_empty() && !cluster.is_ordered("a")?);
    Ok(())
}

#[test]
fn ctrl_c_during_a_creation_that_fails_prints_the_error_and_ends_by_the_signal() -> Result<()> {
    let cluster = held_cluster()?;
    let mut session = interrupt_while_creating(&cluster, "Fail")?;
    session.wait_for("the request may have been stored all the same, so check `sbdctl explain a`")?;
    assert_eq!(session.finish()?.signal(), Some(libc::SIGINT));
    assert!(cluster.admin().remediations()?.is_empty());
    Ok(())
}

#[test]
fn an_order_that_goes_out_during_the_question_is_not_reported_as_withdrawn() -> Result<()> {
    let cluster = held_cluster()?;
    let mut session = interrupt_when_held(&cluster)?;
    session.wait_for(QUESTION)?;
    set_budget(&cluster, 1.into())?;
    wait_for("the order", TIMEOUT, || Ok(cluster.is_ordered("a")?.then_some(())))?;
    session.answer(QUESTION, "y")?;
    session.wait_for("a was ordered to reset at")?;
    assert!(
        session.text().contains("too late") && !session.text().contains("Withdrew"),
        "{}",
        session.text()
    );

    let late = cluster.sbdctl(&["fence", "a", "--withdraw", "-o", "json"]);
    let result = late.documents().remove(0);
    assert_eq!((late.code, &result["mayReset"], &result["withdrawn"]), (Some(1), &json!(true), &json!([])));
    assert_eq!(cluster.admin().remediations()?.len(), 1);
    Ok(())
}

#[test]
fn withdrawing_an_order_that_timed_out_says_that_the_node_may_have_read_it() -> Result<()> {
    let cluster = TestCluster::start(&["a", "b"])?;
    let (seat, bound) = (Seat { device: DeviceId::nil(), slot: 0 }, Duration::from_secs(1));
    let promise = Promise { node: "a".into(), boot: BOOT, seat, stamp: Time(2), state: State::Armed, bound };
    let promise = LeasePromise { promise, device_stamp: None }.encode();
    cluster.admin().merge("lease/a", json!({"metadata": {"annotations": {LeasePromise::KEY: promise}}}))?;
    cluster.admin().request_remediation("a", json!({"timeoutSeconds": 1}))?;
    cluster.admin().wait_for_remediation("a", |status| status["phase"] == "Failed")?;
    wait_for("the order", TIMEOUT, || Ok(cluster.is_ordered("a")?.then_some(())))?;
    let withdrawn = cluster.sbdctl(&["fence", "a", "--withdraw"]).prints("if a has read it, it still resets");
    assert_eq!(withdrawn.code, Some(1));
    wait_for("the order to go", TIMEOUT, || Ok((!cluster.is_ordered("a")?).then_some(())))
}

#[test]
fn a_held_request_of_a_program_is_neither_joined_nor_withdrawn_but_is_named() -> Result<()> {
    let cluster = held_cluster()?;
    cluster.admin().request_remediation("theirs", json!({"nodeName": "a"}))?;
    let labels = json!({names::TRIGGER: names::TRIGGER_PACEMAKER});
    cluster.admin().merge("sbr/theirs", json!({"metadata": {"labels": labels}}))?;
    cluster.admin().wait_for_reason("a", "HeldByBudget")?;
    cluster.sbdctl(&["fence", "a", "--yes", "--timeout=1s"]).fails("MAY STILL BE RESET");
    assert_eq!(cluster.admin().remediations()?.len(), 2);
    let withdrawn = cluster.sbdctl(&["fence", "a", "--withdraw"]).prints("Withdrew sbd-system/a-");
    assert_eq!(
        withdrawn.prints("a MAY STILL BE RESET, because of the remediation sbd-system/theirs").code,
        Some(1)
    );
    assert_eq!(cluster.admin().remediations()?.len(), 1);
    Ok(())
}

#[test]
fn the_reason_and_the_users_name_are_recorded_and_shown() -> Result<()> {
    let cluster = held_cluster()?;
    let user = cluster.admin().run(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"])?;
    let reason = "disk \"errors\" $(reboot), für INC-7";
    let fence = ["fence", "a", "--yes", "--timeout=1s", "--reason", reason];
    cluster.sbdctl(&fence).fails("has not finished");
    cluster.admin().wait_for_reason("a", "HeldByBudget")?;
    let annotations = cluster.admin().remediation("a")?["metadata"]["annotations"].take();
    assert_eq!(
        (&annotations[names::REASON], &annotations[names::REQUESTED_BY]),
        (&json!(reason), &json!(user))
    );
    cluster.sbdctl(&["explain", "a"]).ok().prints(&format!("requested by {user} (ManualFencing): {reason}"));
    cluster.sbdctl(&fence).says("your reason is not recorded");
    Ok(())
}

#[test]
fn a_reason_that_is_empty_too_long_or_not_plain_text_is_refused_and_not_echoed() {
    let long = "é".repeat(257);
    for (reason, hint) in [
        (" ", "is empty"),
        (&*long, "has 257 characters: shorten it to 256"),
        ("a\x1b[2Jb", "control character"),
        ("a\nb", "line break"),
        ("a\u{9b}2Jb", "control character"),
        ("a\u{202e}b", "control character"),
    ] {
        let refused = sbdctl(&["fence", "a", "--reason", reason], "").says(hint);
        assert_eq!(refused.code, Some(2));
        assert!(!refused.stderr.contains(['\x1b', '\u{9b}', '\u{202e}']), "{:?}", refused.stderr);
    }
    sbdctl(&["fence", "a", "--reason", &"é".repeat(256)], "").fails("kubeconfig");
}

#[test]
fn a_request_that_has_failed_is_not_taken_for_harmless_while_it_can_still_reset_the_node() -> Result<()> {
    let mut cluster = TestCluster::start(&["a", "b"])?;
    cluster.freeze_operator()?;
    let failed = |reason| json!({"phase": "Failed", "reason": reason, "bootID": BOOT});
    cluster.admin().request_remediation("a", json!({}))?;
    cluster.patch_status("sbr/a", failed("PowerFailed"))?;
    cluster.patch_status("sbr/a", json!({"orderedAt": crate::test_cluster::ago(60)}))?;
    let withdraw = |node| cluster.sbdctl(&["fence", node, "--withdraw", "-o", "json"]).documents().remove(0);
    let result = withdraw("a");
    assert_eq!((&result["withdrawn"], &result["mayReset"]), (&json!(["sbd-system/a"]), &json!(true)));

    cluster.admin().request_remediation("b", json!({}))?;
    cluster
        .admin()
        .merge("sbr/b", json!({"metadata": {"labels": {names::TRIGGER: names::TRIGGER_UNHEALTHY}}}))?;
    cluster.patch_status("sbr/b", failed("Watching"))?;
    let result = withdraw("b");
    assert_eq!((&result["withdrawn"], &result["mayReset"]), (&json!([]), &json!(true)));
    Ok(())
}
