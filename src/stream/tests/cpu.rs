//! The native back end, on every instruction set that this processor has.

use std::{cell::RefCell, collections::BTreeSet};

use super::{
    cases::{Case, Family, cases},
    compare::{check, subtracting},
    memory::thread_pool,
};
use crate::backend::cpu::{CpuBackend, Level};

/// Also makes sure that the cases reached `methods`.
fn matches_reference(cases: impl Iterator<Item = Case>, methods: &[&str]) {
    let (pools, levels, seen) =
        ([thread_pool(1), thread_pool(3)], Level::available(), RefCell::new(BTreeSet::new()));
    for case in cases {
        for &level in &levels {
            check(&case, level.name(), &|trial| {
                let pool = &pools[usize::from(trial.tight)];
                let result =
                    trial.run(&CpuBackend::variants(trial.program, pool, level).next().unwrap())?;
                seen.borrow_mut().extend(result.1.schedule.methods.clone());
                Ok(result)
            });
        }
    }
    assert!(methods.iter().all(|method| seen.borrow().contains(method)), "only {seen:?} ran");
}

#[test]
fn small_rank_filters() {
    matches_reference(cases(Family::SmallRank, 96), &["bit planes", "sorting network"]);
}

#[test]
fn rank_filters() {
    matches_reference(cases(Family::Rank, 48), &["bit planes"]);
}

#[test]
fn large_rank_filters() {
    matches_reference(cases(Family::LargeRank, 16), &["counting", "sorted sweep"]);
}

#[test]
fn extremes() {
    matches_reference(cases(Family::Extreme, 48), &["three passes", "direct"]);
}

#[test]
fn linear_filters() {
    matches_reference(cases(Family::Linear, 96), &["three passes", "direct"]);
}

#[test]
fn tall_averages() {
    matches_reference(cases(Family::Tall, 16), &["three passes", "direct"]);
}

#[test]
fn large_kernels() {
    matches_reference(cases(Family::LargeKernel, 48), &["FFT"]);
}

#[test]
fn chains() {
    matches_reference(cases(Family::Chain, 48), &["bit planes", "three passes", "conversion"]);
}

#[test]
fn tophats_and_bins() {
    matches_reference(cases(Family::Graph, 64), &["subtraction"]);
}

#[test]
fn conversions() {
    matches_reference(cases(Family::Conversion, 200), &["conversion"]);
}

#[test]
fn subtractions() {
    matches_reference(cases(Family::Conversion, 100).map(subtracting), &["subtraction"]);
}
