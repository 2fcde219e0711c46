//! End-to-end tests, through the binary and the public library.

mod backtrace;
mod bundles;
mod checkpoints;
mod compare;
mod composites;
mod compute;
mod costs;
mod debugger;
mod diff_coverage;
mod dropout;
mod expressions;
mod external_data;
mod f16_overflow;
mod finding_codes;
mod findings;
mod fixes;
mod framework_files;
mod graph_tab;
mod graphs;
mod history;
mod ignored_inputs;
mod io_failures;
mod layering;
mod library_overflow;
mod library_runner;
mod manual;
mod memory_timeline;
mod mutations;
#[cfg(unix)]
mod narrow_dtypes;
mod navigation;
mod numerics;
mod onnx_files;
mod onnx_layout;
mod onset;
mod optimizers;
mod outlining;
mod output_directory;
mod phases;
mod placement;
mod popart_ops;
mod profile;
mod run_replacement;
mod scripts;
mod sdk_training;
#[cfg(unix)]
mod signals;
mod support;
mod tensors;
#[cfg(unix)]
mod terminal;
mod training;
mod uncompiled_models;
mod verdicts;
