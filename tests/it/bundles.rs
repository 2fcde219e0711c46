//! Listing, summarising and running the sample bundles at transfer depth.

mod stream_groups;

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    TestDirectory, collect_field, get_fixture_path, parse_json, read_directory_tree,
    read_json_fixture,
};

/// Returns a JSON array of the objects in `objects` that satisfy `predicate`.
fn filter_objects(objects: &Value, predicate: impl Fn(&Value) -> bool) -> Value {
    let objects = objects.as_array().unwrap().iter();
    objects
        .filter(|object| predicate(object))
        .cloned()
        .collect()
}

#[test]
fn objects_and_stream_summaries_match_the_sdk() {
    let directory = TestDirectory::new();
    for name in [
        "tf-lenet",
        "tf-train",
        "tf-counters",
        "popart-mlp",
        "tf-dense",
        "tf-verified",
        "odd-values",
    ] {
        let listing = directory.run_json(&format!("ls @bundles/{name}"));
        let actual = filter_objects(&listing["objects"], |object| !object["dtype"].is_null());
        let expected = read_json_fixture(&format!("bundles/expected/{name}/objects.json"));
        for field in [
            "kind", "name", "handle", "dtype", "shape", "role", "count", "file",
        ] {
            assert_eq!(
                collect_field(&actual, field),
                collect_field(&expected, field),
                "{name}: {field}"
            );
        }
        let summary_path = get_fixture_path(&format!("bundles/expected/{name}/streams-sdk.txt"));
        if let Ok(expected_summary) = fs::read_to_string(summary_path) {
            let summary = directory.run_successfully(&format!("streams --sdk @bundles/{name}"));
            assert_eq!(summary, expected_summary);
        }
    }
    directory.assert_output_contains(
        0,
        "streams --sdk @bundles/tf-counters",
        &["  infeed_1.0+ --> infeed_1.0+\n  infeed_4.0+ --> infeed_4.0+\n"],
    );
    directory.assert_output_contains(
        0,
        "streams --sdk --all @bundles/tf-dense",
        &["[0] 0.0+\n", "[7] out_1.0-\n"],
    );
}

#[test]
fn streams_are_assigned_to_programs_and_grouped_into_ranges() {
    let directory = TestDirectory::new();
    let train = directory.run_json("streams @bundles/tf-train");
    assert_eq!(
        collect_field(&train["ranges"], "last"),
        json!([
            "10.0",
            "infeed_training_infeed.1",
            "__seed_stream",
            "out_9.0",
            "outfeed_losses.0"
        ])
    );
    assert_eq!(
        collect_field(&train["ranges"], "count"),
        json!([11, 2, 1, 10, 1])
    );
    for (bundle, handle, expected_program) in [
        ("tf-train", "__seed_stream", "MAIN_SEQUENCE"),
        ("popart-mlp", "h2d_randomSeed___fromHost", "HOST_TO_DEVICE"),
        ("tf-verified", "1.0", "FUSED_SEQUENCE"),
    ] {
        let document = directory.run_json(&format!("streams @bundles/{bundle}"));
        let streams = filter_objects(&document["streams"], |stream| stream["handle"] == handle);
        assert_eq!(
            streams[0]["program"], expected_program,
            "{bundle}: {handle}"
        );
    }
}

#[test]
fn containers_round_trip_byte_for_byte() {
    let directory = TestDirectory::new();
    for (name, bytes) in read_directory_tree(&get_fixture_path("bundles")) {
        let is_container = name.to_str().unwrap().ends_with("bin");
        if !is_container || name.starts_with("faults") || name.starts_with("killed-run") {
            continue;
        }
        directory.write_file("in.bin", &bytes);
        directory.run_successfully("export in.bin -o out.bin --force");
        assert!(directory.read_file("out.bin") == bytes, "{name:?}");
    }
}

#[test]
fn without_a_model_only_positions_are_saved() {
    let directory = TestDirectory::new();
    let summary = directory.run_json(
        "run --binaries @bundles/tf-train --output_folder=out --iterations=4 --strict \
             --batches_per_step 2",
    );
    assert_eq!(summary["iterations"], 4);
    assert_eq!(summary["computed"], false);
    assert_eq!(
        directory.read_tree("out"),
        read_directory_tree(&get_fixture_path("bundles/expected/tf-train/run"))
    );
    directory.assert_output_contains(0, "run @bundles/tf-lenet --print_output", &["not computed"]);
}

#[test]
fn replicas_read_elements_round_robin_and_feeds_wrap() {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "run @bundles/tf-train --iterations 2 --batches-per-step 2 --trace trace",
    );
    let trace = String::from_utf8(directory.read_file("trace")).unwrap();
    let transfers: Value = trace.lines().map(parse_json).collect();
    let infeed_transfers = filter_objects(&transfers, |transfer| {
        transfer["handle"] == "infeed_training_infeed.1"
    });
    let seed_transfers =
        filter_objects(&transfers, |transfer| transfer["handle"] == "__seed_stream");
    assert_eq!(
        collect_field(&infeed_transfers, "element"),
        json!([0, 1, 2, 3, 4, 5, 6, 0])
    );
    assert_eq!(
        collect_field(&infeed_transfers, "replica"),
        json!([0, 1, 0, 1, 0, 1, 0, 1])
    );
    assert_eq!(
        collect_field(&seed_transfers, "seed"),
        json!([
            14514284786278117030u64,
            4620546740167642908u64,
            14514284786278117030u64,
            4620546740167642908u64
        ])
    );
}

#[test]
fn run_rejects_an_unknown_or_undersized_device() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(0, "run @bundles/tf-train", &["device 16"]);
    directory.assert_output_contains(1, "run @bundles/tf-train --device 3", &["needs 2", "16–23"]);
    directory.assert_output_contains(1, "run @bundles/tf-train --device 31", &["no device 31"]);
}

#[test]
fn unreadable_files_do_not_prevent_listing_a_directory() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/tf-dense", "b");
    directory.write_file("b/newer.BIN", b"\x04\0\0\0\0\0\0\0v4.1");
    directory.write_file("b/lfs.bin", "version https://git-lfs.github.com/spec/v1\n");
    directory.write_file("b/popef.bin", [7, 0, 255, 1]);
    directory.assert_output_contains(
        0,
        "ls b",
        &[
            "dense/kernel",
            "newer.BIN: offset 8",
            "v4.1",
            "Git LFS",
            "PopEF",
        ],
    );
    directory.assert_output_contains(2, "ls b/lfs.bin", &["Git LFS"]);
    let listing = directory.run_json("ls @bundles/killed-run/1");
    assert_eq!(listing["objects"][0]["count"], 51);
    assert_eq!(listing["objects"][0]["recovered"], true);
}
