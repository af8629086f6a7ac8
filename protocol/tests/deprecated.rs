//! A program that was written against the old names still compiles, and means the same.

#![allow(deprecated)]

use core::time::Duration;
use sbd_protocol::driver::{Dial, Driver, Unfit};
use sbd_protocol::mail::{self, Mail};
use sbd_protocol::membership::{Kept, Member, Rules, verdict};
use sbd_protocol::node::{Goal, Node, Standing};
use sbd_protocol::observer::{Fresh, Missing, Monitor, Prospect, Vigil, patience};
use sbd_protocol::remedy::{self, Aftermath, Case, CaseId, Facts, Object, Pods, Record, Step, Storm, Switch};
use sbd_protocol::{BootId, Pace, Promise, Seat, State, Time};

#[test]
fn the_old_names_of_the_node_and_the_observer_work() {
    use Goal::*;
    let mut node = Node::new("n1".into(), BootId::nil(), None, Time(0));
    node.set_goal(Leave);
    assert!(!matches!(node.standing(Time(0)), Standing::Resting | Standing::Refused));

    let (mut vigil, Pace { late: bound, .. }): (Vigil, _) = (
        Monitor::default().vigil().clone(),
        Pace { device: Duration::ZERO, late: Duration::ZERO, lease_alone: Duration::ZERO },
    );
    assert_eq!(vigil.prospect(), Err::<Prospect, _>(Missing::NoPromise));
    assert!(vigil.prove(Fresh { begun: Time(0), ended: Time(0), value: None }, None).is_err());
    assert_eq!(patience(bound), Duration::from_millis(250));

    let (boot, seat) = (BootId::nil(), Seat { device: Seat::NO_DEVICE, slot: 0 });
    let promise = Promise { node: "n1".into(), boot, seat, stamp: Time(0), state: State::Armed, bound };
    assert_eq!(mail::wanted("n2", &promise, Some(boot), None, None), Some(Mail::Order(boot)));
}

#[test]
fn the_old_names_of_remediation_work() {
    let case = Case { id: CaseId::nil(), record: Record::default(), ..Case::default() };
    assert!(!Facts { cases: vec![case], ..Facts::default() }.is_in_hand());
    assert_eq!((Step::Condemn.object(), Step::Look.object()), (Some(Object::Pods), None));
    assert!(matches!((Pods::Terminating, Storm::Active), (Pods::Condemned, Storm::Raging)));
    assert_eq!((Switch::default(), Aftermath::default()), (Switch::None, Aftermath::Release));
    assert_eq!([remedy::KUBELET_STILL, remedy::SETTLE].map(|wait| wait.as_secs()), [12, 30]);
}

#[test]
fn the_old_names_of_drivers_and_membership_work() {
    struct Broken;
    impl Dial for Broken {
        fn set(&mut self, _: u16) -> Option<u16> {
            None
        }
        fn get(&mut self) -> Option<u16> {
            None
        }
    }
    assert_eq!(Driver::default().calibrate(&mut Broken, Duration::ZERO), Err(Unfit::NoTimeout));
    assert_eq!(
        verdict(&Member::default(), &[], Rules { grace: Duration::ZERO, minimum: 3 }),
        Some(Kept::Joining)
    );
}

#[test]
fn the_old_name_of_a_variant_can_be_imported_and_matches_a_reference() {
    use Step::Condemn;
    assert!(matches!(&Step::DeleteGracefully, Condemn));
}
