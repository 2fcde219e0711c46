//! The table of actions, from which the key map, the footer, the help window and `docs/keys.md`
//! are derived.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// The section whose actions are enabled in every view.
pub const GLOBAL_SECTION: &str = "Everywhere";
/// The key of each tab, by index.
pub const TAB_KEYS: &[&str] = &["1", "2", "3", "4", "5", "6", "7", "8", "9"];

pub struct Binding {
    pub action: Action,
    /// The heading in the help window.
    pub section: &'static str,
    /// Key names as [`format_key`] returns them.
    pub keys: &'static [&'static str],
    /// The default label in the footer.
    pub label: &'static str,
    pub help: &'static str,
}

/// Defines `Action` and `BINDINGS`, in the same order.
macro_rules! define_actions {
    ($($section:literal { $($action:ident: $keys:expr, $label:literal, $help:literal;)+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action {
            $($($action,)+)+
        }

        const BINDINGS: &[Binding] = &[$($(
            Binding {
                action: Action::$action,
                section: $section,
                keys: $keys,
                label: $label,
                help: $help,
            },
        )+)+];
    };
}

define_actions! {
    "Everywhere" {
        SelectTab: TAB_KEYS, "tabs", "Go to a tab";
        NextTab: &["tab"], "next tab", "Next tab";
        PreviousTab: &["shift-tab"], "previous tab", "Previous tab";
        Up: &["↑", "k"], "up", "Up";
        Down: &["↓", "j"], "down", "Down";
        Left: &["←", "h"], "left", "Left, fold, or the pane before";
        Right: &["→", "l"], "right", "Right, unfold, or the next pane";
        PageUp: &["pgup", "ctrl-b"], "page up", "A page up";
        PageDown: &["pgdn", "ctrl-f"], "page down", "A page down";
        First: &["home", "g"], "first", "To the start";
        Last: &["end", "G"], "last", "To the end";
        Open: &["enter"], "open", "Open, or follow the link";
        Back: &["esc"], "back", "Go back, clear the filter, or interrupt the engine";
        Filter: &["/"], "filter", "Filter by name: fuzzy, or a regex after a second /";
        Find: &["ctrl-p"], "find", "Find a stream, tensor, op, checkpoint or action";
        Copy: &["y"], "copy", "Copy the name, value or command, over OSC 52";
        Reload: &["r"], "reload", "Read the files again";
        Help: &["?"], "keys", "List the keys";
        Suspend: &["ctrl-z"], "suspend", "Suspend to the shell; fg resumes";
        Quit: &["q", "ctrl-c"], "quit", "Quit";
    }
    "Streams, Tensors and Graph" {
        ToggleFold: &["space"], "fold", "Fold or unfold a range or group";
        ToggleFoldAll: &["z"], "fold all", "Fold or unfold all";
        ToggleFindingsOnly: &["f"], "faults", "Show only the streams with findings";
        CycleSortOrder: &["s"], "sort",
            "Sort by the next column, or by name, size, range, NaN count or cost";
        ReverseSortOrder: &["S"], "reverse", "Reverse the order of a table of tensors";
    }
    "Tensor viewer" {
        ToggleHeatMap: &["v"], "grid/heat map", "Switch between the grid and the heat map";
        ToggleDistribution: &["p"], "histogram", "Histogram, quantiles, and fit in F16 and FP8";
        CycleHistogramScale: &["L"], "log", "Histogram: linear, log counts, or log magnitudes";
        NextSlice: &["]"], "slice", "Next element of a feed, or next slice";
        PreviousSlice: &["["], "slice", "Previous element or slice";
        NextInnerSlice: &["}"], "inner slice", "Next slice along the innermost hidden axis";
        PreviousInnerSlice: &["{"], "inner slice", "Previous slice along that axis";
        ToggleAllSlices: &["a"], "all slices", "Fold all slices into the heat map, or show one";
        CycleAxes: &["x"], "axes", "Choose other axes for rows and columns";
        ZoomIn: &["+", "="], "zoom", "Zoom the heat map in on the cursor";
        ZoomOut: &["-"], "zoom out", "Zoom out";
        GoToIndex: &["i"], "index", "Go to an index, such as 3,120";
        NextNan: &["N"], "next NaN", "Jump to the next NaN";
        NextInfinity: &["I"], "next inf", "Jump to the next infinity";
        GoToMinimum: &["m"], "min", "Jump to the minimum";
        GoToMaximum: &["M"], "max", "Jump to the maximum";
        Export: &["e"], "export", "Write the tensor to a file";
        Compare: &["d"], "diff", "Show the difference from another file or checkpoint";
    }
    "Checkpoints" {
        CompareCheckpoints: &["d"], "compare", "Compare this checkpoint with the one selected next";
        StartEngine: &["s"], "engine", "Start the engine from this checkpoint";
        NextPoint: &["]"], "later", "Move the chart's cursor to the next point";
        PreviousPoint: &["["], "earlier", "Move it to the previous point";
        GoToFirstNonFinite: &["N"], "first NaN", "Go to the run's first NaN or infinity";
    }
    "Engine" {
        StepProgram: &["n"], "program", "Run to the end of the current or next program";
        StepTransfer: &["t"], "transfer", "Run one transfer";
        StepOp: &["o"], "op", "Run one op";
        Continue: &["c"], "continue", "Run to a breakpoint or the end";
        ReverseContinue: &["C"], "reverse", "Go back to the previous breakpoint hit";
        Undo: &["u"], "back", "Undo the last move or change";
        Rewind: &["U"], "rewind", "Go back by one transfer or op";
        Restart: &["R"], "restart", "Start over";
        ToggleBreakpoint: &["b"], "break", "Set or remove a breakpoint on this stream or op";
        ToggleNanBreakpoint: &["B"], "break NaN",
            "Set or remove the breakpoint on NaN and infinity";
        ToggleWatch: &["w"], "watch", "Watch this value, or stop watching it";
        Backtrace: &["T"], "backtrace", "Trace the current stop back to its origin";
        NextReplica: &["."], "replica", "Look at the next replica";
        ExtendRun: &[">"], "more iterations", "Make the run ten times as long";
        CyclePanel: &["v"], "panel", "Show the values, the chart or the weights";
        EnterCommand: &[":"], "command", "Type a debugger command; tab completes, ↑ recalls";
    }
    "Graph" {
        CycleGraphView: &["v"], "view", "Show the ops, the schedule or the tile memory";
        MeasureHostTime: &["p"], "time", "Measure each op's time on the host CPU, or cancel that";
        TogglePipeline: &["P"], "pipeline", "Plan the model with or without a pipeline";
        CycleTarget: &["T"], "target", "Estimate for the next IPU generation";
        ToggleTileMap: &["m"], "tiles", "Show the live bytes or the tile map, if both do not fit";
        MarkLayout: &["="], "compare layout", "Compare other tensors' layouts with this one's";
    }
    "Compare" {
        NextCause: &["]"], "cause",
            "Next op that is changed, or adds an error beyond the tolerance";
        PreviousCause: &["["], "cause", "Previous such op";
        ToggleCausesOnly: &["f"], "causes only", "List only those ops";
        ToggleErrorOrder: &["s"], "sort", "Sort by local error, or in execution order";
        FocusNextTensor: &["tab"], "A, B, A-B", "Move the keys to the next of an op's tensors";
    }
}

impl Action {
    pub fn get_binding(self) -> &'static Binding {
        &BINDINGS[self as usize]
    }

    pub fn is_vertical_movement(self) -> bool {
        matches!(
            self,
            Self::Up | Self::Down | Self::PageUp | Self::PageDown | Self::First | Self::Last
        )
    }
}

impl Binding {
    /// Formats the keys for the help, where the keys of `tab_count` tabs are a range.
    pub fn format_keys(&self, tab_count: usize) -> String {
        if self.action == Action::SelectTab {
            format!("1–{tab_count}")
        } else {
            self.keys.join(" ")
        }
    }
}

/// Iterates over the bindings of each section.
pub fn iter_sections() -> impl Iterator<Item = &'static [Binding]> {
    BINDINGS.chunk_by(|left, right| left.section == right.section)
}

