//! Golden tests that pin the key Secret and the report's field `peers`, as `docs/formats.md` gives them.

use k8s_openapi::api::coordination::v1::Lease;
use sbd_api::lease::{Annotation, Report};
use sbd_api::peers::{self, KeyRing, PeerReport, PeerReportField, Unproven};
use sbd_protocol::{BootId, LeasePromise, record};

const OLD_REPORT: &str = include_str!("../../../protocol/fuzz/seeds/record/report.json");
const PROMISE: &str = include_str!("../../../protocol/fuzz/seeds/record/promise.json");
const PROMISE_WITH_PEERS: &str = include_str!("../../../protocol/fuzz/seeds/record/promise-with-peers.json");

#[test]
fn the_key_secret_is_as_documented() {
    let text = r#"{"version":1,"generation":3,"keys":["new","old"]}"#;
    let ring = KeyRing { generation: 3, keys: vec!["new".into(), "old".into()] };
    assert_eq!((peers::KEY_SECRET, peers::KEY_FILE), ("sbd-peer-keys", "keys.json"));
    assert_eq!(record::encode(&ring), text);
    assert!(record::decode(text) == Ok(ring));
}

#[test]
fn the_peers_in_a_report_are_as_documented() {
    let text = concat!(
        r#"{"version":1,"peers":{"address":"[2001:db8::1]:8082","keyGeneration":3,"problem":"why","#,
        r#""answered":["n2"],"unanswered":["n3"],"unproven":{"#,
        r#""n4":{"boot":"ffffffff-ffff-ffff-ffff-ffffffffffff"},"#,
        r#""n5":{"boot":"ffffffff-ffff-ffff-ffff-ffffffffffff","unanswered":["n3"]}}}}"#,
    );
    let mut report = PeerReport::default();
    (report.address, report.key_generation) = ("[2001:db8::1]:8082".parse().ok(), Some(3));
    (report.problem, report.answered, report.unanswered) =
        (Some("why".into()), vec!["n2".into()], vec!["n3".into()]);
    for (node, unanswered) in [("n4", vec![]), ("n5", vec!["n3".into()])] {
        report.unproven.insert(node.into(), Unproven { boot: BootId::max(), unanswered });
    }
    let field = PeerReportField { peers: Some(report) };
    assert_eq!(record::encode(&field), text);
    assert_eq!(record::decode(text), Ok(field));
}

#[test]
fn an_empty_field_tells_a_new_agent_from_one_of_the_first_release() {
    let empty = PeerReportField { peers: Some(PeerReport::default()) };
    assert_eq!(record::encode(&empty), r#"{"version":1,"peers":{}}"#);
    let new_report = OLD_REPORT.replacen('{', r#"{"peers":{},"#, 1);
    assert_eq!(record::decode(&new_report), Ok(empty));
    assert_eq!(record::decode(OLD_REPORT), Ok(PeerReportField { peers: None }));
    assert_eq!(record::decode::<Report>(&new_report).unwrap(), record::decode(OLD_REPORT).unwrap());
}

#[test]
fn a_promise_of_either_version_is_read_only_from_its_own_nodes_lease() {
    let peers_read = |name: &str, text: &str| {
        let mut lease = Lease::default();
        lease.metadata.name = Some(name.into());
        lease.metadata.annotations = Some([(LeasePromise::KEY.into(), text.into())].into());
        peers::read_promise(&lease).map(|record| record.witnesses.peers.len())
    };
    assert_eq!([PROMISE, PROMISE_WITH_PEERS].map(|text| peers_read("worker-1", text)), [Some(0), Some(2)]);
    assert_eq!([PROMISE, PROMISE_WITH_PEERS].map(|text| peers_read("worker-2", text)), [None, None]);
}
