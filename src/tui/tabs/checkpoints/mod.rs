//! The Checkpoints tab: a run's checkpoints, charts of its history, and how to resume it.

mod browser;
mod charts;
mod feeds;
mod follower;
mod forecast;
mod resume;
mod series_list;
mod tab;
mod tensor_table;
mod timeline;

pub use tab::CheckpointsTab;
