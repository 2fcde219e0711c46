//! Runs the commands that the manual shows, and checks the output that it shows under them.

use std::path::Path;

use crate::support::{TestDirectory, read_directory_tree};

/// An example whose output contains one of these must exit with code 1.
const FAILURE_MARKERS: [&str; 4] = ["✗", "error:", "first divergence", "assertion failed"];

/// A command in a `console` block.
struct Example {
    command_line: String,
    /// The lines below the command. `⋯` matches any text.
    expected_output: String,
}

fn parse_examples(page: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    for remainder in page.split("```console").skip(1) {
        let block = remainder.split("```").next().unwrap();
        for text in block.split("\n$ ").skip(1) {
            let text = text.replace("\\\n", " ");
            let (command_line, expected_output) = text.split_once('\n').unwrap_or((&text, ""));
            examples.push(Example {
                command_line: command_line.to_owned(),
                expected_output: expected_output.to_owned(),
            });
        }
    }
    examples
}

fn assert_example_matches(directory: &TestDirectory, page_path: &Path, example: &Example) {
    let Example {
        command_line,
        expected_output,
    } = example;
    let output = directory.run_command(command_line.strip_prefix("ipuscope ").unwrap());
    let actual_output = output.stderr + &output.stdout;
    let expects_failure = FAILURE_MARKERS
        .iter()
        .any(|marker| expected_output.contains(marker));
    assert_eq!(
        output.exit_code,
        Some(expects_failure.into()),
        "{page_path:?}: {command_line}\n{actual_output}"
    );
    for fragment in expected_output.split(['\n', '⋯']) {
        assert!(
            actual_output.contains(fragment.trim()),
            "{page_path:?}: {command_line} did not print {fragment:?}:\n{actual_output}"
        );
    }
}

#[test]
fn console_examples_match_the_binary() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = read_directory_tree(&root.join("docs"));
    pages.insert(
        "README.md".into(),
        std::fs::read(root.join("README.md")).unwrap(),
    );
    let mut command_count = 0;
    for (page_path, bytes) in pages {
        let directory = TestDirectory::new();
        for example in parse_examples(str::from_utf8(&bytes).unwrap()) {
            if let Some(file_name) = example.command_line.strip_prefix("cat ") {
                directory.write_file(file_name, &example.expected_output);
            } else {
                assert_example_matches(&directory, &page_path, &example);
                command_count += 1;
            }
        }
    }
    assert!(command_count > 20);
}

#[test]
fn completions_and_the_man_page_list_the_flags() {
    let directory = TestDirectory::new();
    for shell in ["bash", "zsh", "fish"] {
        directory.assert_output_contains(0, &format!("completions {shell}"), &["ckpt-frequency"]);
    }
    directory.assert_output_contains(0, "man run", &[".TH", "allow\\-missing"]);
}