/// An action that a view enables.
#[derive(Clone, Copy)]
pub struct KeyHint {
    pub action: Action,
    /// The label in the footer. An empty label hides the hint, but the action stays enabled.
    pub label: &'static str,
}

impl KeyHint {
    pub fn new(action: Action, label: &'static str) -> Self {
        Self { action, label }
    }
}

/// Enables `actions` with their default labels.
pub fn create_hints(actions: &[Action]) -> Vec<KeyHint> {
    actions
        .iter()
        .map(|&action| KeyHint::new(action, action.get_binding().label))
        .collect()
}

/// Enables `actions` without showing them in the footer.
pub fn create_hidden_hints(actions: &[Action]) -> Vec<KeyHint> {
    actions
        .iter()
        .map(|&action| KeyHint::new(action, ""))
        .collect()
}

/// Returns the name that the table uses for `key`, or an empty string if it has none.
pub fn format_key(key: KeyEvent) -> String {
    let name = match key.code {
        KeyCode::Char(character) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return format!("ctrl-{character}");
        }
        KeyCode::Char(' ') => "space",
        KeyCode::Char(character) => return character.into(),
        KeyCode::Up => "↑",
        KeyCode::Down => "↓",
        KeyCode::Left => "←",
        KeyCode::Right => "→",
        KeyCode::PageUp => "pgup",
        KeyCode::PageDown => "pgdn",
        KeyCode::Home => "home",
        KeyCode::End => "end",
        KeyCode::Enter => "enter",
        KeyCode::Esc => "esc",
        KeyCode::Tab => "tab",
        KeyCode::BackTab => "shift-tab",
        _ => "",
    };
    name.into()
}

/// Finds the action of a key: first among the view's `hints`, and then in the global section.
pub fn find_action(key_name: &str, hints: &[KeyHint]) -> Option<Action> {
    let view_bindings = hints.iter().map(|hint| hint.action.get_binding());
    let global_bindings = BINDINGS
        .iter()
        .filter(|binding| binding.section == GLOBAL_SECTION);
    let mut bindings = view_bindings.chain(global_bindings);
    let binding = bindings.find(|binding| binding.keys.contains(&key_name))?;
    Some(binding.action)
}
