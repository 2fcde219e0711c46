//! The prefix tree of `streams`: exact ranges and totals, the choice of depth, and extreme handles.

use std::collections::BTreeSet;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, create_seeded_config};

/// Writes `m.json` with one input and one output per handle. Their sizes vary.
fn write_metadata(handles: &[String]) -> TestDirectory {
    let describe_streams = |role: &str| {
        let mut streams = Vec::new();
        for (index, handle) in handles.iter().enumerate() {
            let shape = json!({"data_type": "F32", "shape": [1 + index % 7]});
            streams.push(json!({"name": handle, "handle": handle, "type": role, "shape": shape}));
        }
        streams
    };
    let metadata = json!({
        "config": {"num_ipus": 1, "replication_count": 1},
        "inputs": describe_streams("parameter"),
        "outputs": describe_streams("parameter_out"),
    });
    let directory = TestDirectory::new();
    directory.write_file("m.json", metadata.to_string());
    directory
}

fn list_input_prefixes(handles: &[String]) -> Vec<String> {
    let document = write_metadata(handles).run_json("streams m.json");
    let groups = document["groups"].as_array().unwrap().iter();
    let input_groups = groups.filter(|group| group["direction"] == "in");
    input_groups
        .map(|group| get_text(group, "prefix").to_owned())
        .collect()
}

fn get_text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap()
}

fn sum_field<'a>(objects: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    objects
        .into_iter()
        .map(|object| object[field].as_u64().unwrap())
        .sum()
}

fn expand_progression(first: &str, step: usize, last: &str) -> Vec<String> {
    let values = first.parse::<u64>().unwrap()..=last.parse().unwrap();
    let width = first.len();
    let terms: Vec<_> = values
        .step_by(step)
        .map(|value| format!("{value:0width$}"))
        .collect();
    assert_eq!(terms.last().unwrap(), last);
    terms
}

/// Expands the text between a pair of braces.
fn expand_number_set(set: &str) -> Vec<String> {
    let terms: Vec<&str> = set.split(',').collect();
    let mut remainder = &terms[..];
    let mut numbers = Vec::new();
    while !remainder.is_empty() {
        if let [first, second, "…", last, ..] = remainder {
            let step = second.parse::<usize>().unwrap() - first.parse::<usize>().unwrap();
            numbers.extend(expand_progression(first, step, last));
            remainder = &remainder[4..];
            continue;
        }
        match remainder[0].split_once('…') {
            Some((first, last)) => numbers.extend(expand_progression(first, 1, last)),
            None => numbers.push(remainder[0].to_owned()),
        }
        remainder = &remainder[1..];
    }
    numbers
}

fn expand_prefix(prefix: &str) -> Vec<String> {
    let Some((head, rest)) = prefix.split_once('{') else {
        return vec![prefix.to_owned()];
    };
    let (set, tail) = rest.split_once('}').unwrap();
    let mut expansions = Vec::new();
    for number in expand_number_set(set) {
        for expanded_tail in expand_prefix(tail) {
            expansions.push(format!("{head}{number}{expanded_tail}"));
        }
    }
    expansions
}

/// Checks each group against the streams that its prefix denotes, and against its subgroups.
fn assert_groups_are_exact(document: &Value) {
    let streams = document["streams"].as_array().unwrap();
    let groups = document["groups"].as_array().unwrap();
    let roots = groups.iter().filter(|group| group["depth"] == 0);
    assert_eq!(sum_field(roots.clone(), "count"), streams.len() as u64);
    assert_eq!(sum_field(roots, "bytes"), sum_field(streams, "bytes"));
    for (index, group) in groups.iter().enumerate() {
        let depth = group["depth"].as_u64().unwrap();
        let children: Vec<&Value> = groups[index + 1..]
            .iter()
            .take_while(|other| other["depth"].as_u64() > Some(depth))
            .filter(|other| other["depth"] == depth + 1)
            .collect();
        let mut members = Vec::new();
        for expansion in expand_prefix(get_text(group, "prefix")) {
            let previous_count = members.len();
            members.extend(streams.iter().filter(|stream| {
                let suffix = get_text(stream, "handle").strip_prefix(&expansion);
                stream["direction"] == group["direction"]
                    && suffix.is_some_and(|suffix| suffix.is_empty() || !children.is_empty())
            }));
            assert!(members.len() > previous_count, "no {expansion} in {group}");
        }
        assert_eq!(group["count"], members.len(), "{group}");
        assert_eq!(group["bytes"], sum_field(members, "bytes"), "{group}");
        if !children.is_empty() {
            assert_eq!(group["count"], sum_field(children.clone(), "count"));
            assert_eq!(group["bytes"], sum_field(children, "bytes"));
        }
    }
}

