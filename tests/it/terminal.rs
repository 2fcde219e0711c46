//! The UI in a real pseudo-terminal. The tests wait for screen text, never for a fixed delay.

use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};

use crate::signals::{has_staging_path, send_signal, write_large_array};
use crate::support::{BINARY, TestDirectory};

/// The timeout for output from the UI. Only a failing test reaches it.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    input: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
    /// All output so far, including escape sequences.
    raw_output: Vec<u8>,
    child: Box<dyn Child + Send + Sync>,
}

/// Forwards everything from `reader` to a channel, which can be read with a timeout.
fn spawn_reader_thread(mut reader: Box<dyn Read + Send>) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(byte_count @ 1..) = reader.read(&mut buffer) {
            if sender.send(buffer[..byte_count].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}

impl Terminal {
    /// Starts the binary, and waits for its first frame.
    pub fn spawn_ui(directory: &TestDirectory, command_line: &str) -> Self {
        let mut terminal = Self::spawn_binary(directory, command_line, "xterm");
        terminal.wait_for_text("q quit");
        terminal
    }

    /// `terminal_type` is the value of `TERM`.
    pub fn spawn_binary(
        directory: &TestDirectory,
        command_line: &str,
        terminal_type: &str,
    ) -> Self {
        let pair = portable_pty::native_pty_system()
            .openpty(PtySize::default())
            .unwrap();
        let mut command = CommandBuilder::new(BINARY);
        command.args(TestDirectory::split_arguments(command_line));
        command.cwd(directory.resolve_path(""));
        command.env("TERM", terminal_type);
        let output = spawn_reader_thread(pair.master.try_clone_reader().unwrap());
        let child = pair.slave.spawn_command(command).unwrap();
        Self {
            input: pair.master.take_writer().unwrap(),
            master: pair.master,
            output,
            parser: vt100::Parser::default(),
            raw_output: Vec::new(),
            child,
        }
    }

    /// Returns the exit code, and all output.
    pub fn wait_for_exit(mut self) -> (u32, String) {
        while self.receive_output() {}
        let exit_code = self.child.wait().unwrap().exit_code();
        (exit_code, String::from_utf8_lossy(&self.raw_output).into())
    }

    /// Returns the underlined characters of the screen's row that contains `row_text`.
    pub fn read_underlined_text(&self, row_text: &str) -> String {
        let screen = self.parser.screen();
        let column_count = screen.size().1.get();
        let row = screen
            .rows(0, column_count)
            .position(|row| row.contains(row_text))
            .unwrap();
        let cells = (0..column_count).filter_map(|column| screen.cell(row as u16, column));
        cells
            .filter(|cell| cell.underline())
            .map(|cell| cell.contents())
            .collect()
    }

    /// Processes the next chunk of output. Returns false at the end of the output or on a timeout.
    fn receive_output(&mut self) -> bool {
        let Ok(bytes) = self.output.recv_timeout(OUTPUT_TIMEOUT) else {
            return false;
        };
        self.parser.process(&bytes);
        self.raw_output.extend(bytes);
        true
    }

    pub fn read_screen(&self) -> String {
        self.parser.screen().contents()
    }

    fn send_keys(&mut self, keys: &str) {
        self.input.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, expected: &str) {
        while !self.read_screen().contains(expected) {
            assert!(
                self.receive_output(),
                "{expected:?} did not appear on the screen:\n{}",
                self.read_screen()
            );
        }
    }

    #[track_caller]
    pub fn send_keys_and_wait(&mut self, keys: &str, expected: &str) {
        self.send_keys(keys);
        self.wait_for_text(expected);
    }

    /// Sends `keys`, and asserts that the UI exits successfully and restores the terminal modes.
    #[track_caller]
    pub fn assert_clean_exit(mut self, keys: &str) {
        self.send_keys(keys);
        while self.receive_output() {}
        assert!(self.child.wait().unwrap().success());
        let screen = self.parser.screen();
        assert!(!screen.alternate_screen());
        assert!(!screen.hide_cursor());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        assert!(self.is_canonical());
    }

    fn is_canonical(&self) -> bool {
        format!("{:?}", self.master.get_termios().unwrap().local_flags).contains("ICANON")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

#[test]
fn step_and_undo_keys_move_the_engine() {
    let mut terminal = Terminal::spawn_ui(
        &TestDirectory::new(),
        "@bundles/tf-train --iterations 2 --batches-per-step 2",
    );
    terminal.send_keys_and_wait("5", "attach device 16");
    terminal.send_keys_and_wait("nn", "elements 0, 2");
    terminal.send_keys_and_wait("n", "1/7 ↻1");
    terminal.send_keys_and_wait("n", "finished");
    terminal.send_keys_and_wait("uu", "MAIN_SEQUENCE 1/2");
    terminal.assert_clean_exit("q");
}

#[test]
fn history_chart_and_backtrace_lead_to_the_bad_feature() {
    let directory = TestDirectory::new();
    let mut terminal = Terminal::spawn_ui(&directory, "demo --spike");
    terminal.wait_for_text("Overview");
    terminal.send_keys_and_wait("5c:history loss\r", "2.4666 at iteration 41, batch 0");
    terminal.send_keys_and_wait("\r:backtrace loss\r", "feed element 41");
    terminal.wait_for_text("features[5,1]");
    terminal.assert_clean_exit("q");
}

#[test]
fn break_nan_stops_at_the_demo_overflow() {
    let directory = TestDirectory::new();
    let mut terminal = Terminal::spawn_ui(&directory, "demo --nan");
    terminal.send_keys_and_wait("5", "Ready");
    terminal.send_keys_and_wait(":bre\tnan\r", "breakpoint 1: nan");
    terminal.send_keys_and_wait("c", "squares[2,5] = inf");
    terminal.send_keys_and_wait("\r", "v heat map");
    terminal.send_keys_and_wait(":print read\t[2,5]\r", "[2,5] = 300");
    terminal.send_keys_and_wait(":set readings[2,5] 7\r", "set 1 value");
    terminal.send_keys_and_wait("y", "[2,5] = 7");
    terminal.send_keys_and_wait("r", "read the files again");
    terminal.wait_for_text("◆ 1 nan");
    terminal.assert_clean_exit("\x03");
}

#[test]
fn the_prompt_completes_and_evaluates_expressions() {
    let directory = TestDirectory::new();
    let mut terminal = Terminal::spawn_ui(&directory, "demo --nan");
    terminal.send_keys_and_wait("5", "Ready");
    terminal.send_keys_and_wait(":break if ab\tmax(read\t)) > 99\r", "if abs(max(readings))");
    terminal.send_keys_and_wait("c", "abs(max(readings)) = 300");
    terminal.send_keys_and_wait(":assert iter\t < 7\r", "iteration = 7");
    terminal.send_keys_and_wait(":history iteration * 3\r", "18 at iteration 6, batch 0");
    terminal.send_keys_and_wait(":print 1 + * 2\r", "column 5");
    terminal.send_keys_and_wait(":print readings[2, 5:] * 4\r", "1200");
    terminal.assert_clean_exit("\x03");
}

#[test]
fn finding_links_clipboard_and_mouse_clicks_work() {
    let mut terminal = Terminal::spawn_ui(&TestDirectory::new(), "@bundles/faults/shape-mismatch");
    terminal.wait_for_text("shape-mismatch");
    terminal.send_keys_and_wait("\r", "weights.bin  F32 [3, 4]  ✗ shape");
    terminal.wait_for_text("copy fix");
    terminal.send_keys_and_wait("y", "copied ipuscope fix");
    terminal.send_keys_and_wait("\r", "dense/kernel  F32 [3, 4]");
    assert!(String::from_utf8_lossy(&terminal.raw_output).contains("\x1b]52;c;aXB1c2NvcGUg"));
    let tab_bar = terminal.parser.screen().rows(0, 80).next().unwrap();
    let preceding_text = tab_bar.split("Checkpoints").next().unwrap();
    let column = preceding_text.chars().count() + 1;
    terminal.send_keys_and_wait(&format!("\x1b[<0;{column};1M"), "wraps in 5 elements");
    send_signal(terminal.child.process_id().unwrap(), libc::SIGTERM);
    terminal.assert_clean_exit("");
}

#[test]
fn enter_follows_the_hops_of_a_stream() {
    let mut terminal = Terminal::spawn_ui(&TestDirectory::new(), "demo");
    terminal.wait_for_text("Streams");
    terminal.send_keys_and_wait("2", "17 streams");
    terminal.send_keys_and_wait("/h2d_conv/bias\r", "F32 [6]  24 B");
    terminal.wait_for_text("IPU 0");
    terminal.send_keys_and_wait("ljj", "its op");
    terminal.send_keys_and_wait("Gkk", "its stream");
    terminal.send_keys_and_wait("\r", "parameter_out ");
    terminal.send_keys_and_wait("y", "copied weight_d2h_conv/bias");
    terminal.send_keys_and_wait("l\r", "conv/bias  F32 [6]");
    terminal.assert_clean_exit("q");
}

#[test]
fn escape_interrupts_and_a_checkpoint_starts_the_engine() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo --iterations 3 -o run");
    let mut terminal = Terminal::spawn_ui(&directory, "./demo ./run --iterations 1000000000");
    terminal.send_keys_and_wait("4", "after iteration 2");
    terminal.send_keys_and_wait("G", "Feeds, after iteration 2");
    terminal.send_keys_and_wait("s", "the engine starts from");
    terminal.wait_for_text("attach device");
    terminal.send_keys_and_wait("j", "18/40");
    terminal.send_keys_and_wait("c", "esc interrupt");
    terminal.send_keys_and_wait("\x1b", "interrupted");
    terminal.assert_clean_exit("q");
}

#[test]
fn a_run_opens_without_its_bundle_and_shows_new_checkpoints() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo --iterations 3 -o run");
    let mut terminal = Terminal::spawn_ui(&directory, "./run");
    terminal.wait_for_text("loss: mean by iteration");
    terminal.wait_for_text("name the bundle");
    directory.run_successfully("run demo --iterations 2 --ckpt run -o run");
    terminal.wait_for_text("Feeds, after iteration 4");
    terminal.send_keys_and_wait("dg", "Checkpoint 0 minus 4");
    terminal.wait_for_text("8 of 8 tensors differ");
    terminal.send_keys_and_wait("\x1b", "loss: mean by iteration");
    terminal.send_keys_and_wait("\r", "F32 [6, 1, 3, 3]");
    terminal.assert_clean_exit("q");
}

#[test]
fn a_modified_file_is_detected_and_reloaded() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/faults/missing-data", "b");
    let mut terminal = Terminal::spawn_ui(&directory, "b");
    terminal.wait_for_text("missing-data");
    directory.run_successfully("fill b -o b/rest.bin");
    terminal.wait_for_text("rest.bin changed on disk");
    terminal.send_keys_and_wait("r", "No findings");
    terminal.assert_clean_exit("q");
}

