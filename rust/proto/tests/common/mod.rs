// SPDX-License-Identifier: GPL-2.0

//! The seed of the property tests.

use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

/// Runs `test` on 1,000 values. They are the same on every run, unless `SEED` gives a number.
pub fn check<S: Strategy>(values: S, test: impl Fn(S::Value)) {
    let seed: u64 = std::env::var("SEED").map_or(1, |text| text.parse().unwrap());
    let config = Config {
        cases: 1000,
        failure_persistence: None,
        ..Config::default()
    };
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let result = TestRunner::new_with_rng(config, rng).run(&values, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("SEED={seed}: {failure}");
    }
}
