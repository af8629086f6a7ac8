//! Agents of the first release beside nodes that have peers, and rollbacks to that release.

use super::*;

fn replace_agent(cluster: &Cluster, node: usize, is_first_release: bool, end: Fault) {
    cluster.inject(node, Fault::UseFirstRelease(is_first_release));
    cluster.inject(node, end);
}

const STOP: Fault = Fault::StopAgent { replaced_after: millis(100) };
const KILL: Fault = Fault::KillAgent { restart_after: millis(100) };

#[test]
fn an_observer_of_the_first_release_proves_no_node_dead_that_lives_through_its_peers() {
    for storage in EVERY_STORAGE {
        let cluster = cluster_with_peers(4, &[1, 2, 3], storage);
        replace_agent(&cluster, 0, true, STOP);
        cluster.run_for(20);
        cluster.set_both_witnesses(3, Health::Hung);
        expect_no_reset_or_proof_for(&cluster, 120);
        cluster.inject(3, BLOCK_PEERS);
        expect_reset_and_release(&cluster, 3);
    }
}

#[test]
fn the_first_release_does_not_resume_terms_with_peers() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::Hyperconverged);
    cluster.inject(1, Fault::Api(Health::Hung));
    // It would live on the device, which the observers do not read for this node.
    replace_agent(&cluster, 1, true, KILL);
    expect_reset_and_release(&cluster, 1);
}

#[test]
fn a_node_that_resumes_its_peers_after_the_first_release_has_written_its_lease_is_not_proven_dead() {
    let cluster = cluster_with_peers(3, &[0, 1, 2], Storage::External);
    replace_agent(&cluster, 1, true, KILL);
    cluster.expect_within(1, |cluster| names(cluster, 1, &[], false));
    cluster.inject(1, Fault::Api(Health::Hung));
    replace_agent(&cluster, 1, false, KILL);
    cluster.run_for(5);
    cluster.inject(1, Fault::Storage(Health::Refusing));
    expect_no_reset_or_proof_for(&cluster, 120);
}

#[test]
fn a_rollback_with_peers_resets_nobody_and_leaves_deaths_provable() {
    for storage in EVERY_STORAGE {
        // An agent that is killed leaves terms, which the first release can resume only once the peers are off.
        for (peers, end) in [(&[][..], KILL), (&[0, 1, 2], STOP)] {
            let cluster = cluster_with_peers(3, &[0, 1, 2], storage);
            cluster.inject(0, Fault::ConfigurePeers(offer(peers, storage)));
            cluster.run_for(20);
            for node in cluster.nodes() {
                replace_agent(&cluster, node, true, end);
                expect_no_reset_or_proof_for(&cluster, 30);
            }
            assert!(cluster.nodes().all(|node| cluster.is_armed(node) && names(&cluster, node, &[], false)));
            cluster.inject(1, POWER_OFF_FOREVER);
            cluster.expect_within(15, |cluster| cluster.node(1).is_tainted);
        }
    }
}
