//! Checks tile mapping and the exchange model against the test vectors.

use std::collections::BTreeMap;

use serde_json::Value;

use super::exchange::{Flow, LinkGroup, compute_time_bound, count_sync_cycles, find_route};
use super::tiles::{Mapping, compute_imbalance};
use crate::ir::copy::Ipu;
use crate::tensor::reference_tests::{load_cases, parse_number, parse_sizes};

fn read_rows(table: &Value) -> Vec<Vec<usize>> {
    table.as_array().unwrap().iter().map(parse_sizes).collect()
}

/// A missing field is 0.
fn read_count(case: &Value, field: &str) -> usize {
    case[field].as_u64().unwrap_or(0) as usize
}

#[test]
fn linear_mappings_match_the_vectors() {
    for case in load_cases("/linear_mapping/cases") {
        let mapping = Mapping {
            element_count: read_count(&case, "elements"),
            tile_count: read_count(&case, "tiles"),
            grain: read_count(&case, "grain"),
            min_per_tile: read_count(&case, "min_per_tile"),
            offset: read_count(&case, "offset"),
            descending: case["ascending"] == false,
        };
        let loads = mapping.count_elements_by_tile();
        let runs: Vec<Vec<usize>> = loads
            .chunk_by(PartialEq::eq)
            .map(|run| vec![run.len(), run[0] as usize])
            .collect();
        let expected_runs = read_rows(case.get("runs").unwrap_or(&case["first_runs"]));
        assert_eq!(runs[..expected_runs.len()], expected_runs, "{case}");
        assert_eq!(
            mapping.count_used_tiles(),
            parse_number(&case["tiles_used"]) as usize,
            "{case}"
        );
        assert_eq!(
            compute_imbalance(&loads, 1),
            parse_number(&case["imbalance"]) as u64,
            "{case}"
        );
        assert_eq!(
            mapping.compute_imbalance(),
            parse_number(&case["imbalance_with_limits"]) as u64,
            "{case}"
        );
    }
}

#[test]
fn routes_share_links_as_in_the_vectors() {
    let mut flows_by_links: BTreeMap<LinkGroup, Vec<Vec<usize>>> = BTreeMap::new();
    for source in 0..4 {
        for destination in 0..4 {
            for links in find_route(Ipu(source), Ipu(destination)) {
                flows_by_links
                    .entry(links)
                    .or_default()
                    .push(vec![source, destination]);
            }
        }
    }
    assert_eq!(flows_by_links.len(), 12);
    for case in load_cases("/global_exchange/constraints_4_ipus") {
        let mut expected_flows = read_rows(&case["flows"]);
        expected_flows.sort();
        let expected_bandwidth = parse_number(&case["bits_per_second"]);
        let has_match = flows_by_links.iter().any(|(links, flows)| {
            let bandwidth_error = (links.get_bits_per_second() - expected_bandwidth).abs();
            *flows == expected_flows && bandwidth_error < 1.0
        });
        assert!(has_match, "{case}");
    }
}

#[test]
fn sync_cycles_match_the_vectors() {
    for case in load_cases("/global_exchange/sync") {
        let [ipu_count, clock_hz, expected] = parse_sizes(&case)[..] else {
            panic!("{case}")
        };
        assert_eq!(
            count_sync_cycles(ipu_count, clock_hz as f64),
            expected as u64,
            "{case}"
        );
    }
}

#[test]
fn time_bounds_match_the_vectors() {
    for case in load_cases("/global_exchange/bounds") {
        let mut flows = Vec::new();
        for row in read_rows(&case["copies"]) {
            flows.push(Flow {
                source: Ipu(row[0]),
                destination: Ipu(row[1]),
                byte_count: row[2] as u64,
            });
        }
        let ipu_count = read_count(&case, "ipus");
        let bound = compute_time_bound(ipu_count, parse_number(&case["clock_hz"]), &flows).unwrap();
        assert!(
            (bound.seconds / parse_number(&case["bound_seconds"]) - 1.0).abs() < 1e-12,
            "{case}"
        );
    }
}

#[test]
fn time_bound_rejects_an_odd_or_zero_ipu_count() {
    assert!(compute_time_bound(3, 1e9, &[]).is_err());
    assert!(compute_time_bound(0, 1e9, &[]).is_err());
}