fn assert_fits_screen(text: &str) {
    assert!(text.lines().count() <= 24, "{text}");
    assert!(
        text.lines().all(|line| line.chars().count() <= 120),
        "{text}"
    );
}

proptest! {
    #![proptest_config(create_seeded_config(48))]

    #[test]
    fn groups_equal_the_sums_of_their_streams(
        handles in vec("(a?[0-3]?[./]){0,3}(é_|b::)?(w|0?[0-9]|1[01]|x_)", 1..120),
    ) {
        let directory = write_metadata(&handles);
        assert_groups_are_exact(&directory.run_json("streams m.json"));
        assert_fits_screen(&directory.run_successfully("streams m.json"));
    }

    #[test]
    fn a_range_denotes_exactly_the_existing_numbers(
        mut numbers in btree_set(0..150usize, 0..40),
        progressions in vec((0..120usize, 1..9usize, 2..14usize), 1..4),
        width in 0..4usize,
    ) {
        for (first, step, length) in progressions {
            numbers.extend((first..).step_by(step).take(length));
        }
        let handles: Vec<_> = numbers.iter().map(|n| format!("val_{n:0width$}")).collect();
        let prefixes = list_input_prefixes(&handles);
        prop_assert_eq!(prefixes.len(), 1);
        prop_assert_eq!(expand_prefix(&prefixes[0]), handles);
    }
}

#[test]
fn numbered_siblings_merge_with_their_gaps() {
    let strided: Vec<_> = (28..=172).step_by(8).map(|n| format!("val_{n}")).collect();
    assert_eq!(list_input_prefixes(&strided), ["val_{28,36,…,172}"]);
    let mut layers: Vec<_> = (0..12).map(|n| format!("layer.{n}.weight")).collect();
    layers.extend([2, 5].map(|n| format!("layer.{n}.gate")));
    assert_eq!(
        list_input_prefixes(&layers),
        ["layer.{0…11}.", "layer.{0…11}.weight", "layer.{2,5}.gate"]
    );
}

#[test]
fn tensorflow_handles_are_grouped_exactly() {
    let directory = TestDirectory::new();
    for name in [
        "tf-counters",
        "tf-dense",
        "tf-train",
        "tf-verified",
        "popart-mlp",
    ] {
        assert_groups_are_exact(&directory.run_json(&format!("streams @bundles/{name}")));
    }
    let document = directory.run_json("streams @bundles/tf-counters --depth 0");
    assert_eq!(
        collect_field(&document["groups"], "prefix"),
        json!([
            "{0,1}.0",
            "infeed_{1,4}.",
            "__seed_stream",
            "outfeed_{2,5}.0"
        ])
    );
}

#[test]
fn a_transformer_is_printed_at_the_greatest_depth_that_fits() {
    let modules = [
        "attention.q_lin",
        "attention.k_lin",
        "attention.v_lin",
        "ffn.lin1",
        "norm",
    ];
    let mut handles = Vec::new();
    for layer in 0..6 {
        for module in modules {
            for tensor in ["weight", "bias"] {
                handles.push(format!("h2d_distilbert.layer.{layer}.{module}.{tensor}"));
            }
        }
    }
    let directory = write_metadata(&handles);
    let text = directory.run_successfully("streams m.json");
    assert_fits_screen(&text);
    assert!(
        text.contains("h2d_distilbert.layer.{0…5}.attention.q_lin. "),
        "{text}"
    );
    assert_eq!(text, directory.run_successfully("streams m.json --depth 2"));
    assert!(
        directory
            .run_successfully("streams m.json --depth 3")
            .lines()
            .count()
            > 24
    );
}

#[test]
fn unrelated_handles_are_summed_in_the_last_line() {
    let handles: Vec<_> = (0..50).map(|index| format!("t{index}x")).collect();
    let directory = write_metadata(&handles);
    let text = directory.run_successfully("streams m.json");
    assert_fits_screen(&text);
    assert!(text.lines().last().unwrap().contains("78 more"), "{text}");
    assert_eq!(
        directory
            .run_successfully("streams m.json --depth 0")
            .lines()
            .count(),
        101
    );
}

#[test]
fn extreme_handles_have_a_bounded_depth() {
    let mut handles: Vec<_> = (0..300).map(|count| "a.".repeat(count) + "b").collect();
    handles.extend([
        "9".repeat(30),
        u64::MAX.to_string(),
        "_".repeat(5000),
        "\x1b[2J.1".into(),
    ]);
    let directory = write_metadata(&handles);
    let document = directory.run_json("streams m.json");
    assert_groups_are_exact(&document);
    let groups = document["groups"].as_array().unwrap().iter();
    let depths: BTreeSet<_> = groups.map(|group| group["depth"].as_u64()).collect();
    assert!(depths.len() <= 48);
    assert!(
        !directory
            .run_successfully("streams m.json --depth 99")
            .contains('\x1b')
    );
}
