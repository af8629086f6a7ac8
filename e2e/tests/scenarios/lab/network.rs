//! Checks the lab's network, and the faults that take the API server away.

use anyhow::{Result, ensure};
use sbd_e2e::Node::{N1, N2};
use sbd_e2e::{ApiAction, Lab, Node, Witness};

use super::{eventually, pods};

fn reaches_api(lab: &Lab, node: Node) -> Result<bool> {
    let connect = "timeout 2 nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT -e true";
    Ok(pods::shell(lab, node, connect)?.status.success())
}

pub fn pods_reach_each_other_and_the_api(lab: &Lab) -> Result<()> {
    let kubectl = lab.kubectl();
    let address = kubectl.run(&["get", "pod", "n2", "--output=jsonpath={.status.podIP}"])?;
    let fetch = format!("busybox wget -qO- http://{address}:8082");
    eventually("one pod to reach another", || Ok(pods::run(lab, N1, &fetch)? == "n2"))?;
    ensure!(lab.shell(N1, &fetch)?.success()? == "n2\n");
    ensure!(kubectl.run(&["get", "--raw", "/api/v1/namespaces/default/pods/n2:8082/proxy/"])? == "n2\n");
    ensure!(kubectl.run(&["logs", "n2"])? == "started\n");
    eventually("the kubernetes Service", || Ok(reaches_api(lab, N1)? && reaches_api(lab, N2)?))
}

pub fn a_cut_takes_only_the_api_from_only_that_node(lab: &Lab) -> Result<()> {
    lab.cut(N1, Witness::Api)?;
    ensure!(!reaches_api(lab, N1)?);
    pods::run(lab, N1, "ls /shared")?;
    eventually("n2 to reach the API", || reaches_api(lab, N2))?;
    lab.heal(N1, Witness::Api)?;
    eventually("n1 to reach the API", || reaches_api(lab, N1))
}

pub fn the_api_can_hang_or_stop_and_keeps_its_data(lab: &Lab) -> Result<()> {
    let ask = || lab.kubectl().run(&["get", "pod", "n3", "--request-timeout=1s"]);
    lab.api(ApiAction::Hang)?;
    ensure!(reaches_from_node(lab)? && ask().is_err());
    lab.api(ApiAction::Stop)?;
    ensure!(!reaches_from_node(lab)?);
    lab.api(ApiAction::Start)?;
    eventually("the API to answer", || ask().map(|_| true))
}

fn reaches_from_node(lab: &Lab) -> Result<bool> {
    Ok(lab.shell(N2, "timeout 2 busybox nc 10.77.0.1 6443 -e true")?.status.success())
}
