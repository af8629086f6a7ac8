//! What the power controller shares with the other controllers.

use crate::cluster::Cache;
use crate::common::{ApiClient, Events, Leadership, OwnPod, Wakeups};

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
    pub events: &'a Events,
    pub own_pod: &'a OwnPod<'a>,
    pub wakeups: &'a Wakeups<'a>,
}
