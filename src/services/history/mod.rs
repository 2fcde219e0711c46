//! How the outfeeds, weights and outputs of a run develop, and the health of its checkpoints.

mod forecast;
mod record;
mod report;
mod series;
mod tensors;
mod watch;

pub use forecast::{FeedForecast, PlannedTensor, RunForecast};
pub use record::{CheckpointRecord, Health, Point, SeriesKind};
pub use report::{RunReport, build_report};
pub use series::{History, Metric, Series};
pub use tensors::{CheckpointTensor, TensorChange, read_checkpoint_tensors};
pub use watch::{RunChangeDetector, find_current_run};
