//! Tests the UI in memory: screen snapshots, random input at random sizes, and the file watcher.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use rand_mt::Mt;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::style::Color;

use super::actions;
use super::app::{App, Message};
use super::prompt::PromptKind;
use super::tabs::registry::TABS;
use super::theme::Theme;
use crate::debugger::reference::ComparisonOptions;
use crate::engine::EngineSettings;
use crate::workspace::{Workspace, WorkspaceOptions};

const COLOR: Theme = Theme { has_color: true };
const MONOCHROME: Theme = Theme { has_color: false };
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);

struct TestUi {
    app: App,
    messages: Receiver<Message>,
    terminal: Terminal<TestBackend>,
}

impl TestUi {
    /// `paths` are separated by spaces and relative to the crate. `@` expands to the directory of
    /// the sample bundles.
    fn open_fixtures(paths: &str, theme: Theme) -> Self {
        let expanded_paths = paths.replace('@', "tests/fixtures/bundles/");
        Self::open_paths(
            expanded_paths.split(' ').map(PathBuf::from).collect(),
            theme,
        )
    }

    fn open_paths(paths: Vec<PathBuf>, theme: Theme) -> Self {
        let options = WorkspaceOptions {
            paths,
            ..WorkspaceOptions::default()
        };
        let workspace = Arc::new(Workspace::open(options).unwrap());
        let settings = EngineSettings {
            iteration_count: 12,
            ..EngineSettings::default()
        };
        let (sender, messages) = mpsc::channel();
        let mut app = App::new(
            workspace,
            settings,
            ComparisonOptions::default(),
            theme,
            sender,
        );
        app.context.jobs.enable_blocking();
        let terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        let mut ui = Self {
            app,
            messages,
            terminal,
        };
        ui.run_until_idle();
        ui
    }

    fn run_until_idle(&mut self) {
        loop {
            self.terminal.draw(|frame| self.app.draw(frame)).unwrap();
            let message = if self.app.is_busy() {
                self.messages.recv().ok()
            } else {
                self.messages.try_recv().ok()
            };
            let Some(message) = message else {
                return;
            };
            self.app.handle_message(message);
            for message in self.messages.try_iter() {
                self.app.handle_message(message);
            }
        }
    }

    fn wait_for_text(&mut self, expected: &str) {
        while !self.terminal.backend().to_string().contains(expected) {
            let Ok(message) = self.messages.recv_timeout(MESSAGE_TIMEOUT) else {
                panic!(
                    "{expected:?} did not appear in\n{}",
                    self.terminal.backend()
                );
            };
            self.app.handle_message(message);
            self.run_until_idle();
        }
    }

    fn press_keys(&mut self, keys: &str) {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                '\t' => KeyCode::Tab,
                _ => KeyCode::Char(key),
            };
            self.app
                .handle_message(Message::Input(Event::Key(code.into())));
            self.run_until_idle();
        }
    }

    fn send_click(&mut self, column: u16, row: u16) {
        let event = MouseEvent {
            kind: MouseEventKind::Down(MouseButton::Left),
            column,
            row,
            modifiers: KeyModifiers::NONE,
        };
        self.app.handle_message(Message::Input(Event::Mouse(event)));
    }

    fn buffer(&self) -> &Buffer {
        self.terminal.backend().buffer()
    }
}

struct Scenario {
    name: &'static str,
    paths: &'static str,
    keys: &'static str,
}

impl Scenario {
    const fn new(name: &'static str, paths: &'static str, keys: &'static str) -> Self {
        Self { name, paths, keys }
    }

    fn create_ui(&self, theme: Theme) -> TestUi {
        let mut ui = TestUi::open_fixtures(self.paths, theme);
        ui.press_keys(self.keys);
        ui
    }
}

const SCENARIOS: &[Scenario] = &[
    Scenario::new("killed_run", "@popart-mlp @killed-run", "4G"),
    Scenario::new("overview", "@faults/missing-data-near-miss", ""),
    Scenario::new("streams", "@tf-train", "2\njj"),
    Scenario::new("streams_with_faults", "@faults/shape-mismatch", "2f"),
    Scenario::new("tensors", "@odd-values", "/nfin32\n"),
    Scenario::new("encrypted", "@tf-verified", "3"),
    Scenario::new("heat_map", "@tf-lenet", "3//^dense/k\nv\ni100,50\n++"),
    Scenario::new("distribution", "@tf-lenet", "3//^dense/k\np"),
    Scenario::new(
        "difference",
        "@faults/non-finite",
        "3/kernel\ndtests/fixtures/bundles/faults/clean\n",
    ),
    Scenario::new("checkpoints", "@popart-mlp @expected/popart-mlp/run", "4jj"),
    Scenario::new("engine_transfers", "@tf-train", "5nn"),
    Scenario::new("engine_verified", "@tf-verified", "5ttt"),
    Scenario::new("engine_pipeline", "assets/demo", "5noooooo"),
    Scenario::new("engine_nan", "assets/demo-nan", "5Bc"),
    Scenario::new("graph", "assets/demo", "6jjj"),
    Scenario::new("schedule", "assets/demo", "6v"),
    Scenario::new("memory", "assets/demo", "6vvl"),
    Scenario::new("help", "assets/demo", "5?"),
];

#[test]
fn monochrome_screens_match_their_snapshots() {
    for scenario in SCENARIOS {
        let ui = scenario.create_ui(MONOCHROME);
        insta::assert_snapshot!(scenario.name, ui.terminal.backend());
        for cell in &ui.buffer().content {
            let has_color = cell.fg != Color::Reset || cell.bg != Color::Reset;
            assert!(!has_color, "{} has color", scenario.name);
        }
    }
}

