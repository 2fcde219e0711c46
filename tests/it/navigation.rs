//! The finder, the debugger commands at the start of the UI, and the output without a UI.

use crate::support::TestDirectory;
use crate::terminal::Terminal;

const CTRL_P: &str = "\x10";

#[test]
fn the_finder_follows_links_to_streams_tensors_and_ops() {
    let mut terminal = Terminal::spawn_ui(&TestDirectory::new(), "demo");
    terminal.send_keys_and_wait(&format!("{CTRL_P}h2dhidker"), "> h2dhidker");
    terminal.wait_for_text(" 1 match ");
    assert_eq!(
        terminal.read_underlined_text("stream     h2d_hidden/kernel"),
        "h2dhidker"
    );
    terminal.send_keys_and_wait("\r", "q quit");
    terminal.send_keys_and_wait("y", "copied h2d_hidden/kernel");

    terminal.send_keys_and_wait(&format!("{CTRL_P}relu2\r"), "relu2  Relu ─");
    terminal.send_keys_and_wait(&format!("{CTRL_P}\t\thidden/bias"), "> hidden/bias");
    terminal.send_keys_and_wait("\r", "q quit");
    terminal.send_keys_and_wait("y", "copied hidden/bias");
    terminal.assert_clean_exit("q");
}

#[test]
fn the_finder_selects_a_checkpoint() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo --iterations 4 -o run");
    let mut terminal = Terminal::spawn_ui(&directory, "./demo ./run");
    terminal.send_keys_and_wait(&format!("{CTRL_P}checkpoint 2"), "run/2/ckpt.json");
    terminal.send_keys_and_wait("\r", "Feeds, after iteration 2");
    terminal.assert_clean_exit("q");
}

#[test]
fn the_finder_runs_actions_and_reports_bad_queries() {
    let mut terminal = Terminal::spawn_ui(&TestDirectory::new(), "demo --nan");
    terminal.send_keys_and_wait(&format!("{CTRL_P}zzzzzz"), "Nothing matches");
    terminal.send_keys_and_wait("\x15/(", "the regex is incomplete or invalid");
    terminal.send_keys_and_wait("\x15breakpoint on NaN\r", "breakpoint 1: nan");
    terminal.send_keys_and_wait(&format!("{CTRL_P}:continue\r"), "squares[2,5] = inf");
    terminal.assert_clean_exit(&format!("{CTRL_P}Quit\r"));
}

#[test]
fn startup_commands_open_the_engine_at_their_result() {
    let directory = TestDirectory::new();
    directory.write_file(
        "stop.txt",
        "# a comment\r\nbreak nan\r\ncontinue\r\nquit\r\nrestart\r\n",
    );
    let mut terminal = Terminal::spawn_ui(&directory, "demo --nan -c step --script stop.txt");
    terminal.wait_for_text("squares[2,5] = inf");
    terminal.assert_clean_exit("q");
}

#[test]
fn a_failing_startup_command_is_shown_and_skips_the_rest() {
    let directory = TestDirectory::new();
    directory.write_file("bad.txt", "step\nprint absent\ncontinue\n");
    let mut terminal = Terminal::spawn_ui(&directory, "@bundles/tf-train --script bad.txt");
    terminal.wait_for_text("bad.txt, line 2 failed");
    terminal.wait_for_text("Skipped 1 later command");
    terminal.assert_clean_exit("q");

    let terminal = Terminal::spawn_binary(&directory, "@bundles/tf-train -c stpe", "xterm");
    let (exit_code, output) = terminal.wait_for_exit();
    assert_eq!(exit_code, 2);
    assert!(output.contains("'stpe'"), "{output}");
}

#[test]
fn without_a_terminal_startup_commands_run_as_in_debug() {
    let directory = TestDirectory::new();
    let arguments = "@bundles/tf-train -c step -c continue";
    let expected = directory.run_successfully(&format!("debug {arguments}"));
    assert_eq!(directory.run_successfully(arguments), expected);
    directory.assert_output_contains(0, "demo -c step", &["HOST_TO_DEVICE"]);
    directory.assert_exit_code(2, "demo -c stpe");
    directory.assert_exit_code(2, "demo --save demo -c step");
}

#[test]
fn a_dumb_terminal_gets_the_plain_overview() {
    let directory = TestDirectory::new();
    let expected = directory.run_successfully("@bundles/tf-train");
    let terminal = Terminal::spawn_binary(&directory, "@bundles/tf-train", "dumb");
    let (exit_code, output) = terminal.wait_for_exit();
    assert_eq!(exit_code, 0);
    assert!(!output.contains('\x1b'), "{output:?}");
    assert!(output.replace("\r\n", "\n").contains(&expected), "{output}");
}