#[test]
fn suspension_restores_the_terminal_and_resumption_redraws() {
    let directory = TestDirectory::new();
    let mut terminal = Terminal::spawn_ui(&directory, "@bundles/tf-train");
    let process_id = terminal.child.process_id().unwrap();
    terminal.send_keys_and_wait("5", "attach device");
    for uses_key in [true, false] {
        if uses_key {
            terminal.send_keys("\x1a");
        } else {
            send_signal(process_id, libc::SIGTSTP);
        }
        while terminal.parser.screen().alternate_screen() || terminal.parser.screen().hide_cursor()
        {
            assert!(terminal.receive_output());
        }
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(process_id.cast_signed(), &mut status, libc::WUNTRACED) };
        assert!(libc::WIFSTOPPED(status));
        assert!(terminal.is_canonical());
        send_signal(process_id, libc::SIGCONT);
        terminal.wait_for_text("attach device");
        assert!(!terminal.is_canonical());
    }
    terminal.assert_clean_exit("q");
}

#[test]
fn a_closed_terminal_exits_the_ui_without_output() {
    for shell_setup in ["", "trap '' HUP;"] {
        let directory = TestDirectory::new();
        let pair = portable_pty::native_pty_system()
            .openpty(PtySize::default())
            .unwrap();
        let mut command = CommandBuilder::new("sh");
        command.args([
            "-c",
            &format!("{shell_setup} exec \"$0\" demo 2>stderr"),
            BINARY,
        ]);
        command.cwd(directory.resolve_path(""));
        command.env("TMPDIR", directory.resolve_path(""));
        let mut child = pair.slave.spawn_command(command).unwrap();
        drop(pair.slave);
        let mut reader = pair.master.try_clone_reader().unwrap();
        let mut parser = vt100::Parser::default();
        while !parser.screen().contents().contains("q quit") {
            let mut buffer = [0; 4096];
            let byte_count = reader.read(&mut buffer).unwrap();
            assert!(byte_count > 0);
            parser.process(&buffer[..byte_count]);
        }
        drop(reader);
        drop(pair.master);
        assert!(child.wait().unwrap().success());
        assert_eq!(
            directory.read_tree(""),
            [("stderr".into(), Vec::new())].into()
        );
    }
}