#[test]
fn every_screen_draws_at_every_size() {
    for scenario in SCENARIOS {
        let mut ui = scenario.create_ui(COLOR);
        for width in [1, 2, 3, 5, 9, 30, 131, 250] {
            for height in [1, 2, 3, 4, 6, 11, 70] {
                ui.terminal.backend_mut().resize(width, height);
                ui.run_until_idle();
                assert_eq!(ui.buffer().area.width, width);
            }
        }
    }
}

fn sample_below(random: &mut Mt, bound: usize) -> usize {
    random.next_u32() as usize % bound
}

fn send_random_input(ui: &mut TestUi, random: &mut Mt) {
    const KEYS: &str = "123456hjklhjklgG\n\n\n\x1b\x1b\t/y zfsvpL[]{}ax+-iNImMntocuURbBw.PT=?r";
    match sample_below(random, 30) {
        0 => {
            let width = 1 + sample_below(random, 200) as u16;
            let height = 1 + sample_below(random, 50) as u16;
            ui.terminal.backend_mut().resize(width, height);
        }
        1..4 => {
            let column = sample_below(random, 100) as u16;
            let row = sample_below(random, 20) as u16;
            ui.send_click(column, row);
        }
        _ => {
            let index = sample_below(random, KEYS.len());
            ui.press_keys(&KEYS[index..=index]);
        }
    }
}

/// The environment variable `MUTATIONS` sets the number of inputs per workspace.
#[test]
fn random_input_causes_no_panic_and_no_escape_sequence() {
    let input_count = match std::env::var("MUTATIONS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => 300,
    };
    let mut random = Mt::new(1);
    for paths in [
        "assets/demo",
        "@odd-values",
        "@tf-verified",
        "@faults/truncated",
        "@tf-train @expected/tf-train/run",
        "@killed-run",
        "tests/fixtures/generated/names.onnx",
        "tests/fixtures/graphs/input-chain.onnx",
    ] {
        let mut ui = TestUi::open_fixtures(paths, COLOR);
        for _ in 0..input_count {
            send_random_input(&mut ui, &mut random);
            // A click may have opened the export prompt, and the test must write no file.
            ui.app
                .prompt
                .take_if(|prompt| prompt.kind == PromptKind::Export);
            ui.run_until_idle();
            for cell in &ui.buffer().content {
                assert!(!cell.symbol().contains('\x1b'));
            }
        }
    }
}

/// Writes a safetensors shard with one tensor, and an index that refers to it.
fn write_sharded_checkpoint(index_path: &Path, shard_name: &str) {
    let header = br#"{"weight":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    let mut shard = (header.len() as u64).to_le_bytes().to_vec();
    shard.extend(header);
    shard.extend(1.0f32.to_le_bytes());
    fs::write(index_path.with_file_name(shard_name), shard).unwrap();
    let index = serde_json::json!({ "weight_map": { "weight": shard_name } });
    fs::write(index_path, index.to_string()).unwrap();
}

#[test]
fn a_reload_updates_the_watched_files() {
    let directory = tempfile::tempdir().unwrap();
    let index_path = directory.path().join("model.safetensors.index.json");
    write_sharded_checkpoint(&index_path, "old.safetensors");
    let mut ui = TestUi::open_paths(vec![index_path.clone()], MONOCHROME);

    write_sharded_checkpoint(&index_path, "new.safetensors");
    ui.press_keys("r");
    ui.wait_for_text("read the files again");
    // Any key clears the status.
    ui.press_keys("j");

    fs::remove_file(directory.path().join("new.safetensors")).unwrap();
    ui.wait_for_text("new.safetensors changed on disk");
}

#[test]
fn the_viewer_shows_the_error_of_an_unreadable_tensor_once() {
    let mut ui = TestUi::open_fixtures("tests/fixtures/narrow-dtypes/codes.npz", MONOCHROME);
    ui.press_keys("3G\n");
    let screen = ui.terminal.backend().to_string();
    assert_eq!(screen.matches("the dtype V1").count(), 1, "{screen}");
}

#[test]
fn initial_optimizer_state_is_not_reported_as_all_zero() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("weights.json");
    let tensors = r#"{"Accl1___bias": [0.0], "Step___bias": [0.0], "bias": [0.0]}"#;
    fs::write(&path, tensors).unwrap();
    let mut ui = TestUi::open_paths(vec![path], MONOCHROME);
    ui.press_keys("1");
    let screen = ui.terminal.backend().to_string();
    assert!(screen.contains(" 1: bias"), "{screen}");
}

fn format_key_reference() -> String {
    let mut page = String::from(
        "# Keys\n\n\
         The footer shows the keys that work at the moment, and `?` lists them all. \
         A click selects, a second click\n\
         opens, and the wheel scrolls. \
         This page is generated from the table in `src/tui/actions.rs`.\n",
    );
    for bindings in actions::iter_sections() {
        page += &format!(
            "\n## {}\n\n| key | does |\n|---|---|\n",
            bindings[0].section
        );
        for binding in bindings {
            let keys = binding.format_keys(TABS.len()).replace(' ', "` `");
            page += &format!("| `{keys}` | {} |\n", binding.help);
        }
    }
    page
}

/// With the environment variable `UPDATE_ASSETS` set, the test writes the page.
#[test]
fn the_key_reference_matches_the_action_table() {
    let expected = format_key_reference();
    if std::env::var_os("UPDATE_ASSETS").is_some() {
        fs::write("docs/keys.md", &expected).unwrap();
    }
    assert_eq!(fs::read_to_string("docs/keys.md").unwrap(), expected);
}
