//! Runs the simulator on as many seeds as fit in a quick test, and checks that a replay is exact.

use sbd_sim::{run_seed, run_seeds};

#[test]
fn five_thousand_seeds_exercise_everything_and_violate_nothing() {
    if let Err(failure) = run_seeds(0..5_000) {
        panic!("{failure}\nreplay a seed with `cargo run -p sbd-sim -- SEED`");
    }
}

#[test]
fn a_run_that_exercises_too_little_fails() {
    assert!(run_seeds(0..1).unwrap_err().contains("tested too little"));
}

#[test]
fn a_traced_replay_repeats_the_run_exactly() {
    for seed in 0..20 {
        let (run, replay) = (run_seed(seed, false).0, run_seed(seed, true).0);
        let mut traced = replay.journal().clone();
        traced.retain(|entry| !matches!(entry.event, sbd_sim::Event::Detail(_)));
        assert_eq!(*run.journal(), traced);
    }
}