#[test]
fn a_signal_during_an_export_leaves_no_staging_path() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let directory = TestDirectory::new();
        write_large_array(&directory, "large.npy");
        let mut terminal = Terminal::spawn_ui(&directory, "./large.npy");
        terminal.send_keys_and_wait("3", "16384");
        terminal.send_keys_and_wait("e", "export to:");
        terminal.send_keys_and_wait("\x15out.json\r", "working");
        while !has_staging_path(&directory.resolve_path("")) {
            assert!(terminal.child.try_wait().unwrap().is_none());
        }
        terminal.send_keys_and_wait("q", "quitting when the write finishes");
        send_signal(terminal.child.process_id().unwrap(), signal);
        terminal.assert_clean_exit("");
        assert_eq!(
            std::fs::read_dir(directory.resolve_path(""))
                .unwrap()
                .count(),
            1
        );
    }
}

#[test]
fn quitting_waits_for_a_pending_save() {
    let directory = TestDirectory::new();
    let mut terminal = Terminal::spawn_ui(&directory, "demo --iterations 50");
    terminal.send_keys_and_wait("5", "Ready");
    terminal.assert_clean_exit("c:save out\rq");
    assert!(directory.resolve_path("out/ckpt.json").exists());
}

#[test]
fn the_engine_tab_reports_comparison_coverage() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo -o run");
    directory.write_file("positions/ckpt.json", directory.read_file("run/ckpt.json"));
    for (reference, expected) in [
        ("run", "no divergence from the other run: compared"),
        ("positions", "is missing or unreadable"),
    ] {
        let mut terminal = Terminal::spawn_ui(&directory, &format!("./demo --against {reference}"));
        terminal.send_keys_and_wait("5", "nothing compared");
        terminal.send_keys_and_wait("c", expected);
        assert_eq!(
            terminal.read_screen().contains("no divergence"),
            reference == "run"
        );
        terminal.assert_clean_exit("q");
    }
}
