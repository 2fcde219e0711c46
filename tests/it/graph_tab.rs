//! The Graph tab in a pseudo-terminal of 80×24.

use crate::outlining::{create_op, repeat_ops, write_model};
use crate::support::TestDirectory;
use crate::terminal::Terminal;

const ESCAPE: &str = "\x1b";

fn open_graph_tab(directory: &TestDirectory, arguments: &str, expected: &str) -> Terminal {
    let mut terminal = Terminal::spawn_ui(directory, arguments);
    terminal.send_keys_and_wait("6", expected);
    terminal
}

#[test]
fn layers_fold_by_the_scopes_in_names_metadata_or_weights() {
    let directory = TestDirectory::new();
    for style in ["names", "metadata", "weights"] {
        let model = format!("@structure/encoder-{style}.onnx");
        let mut terminal = open_graph_tab(&directory, &model, "encoder.layer ×12");
        terminal.send_keys_and_wait("z", "▾ attention");
        terminal.send_keys_and_wait("z", "▸ encoder.layer ×12");
        terminal.send_keys_and_wait("G ", "▸ layer.1 ");
        terminal.assert_clean_exit("q");
    }
}

#[test]
fn layers_without_scopes_fold_as_a_block() {
    let directory = TestDirectory::new();
    open_graph_tab(
        &directory,
        "@structure/encoder-anonymous.onnx",
        "block 0 ×12",
    );
}

#[test]
fn a_residual_connection_has_a_lane() {
    let directory = TestDirectory::new();
    let ops = [
        create_op("Abs", &[1]),
        create_op("Relu", &[1]),
        create_op("Tanh", &[1]),
        create_op("Add", &[1, 3]),
    ];
    write_model(&directory, &ops);
    let mut terminal = open_graph_tab(&directory, "model.onnx", "○   t0");
    for row in ["├─● t1", "│ ● t2", "●─╯ t3"] {
        terminal.wait_for_text(row);
    }
}

#[test]
fn sorting_selects_the_costliest_op_and_escape_shows_it_in_the_tree() {
    let directory = TestDirectory::new();
    let mut terminal = Terminal::spawn_ui(&directory, "@structure/encoder-names.onnx");
    terminal.send_keys_and_wait("6s", "╭ /encoder/layer.0/ffn/up/MatMul_14  MatMul");
    terminal.wait_for_text("▾FLOPs");
    terminal.wait_for_text("512 FLOPs");
    terminal.send_keys_and_wait(ESCAPE, "▾ ffn");
}

#[test]
fn a_link_unfolds_the_tree_down_to_its_op() {
    let directory = TestDirectory::new();
    let mut terminal = open_graph_tab(&directory, "@structure/encoder-names.onnx", "×12");
    terminal.send_keys_and_wait("//layer.9/.*Softmax\r", "axis=-1");
    terminal.send_keys_and_wait("\r\r", "╭ /encoder/layer.9/attention/Add_");
    terminal.wait_for_text("from /encoder/layer.0/attention/Log_8");
}

#[test]
fn loop_and_if_bodies_unfold() {
    let directory = TestDirectory::new();
    let mut terminal = open_graph_tab(&directory, "@structure/control-flow.onnx", "alpha=0.25");
    terminal.wait_for_text("▸ repeat");
    terminal.send_keys_and_wait("j\r", "▸ choice");
    terminal.send_keys_and_wait("jj", "╭ squared  MatMul");
    terminal.wait_for_text("128 FLOPs");
    terminal.send_keys_and_wait("j\r", "▾ then_branch");
    terminal.wait_for_text("negated");
}

#[test]
fn a_copy_is_a_row_with_its_source_and_destination() {
    open_graph_tab(&TestDirectory::new(), "demo", "0▶1 ◆ copy pool");
}

#[test]
fn the_copies_between_two_stages_fold() {
    let directory = TestDirectory::new();
    let mut ops = repeat_ops(&[create_op("Tanh", &[1])], 3);
    ops.push(create_op("Sum", &[1, 2, 3]));
    for (op, ipu) in ops.iter_mut().zip([0, 0, 0, 1]) {
        op.attributes.push(("__ipu_number", ipu));
    }
    write_model(&directory, &ops);
    let mut terminal = open_graph_tab(&directory, "model.onnx --pipeline", "▾ copies to IPU 1");
    terminal.send_keys_and_wait("z", "▸ copies to IPU 1");
}

#[test]
fn a_long_chain_opens_as_one_row() {
    let directory = TestDirectory::new();
    write_model(&directory, &repeat_ops(&[create_op("Tanh", &[1])], 5000));
    let mut terminal = open_graph_tab(&directory, "model.onnx", "▸ Tanh ×5000");
    terminal.send_keys_and_wait("\rG", "╭ t4999  Tanh");
}

#[test]
fn the_memory_view_charts_each_ipu_and_marks_its_peak() {
    let mut terminal = open_graph_tab(&TestDirectory::new(), "demo", "copy pool");
    terminal.send_keys_and_wait("vv", "peak at Gradient___conv");
    terminal.wait_for_text("stashes     52.2 KiB");
    terminal.send_keys_and_wait("l", "Live bytes on IPU 1");
    terminal.send_keys_and_wait("m", "per tile");
}

#[test]
fn host_times_are_measured_on_request_and_sort_the_ops() {
    let mut terminal = open_graph_tab(&TestDirectory::new(), "demo", "(counted, not timed)");
    assert!(!terminal.read_screen().contains("host time"));
    terminal.send_keys_and_wait("p", "per iteration on the host CPU");
    terminal.send_keys_and_wait("s", "▾host time");
    terminal.wait_for_text("this op");
    terminal.wait_for_text("FLOP/s");
    terminal.send_keys_and_wait("s", "▾FLOPs");
    terminal.assert_clean_exit("q");
}

#[test]
fn a_model_without_data_explains_why_it_has_no_host_times() {
    let model = "@structure/encoder-names.onnx";
    let mut terminal = open_graph_tab(&TestDirectory::new(), model, "×12");
    terminal.send_keys_and_wait("p", "the host time cannot be measured");
    terminal.wait_for_text("(counted, not timed)");
    terminal.assert_clean_exit("q");
}
