//! Tests the flow and the value health on the sample bundles.

use std::path::Path;

use super::flow_diagram::format_diagram;
use super::{build_flow, tensors};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::Bundle;
use crate::formats::NamedTensor;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tensor::Array;
use crate::workspace::check::{self, ScanScope};
use crate::workspace::{Workspace, WorkspaceOptions};

const BUNDLES: &str = "tests/fixtures/bundles";

fn open_workspace(path: &Path) -> Workspace {
    let options = WorkspaceOptions {
        paths: vec![path.into()],
        ..WorkspaceOptions::default()
    };
    Workspace::open(options).unwrap()
}

#[test]
fn every_stream_and_finding_is_counted_once() {
    for entry in Path::new(BUNDLES).join("faults").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let workspace = open_workspace(&path);
        let findings =
            check::check_workspace(&workspace, ScanScope::Everything, &Progress::default())
                .unwrap();
        let flow = build_flow(&workspace, &findings, 2);
        let mut counts = flow.device.unwrap().findings;
        let mut stream_count = 0;
        for lane in &flow.lanes {
            for endpoint in lane.sources.iter().chain(&lane.results) {
                counts.add(endpoint.findings);
                if endpoint.noun == "stream" {
                    stream_count += endpoint.count;
                }
            }
        }
        assert_eq!(stream_count, workspace.bundle.streams.len(), "{path:?}");
        assert_eq!(
            counts.error_count + counts.warning_count,
            findings.len(),
            "{path:?}"
        );
    }
}

#[test]
fn a_finding_is_marked_at_its_file_and_the_diagram_fits_its_width() {
    let workspace = open_workspace(&Path::new(BUNDLES).join("faults/shape-mismatch"));
    let flow = build_flow(&workspace, &check::check_headers(&workspace), 4);
    for width in 76..200 {
        let diagram = format_diagram(&flow, width, false);
        let lines: Vec<String> = diagram.iter().map(|line| line.format_plain()).collect();
        assert!(
            lines.iter().any(|line| line.starts_with("weights.bin ✗1 ")),
            "{lines:#?}"
        );
        assert!(
            lines.iter().all(|line| text::measure_width(line) <= width),
            "{lines:#?}"
        );
    }
}

#[test]
fn value_health_lists_the_tensors_of_each_condition() {
    let cases = [
        ("nan", [f32::NAN, 0.0]),
        ("infinite", [f32::INFINITY, 1.0]),
        ("zero", [0.0, -0.0]),
        ("large", [1.0, -70000.0]),
        ("largest_f16", [1.0, 65504.0]),
    ];
    let tensors = cases.map(|(name, values)| {
        NamedTensor::new(
            name,
            Array::from_f32(&[2], values.into()).unwrap().to_tensor(),
        )
    });
    let bundle = Bundle::in_memory(Default::default(), tensors.into());
    let summaries = TensorSummaries::new(&bundle);
    assert_eq!(
        tensors::assess_value_health(&bundle, &summaries).pending_count,
        5
    );
    summaries
        .compute_pending(&bundle, &Progress::default())
        .unwrap();
    let health = tensors::assess_value_health(&bundle, &summaries);
    let names: Vec<&str> = (health.counts.iter())
        .flat_map(|count| &count.examples)
        .map(|&entry_id| bundle.entries[entry_id].data.name.as_str())
        .collect();
    assert_eq!(names, ["nan", "infinite", "zero", "large"]);
}
