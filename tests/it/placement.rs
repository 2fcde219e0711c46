//! Tests `place`, and `--ipus` on other commands.

use serde_json::json;

use crate::support::{TestDirectory, collect_field, find_bytes};
#[cfg(unix)]
use crate::terminal::Terminal;

const CHAIN: &str = "@placement/chain.onnx --dim batch=2";

#[test]
fn ops_on_weights_join_their_consumer_and_shape_ops_their_producer() {
    let directory = TestDirectory::new();
    let report = directory.run_json(&format!("place {CHAIN} --ipus 4 -o placed.onnx"));
    let parameter_bytes = collect_field(&report["stage_costs"], "parameter_bytes");
    assert_eq!(parameter_bytes, json!([1024, 1024, 1024, 1024]));
    // One activation, and from the second stage on its shape.
    let copy_bytes = collect_field(&report["stage_costs"], "copy_bytes");
    assert_eq!(copy_bytes, json!([128, 144, 144, 0]));

    let written = directory.run_json("graph placed.onnx --dim batch=2 --pipeline");
    assert_eq!(written["ops"][0]["ipu"], 3);
    assert_eq!(written["ops"][6]["ipu"], 1);
    assert_eq!(written["stage_costs"], report["stage_costs"]);
    let in_memory = directory.run_json(&format!("graph {CHAIN} --ipus 4 --pipeline"));
    assert_eq!(in_memory, written);
    let memory = directory.run_json("memory placed.onnx --dim batch=2 --pipeline");
    assert_eq!(memory["ipus"], report["memory"]);
}

#[test]
fn a_placed_model_keeps_its_values_documentation_and_dynamic_dimensions() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("place {CHAIN} --ipus 3 -o placed.onnx"));
    let bytes = directory.read_file("placed.onnx");
    for text in ["node documentation", "model metadata", "batch"] {
        assert!(find_bytes(&bytes, text.as_bytes()) > 0);
    }
    directory.run_successfully(&format!("compile {CHAIN} --ipus 3 --pipeline -o bundle"));
    assert_eq!(directory.run_json("graph bundle")["stages"], 3);

    let data = "@placement/inputs.npz --batches-per-step 4";
    directory.run_successfully(&format!("run @placement/chain.onnx {data} -o plain"));
    let expected = directory.read_values("plain --tensor y");
    for (index, model) in [
        "placed.onnx --pipeline",
        "bundle",
        "@placement/chain.onnx --ipus 4 --pipeline",
    ]
    .into_iter()
    .enumerate()
    {
        directory.run_successfully(&format!("run {model} {data} -o run{index}"));
        let actual = directory.read_values(&format!("run{index} --tensor y"));
        assert_eq!(actual, expected, "{model}");
    }
}

#[test]
fn the_default_is_the_fewest_ipus_that_fit() {
    let directory = TestDirectory::new();
    let command = format!("place {CHAIN} -o placed.onnx --force --tiles 1 --tile-bytes");
    for (tile_bytes, expected_count) in [(9000, 1), (4000, 2), (2500, 3)] {
        let report = directory.run_json(&format!("{command} {tile_bytes}"));
        assert_eq!(report["ipus"], expected_count);
        directory.run_successfully(&format!(
            "memory placed.onnx --dim batch=2 --tiles 1 --tile-bytes {tile_bytes}"
        ));
    }
    directory.assert_output_contains(
        1,
        &format!("{command} 1000"),
        &["out_of_memory", "the tensor 'w0'"],
    );
    directory.assert_output_contains(
        1,
        &format!("{command} 2500 --ipus 2"),
        &["out_of_memory", "2 IPUs", "stage ", "largest tensors"],
    );
}

#[test]
fn training_keeps_a_shared_weight_on_one_ipu() {
    let directory = TestDirectory::new();
    let command = "place @placement/tied.onnx -o placed.onnx --force";
    let inference = directory.run_json(&format!("{command} --ipus 2"));
    assert_eq!(inference["first_ops"], json!(["m0", "m2"]));
    let training = directory.run_json(&format!("{command} --ipus 2 --train"));
    assert_eq!(training["first_ops"], json!(["m0", "y"]));
    directory.run_successfully("compile placed.onnx --pipeline --train --loss identity -o bundle");
    assert_eq!(
        directory.run_json("memory bundle")["ipus"],
        training["memory"]
    );

    let expected = ["shared_weight", "'tied'", "at most 2 stages"];
    directory.assert_output_contains(1, &format!("{command} --ipus 3 --train"), &expected);
    directory.run_successfully(&format!("{command} --ipus 3 --train --freeze tied"));
}

#[test]
fn placing_a_placed_model_replaces_its_placement() {
    let directory = TestDirectory::new();
    let command = "place @graphs/err-partial-placement.onnx --ipus 2 -o placed.onnx";
    directory.assert_output_contains(0, command, &["placement is replaced"]);
    assert_eq!(
        directory.run_json("graph placed.onnx --pipeline")["stages"],
        2
    );
}

#[test]
fn unknown_costs_are_named() {
    let command = "place @placement/control-flow.onnx --ipus 2 -o placed.onnx";
    let expected = ["the FLOPs of 'y'", "! incomplete"];
    TestDirectory::new().assert_output_contains(0, command, &expected);
}

#[test]
fn invalid_requests_write_nothing() {
    let directory = TestDirectory::new();
    for (exit_code, arguments, message) in [
        (2, "@placement/chain.onnx --ipus 2", "--dim batch=N"),
        (2, "@placement/tied.onnx --ipus 0", "--ipus"),
        (1, "@placement/tied.onnx --ipus 5", "too_few_ops"),
    ] {
        let command = format!("place {arguments} -o placed.onnx");
        directory.assert_output_contains(exit_code, &command, &[message]);
        assert!(!directory.resolve_path("placed.onnx").exists());
    }
}

#[test]
fn external_data_is_carried_over_and_never_replaced() {
    let directory = TestDirectory::new();
    directory.copy_fixture("placement", "source");
    let original = directory.read_tree("source");
    let command = "place source/external.onnx --dim batch=2 --ipus 2 -o";
    for input in ["source/external.onnx", "source/external.data"] {
        directory.assert_output_contains(1, &format!("{command} {input} --force"), &["an input"]);
    }
    directory.assert_output_contains(1, &format!("{command} source/tied.onnx"), &["--force"]);
    assert_eq!(directory.read_tree("source"), original);

    directory.run_successfully(&format!("{command} placed.onnx"));
    std::fs::remove_dir_all(directory.resolve_path("source")).unwrap();
    assert_eq!(
        directory.read_values("placed.onnx --tensor w2"),
        directory.read_values("@placement/chain.onnx --tensor w2")
    );
}

#[test]
#[cfg(unix)]
fn the_schedule_page_shows_the_imbalance() {
    let arguments = "@placement/tied.onnx --ipus 3 --pipeline";
    let mut terminal = Terminal::spawn_ui(&TestDirectory::new(), arguments);
    let expected = "slowest: fwd 0; the imbalance allows 50% utilisation (67% once full)";
    terminal.send_keys_and_wait("6v", expected);
    terminal.assert_clean_exit("q");
}

#[test]
fn the_placement_inside_a_function_is_replaced() {
    let directory = TestDirectory::new();
    let command = "place @placement/placed-function.onnx --ipus 2 -o placed.onnx";
    let report = directory.run_json(command);
    assert_eq!(
        report["notes"],
        json!(["the model's own placement is replaced"])
    );
    let written = directory.run_json("graph placed.onnx --pipeline");
    assert_eq!(collect_field(&written["ops"], "ipu"), json!([0, 1]));
}
