//! Tests of the table's order and layout.

use super::columns::{Column, ContentSize, lay_out_columns};
use super::table_rows::{TableOrder, TableRows, TableScope};
use crate::base::progress::Progress;
use crate::bundle::Bundle;
use crate::formats::NamedTensor;
use crate::formats::metadata::Metadata;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tensor::{Dtype, Shape, Tensor};
use crate::tui::widgets::tree::build_tree;

fn create_bundle() -> Bundle {
    let contents: [(&str, &[f32]); 4] = [
        ("layer.10", &[0.0, 0.0, 65519.0]),
        ("layer.2", &[-65520.0, 1.0]),
        ("layer.3", &[f32::NAN]),
        ("scale", &[2.0, 0.0, 4.0, f32::INFINITY]),
    ];
    let mut tensors = Vec::new();
    for (name, values) in contents {
        let shape = Shape::new(&[values.len()]).unwrap();
        let bytes = bytemuck::cast_slice(values).to_vec();
        tensors.push(NamedTensor::new(
            name,
            Tensor::from_bytes(Dtype::F32, shape, bytes),
        ));
    }
    Bundle::in_memory(Metadata::default(), tensors)
}

fn list_sorted_names(scope: TableScope, order: TableOrder) -> String {
    let bundle = create_bundle();
    let summaries = TensorSummaries::new(&bundle);
    summaries
        .compute_pending(&bundle, &Progress::default())
        .unwrap();
    let mut rows = TableRows::collect(scope, &build_tree(&bundle), &bundle, &summaries);
    rows.sort(order, &bundle, &summaries);
    let mut names = Vec::new();
    for &entry_id in &rows.entry_ids {
        names.push(&bundle.entries[entry_id].data.name[rows.prefix.len()..]);
    }
    names.join(" ")
}

#[test]
fn each_column_puts_the_extreme_tensor_first() {
    for (column, expected) in [
        (Column::Name, "layer.2 layer.3 layer.10 scale"),
        (Column::Bytes, "scale layer.10 layer.2 layer.3"),
        (Column::Min, "layer.2 layer.10 scale layer.3"),
        (Column::Max, "layer.10 scale layer.2 layer.3"),
        (Column::Std, "layer.2 layer.10 scale layer.3"),
        (Column::NanCount, "layer.3 layer.2 layer.10 scale"),
        (Column::Zeros, "layer.10 scale layer.2 layer.3"),
    ] {
        let order = TableOrder::from_column(column);
        assert_eq!(list_sorted_names(TableScope::Root, order), expected);
    }
}

#[test]
fn a_tensor_without_a_value_is_last_in_a_reversed_group() {
    let order = TableOrder {
        column: Column::Max,
        is_descending: false,
    };
    assert_eq!(
        list_sorted_names(TableScope::Group { node_index: 0 }, order),
        "2 10 3"
    );
}

#[test]
fn summaries_stay_pending_after_cancellation_and_then_complete() {
    let bundle = create_bundle();
    let summaries = TensorSummaries::new(&bundle);
    let cancelled = Progress::default();
    cancelled.cancel();
    assert!(summaries.compute_pending(&bundle, &cancelled).is_err());
    assert_eq!(summaries.count_completed(), 0);

    summaries
        .compute_pending(&bundle, &Progress::default())
        .unwrap();
    let mut overflows = Vec::new();
    for entry_id in bundle.entries.keys() {
        let summary = summaries.get_summary(entry_id).unwrap().as_ref().unwrap();
        overflows.push(summary.overflows_f16);
    }
    assert_eq!(overflows, [false, true, false, false]);
}

#[test]
fn columns_fill_the_width_and_include_the_sort_column() {
    let content = ContentSize {
        name_width: 45,
        type_width: 16,
        has_infinity: true,
    };
    for total_width in 30..250 {
        let columns = lay_out_columns(total_width, content, Column::Zeros);
        let used_width: usize = columns.iter().map(|sized| sized.width + 1).sum();
        assert_eq!(used_width, total_width + 1);
        assert!(columns.iter().any(|sized| sized.column == Column::Zeros));
    }
}
