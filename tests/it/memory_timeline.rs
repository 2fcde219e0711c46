//! The live bytes along the schedule, in `memory`'s output.

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field};

const KINDS: [(&str, &str); 4] = [
    ("weight", "weights"),
    ("activation", "activations"),
    ("gradient", "gradients"),
    ("stash", "stashes"),
];

fn sum_live_bytes(peak: &Value, kind: &str) -> u64 {
    let tensors = peak["live"].as_array().unwrap().iter();
    let tensors = tensors.filter(|tensor| tensor["kind"] == kind);
    tensors
        .map(|tensor| tensor["bytes"].as_u64().unwrap())
        .sum()
}

#[test]
fn a_tensor_is_live_from_its_producer_to_its_last_consumer() {
    let directory = TestDirectory::new();
    let document = directory.run_json("memory @generated/masked.onnx");
    let timeline = &document["timeline"][0];
    // Each tensor has 16 bytes, and the input is live until the third op.
    let steps = &timeline["steps"];
    assert_eq!(collect_field(steps, "activations"), json!([32, 48, 48, 48]));
    assert_eq!(collect_field(steps, "weights"), json!([16, 16, 16, 16]));
    let peak = &timeline["peak"];
    assert_eq!(peak["op"], "probs");
    assert_eq!(
        collect_field(&peak["live"], "name"),
        json!(["mask", "x", "scores", "probs"])
    );
    directory.assert_output_contains(
        0,
        "memory @generated/masked.onnx",
        &[
            "IPU 0: peak of 64 B at op 'probs' (Softmax), step 2 of 4",
            "▼",
            "activations",
        ],
    );
}

#[test]
fn the_peak_of_pipelined_training_is_the_total_of_its_ipu() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    let document = directory.run_json("memory demo");
    let timelines = document["timeline"].as_array().unwrap();
    assert_eq!(timelines.len(), 3);
    for (ipu_index, timeline) in timelines.iter().enumerate() {
        let peak = &timeline["peak"];
        let steps = timeline["steps"].as_array().unwrap().iter();
        let max_bytes = steps.map(|step| step["bytes"].as_u64().unwrap()).max();
        assert_eq!(peak["bytes"].as_u64(), max_bytes);
        assert_eq!(peak["bytes"], document["ipus"][ipu_index]["bytes"]);
        for (kind, field) in KINDS {
            assert_eq!(
                peak[field],
                sum_live_bytes(peak, kind),
                "{field} of IPU {ipu_index}"
            );
        }
        assert_ne!(peak["gradients"], 0);
    }
    // The first stage keeps five batches of `images`, `relu1` and `pool`, and the last keeps none.
    let stashed_element_count = 5 * 8 * (8 * 8 + 6 * 6 * 6 + 6 * 3 * 3);
    assert_eq!(timelines[0]["peak"]["stashes"], 4 * stashed_element_count);
    assert_eq!(timelines[2]["peak"]["stashes"], 0);
}

#[test]
fn a_bundle_without_a_model_has_no_timeline() {
    let document = TestDirectory::new().run_json("memory @bundles/tf-train");
    assert_eq!(document.get("timeline"), Some(&Value::Null));
}
