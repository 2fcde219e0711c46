//! NonMaxSuppression.

use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::tensor::{Array, Dtype};

pub const DEFINITIONS: &[OpDefinition] = &[OpDefinition::new(
    "NonMaxSuppression",
    OpCategory::Indexing,
    prepare_suppression,
)
.with_contributor_rule(trace_selection)];

const BOXES: usize = 0;
const SCORES: usize = 1;
const MAX_BOX_COUNT: usize = 2;
const IOU_THRESHOLD: usize = 3;
const SCORE_THRESHOLD: usize = 4;

#[derive(Clone, Copy)]
struct Interval {
    start: f32,
    end: f32,
}

impl Interval {
    fn from_center(center: f32, length: f32) -> Self {
        Self {
            start: center - length / 2.0,
            end: center + length / 2.0,
        }
    }

    fn from_bounds(first: f32, second: f32) -> Self {
        Self {
            start: first.min(second),
            end: first.max(second),
        }
    }

    fn measure_overlap(self, other: Self) -> f32 {
        (self.end.min(other.end) - self.start.max(other.start)).max(0.0)
    }
}

#[derive(Clone, Copy)]
struct Rectangle {
    x: Interval,
    y: Interval,
}

impl Rectangle {
    fn from_center([x, y, width, height]: [f32; 4]) -> Self {
        Self {
            x: Interval::from_center(x, width),
            y: Interval::from_center(y, height),
        }
    }

    fn from_corners([y1, x1, y2, x2]: [f32; 4]) -> Self {
        Self {
            x: Interval::from_bounds(x1, x2),
            y: Interval::from_bounds(y1, y2),
        }
    }

    fn measure_area(self) -> f32 {
        (self.x.end - self.x.start) * (self.y.end - self.y.start)
    }

    /// Returns the intersection over the union, which is NaN if both areas are 0.
    fn compute_iou(self, other: Self) -> f32 {
        let intersection = self.x.measure_overlap(other.x) * self.y.measure_overlap(other.y);
        intersection / (self.measure_area() + other.measure_area() - intersection)
    }
}

struct Limits {
    max_box_count: usize,
    iou_threshold: f32,
    score_threshold: Option<f32>,
}

impl Limits {
    fn from_args(args: &KernelArgs) -> Result<Self> {
        let get_scalar = |index| args.get(index).map(|array| array.to_f64()[0]);
        let iou_threshold = get_scalar(IOU_THRESHOLD).unwrap_or(0.0) as f32;
        ensure!(
            (0.0..=1.0).contains(&iou_threshold),
            "iou_threshold must be from 0 to 1, not {iou_threshold}"
        );
        Ok(Self {
            max_box_count: get_scalar(MAX_BOX_COUNT).unwrap_or(0.0) as usize,
            iou_threshold,
            score_threshold: get_scalar(SCORE_THRESHOLD).map(|threshold| threshold as f32),
        })
    }

    /// Returns the indices of the boxes that one class keeps, by descending score.
    fn select_boxes(&self, boxes: &[Rectangle], scores: &[f32]) -> Vec<usize> {
        let mut candidates = Vec::from_iter(0..boxes.len());
        if let Some(threshold) = self.score_threshold {
            candidates.retain(|&index| scores[index] > threshold);
        }
        // Adding 0 turns -0 into 0, so that they tie.
        let get_sort_key = |index: usize| scores[index] + 0.0;
        candidates.sort_by(|&left, &right| get_sort_key(right).total_cmp(&get_sort_key(left)));
        let mut selected: Vec<usize> = Vec::new();
        for candidate in candidates {
            if selected.len() == self.max_box_count {
                break;
            }
            let is_suppressed = selected
                .iter()
                .any(|&index| boxes[index].compute_iou(boxes[candidate]) > self.iou_threshold);
            if !is_suppressed {
                selected.push(candidate);
            }
        }
        selected
    }
}

fn prepare_suppression(context: &OpContext) -> Result<Kernel> {
    context.get_float_type(BOXES)?;
    let score_shape = &context.get_float_type(SCORES)?.shape;
    let dtype = context.get_common_dtype([BOXES, SCORES])?;
    ensure!(dtype != Dtype::F64, "the boxes must not be {dtype}");
    let [batch_size, class_count, box_count] = score_shape[..] else {
        return Err(invalid!(
            "the scores must be [batches, classes, boxes], not {score_shape}"
        ));
    };
    context.check_shape(BOXES, &[batch_size, box_count, 4])?;
    for index in [MAX_BOX_COUNT, IOU_THRESHOLD, SCORE_THRESHOLD] {
        context.check_scalar(index)?;
    }
    let decode_box = if context.get_bool_or("center_point_box", false)? {
        Rectangle::from_center
    } else {
        Rectangle::from_corners
    };
    Ok(Kernel::dynamic(move |args| {
        let limits = Limits::from_args(args)?;
        let encoded_boxes = args[BOXES].values::<f32>().as_chunks::<4>().0;
        let boxes: Vec<Rectangle> = encoded_boxes.iter().copied().map(decode_box).collect();
        let score_rows = args[SCORES].values::<f32>().chunks(box_count.max(1));
        let mut selections = Vec::new();
        for (row_index, scores) in score_rows.enumerate() {
            let batch_index = row_index / class_count;
            let class_index = row_index % class_count;
            let batch_boxes = &boxes[batch_index * box_count..][..box_count];
            for box_index in limits.select_boxes(batch_boxes, scores) {
                selections.push([batch_index, class_index, box_index].map(|index| index as i64));
            }
        }
        let dims = [selections.len(), 3];
        Ok(vec![Array::from_i64(&dims, selections.into_flattened())?])
    }))
}

/// Returns the score of the selected box.
fn trace_selection(context: &ElementContext) -> Result<Option<Contributor>> {
    let selections = context.output.values::<i64>().as_chunks::<3>().0;
    let selection = selections[context.element_index / 3];
    let mut score_index = 0;
    for (&dim, index) in context.get_input_shape(SCORES).iter().zip(selection) {
        score_index = score_index * dim + index as usize;
    }
    Ok(Some(context.get_element(SCORES, score_index)))
}
