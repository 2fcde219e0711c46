//! The Graph tab: the ops with their edges, the pipeline schedule, and the tile memory estimate.

mod allocation_rows;
mod columns;
mod detail_pane;
mod host_timer;
mod lanes;
mod memory_chart;
mod memory_page;
mod memory_tables;
mod op_cells;
mod op_list;
mod op_rows;
mod ops_page;
mod page_layout;
mod pipeline_chart;
mod schedule_page;
mod tab;
mod tile_map;
mod tree_browser;
mod turn_chart;

pub use tab::GraphTab;
