//! The iteration of the first NaN or difference in a run with sparse checkpoints.

use std::fs;

use serde_json::json;

use crate::support::TestDirectory;

#[test]
fn an_outfeed_gives_the_exact_iteration_of_the_first_nan() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save b");
    for frequency in [1, 2, 5, 7, 11] {
        directory.run_successfully(&format!(
            "run b --iterations 12 --ckpt_frequency {frequency} -o out --force"
        ));
        assert_eq!(
            directory.run_json("stats out")["first_nan_iteration"],
            7,
            "{frequency}"
        );
    }
    directory.assert_output_contains(
        0,
        "stats out",
        &["The first NaN is in iteration 7, in 'scores'."],
    );
    assert_eq!(directory.run_json("stats out/11")["first_nan_iteration"], 7);

    // Without iteration 0, the element count per iteration is unknown.
    fs::remove_dir_all(directory.resolve_path("out/0")).unwrap();
    let document = directory.run_json("stats out");
    assert!(document["first_nan_iteration"].is_null());
    assert_eq!(
        document["first_nan_range"],
        json!({ "earliest": 0, "latest": 11 })
    );
}

#[test]
fn weights_give_a_range_that_contains_the_first_nan() {
    let directory = TestDirectory::new();
    directory
        .run_successfully("compile @generated/two-stages.onnx --train --loss l1 --lr 1000 -o b");
    directory.run_successfully("run b @generated/two-stages.npz --iterations 41 -o dense");
    directory.run_successfully(
        "run b @generated/two-stages.npz --iterations 41 --ckpt_frequency 40 -o sparse",
    );
    let expected = directory.run_json("stats dense")["first_nan_iteration"]
        .as_u64()
        .unwrap();
    let document = directory.run_json("stats sparse");
    assert!(document["first_nan_iteration"].is_null());
    assert_eq!(document["first_nan_range"]["earliest"], 1);
    assert!((expected..40).contains(&document["first_nan_range"]["latest"].as_u64().unwrap()));
    directory.assert_output_contains(
        0,
        "stats sparse",
        &["The first NaN is in one of iterations 1 to"],
    );
}

#[test]
fn diff_locates_the_first_difference_between_checkpoints() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save b");
    for name in ["expected", "actual"] {
        directory.run_successfully(&format!(
            "run b --iterations 12 --ckpt_frequency 11 -o {name}"
        ));
    }
    // Changes the last value of iteration 4. The file holds iterations 1 to 11, in F16.
    let iteration_bytes = 2 * directory.read_values("actual/0/scores.bin").len();
    let mut bytes = directory.read_file("actual/11/scores.bin");
    let offset = bytes.len() - 7 * iteration_bytes - 2;
    bytes[offset] ^= 1;
    directory.write_file("actual/11/scores.bin", bytes);
    directory.assert_output_contains(
        1,
        "diff actual expected",
        &["The first difference is in iteration 4"],
    );
    directory.assert_output_contains(
        1,
        "diff actual/11 expected/11",
        &["The first difference is in iteration 4"],
    );

    directory.write_file("actual/11/ckpt.json", "null");
    let document = directory.run_json_with_exit_code(1, "diff actual expected");
    assert!(document["first_different_iteration"].is_null());
    assert_eq!(
        document["first_different_range"],
        json!({ "earliest": 1, "latest": 4 })
    );
}

#[test]
fn a_corrupt_checkpoint_widens_the_first_nan_range() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save sensor");
    directory.run_successfully("run sensor --iterations 10 -o run");
    directory.write_file(
        "run/3/scores.bin",
        &directory.read_file("run/3/scores.bin")[..20],
    );
    let document = directory.run_json_with_exit_code(1, "stats run");
    assert!(document["first_nan_iteration"].is_null());
    assert_eq!(
        document["first_nan_range"],
        json!({ "earliest": 3, "latest": 7 })
    );
    directory.assert_output_contains(1, "stats run", &["iteration 3 is damaged"]);
}
