//! Enforces the module layers of `docs/architecture.md`, and that no import cycle exists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::Visit;

/// The top-level modules, lowest first. Each may import those before it, except as listed here.
const LAYERS: [&str; 13] = [
    "base",
    "tensor",
    "ir",
    "ops",
    "compiler",
    "formats",
    "bundle",
    "workspace",
    "engine",
    "debugger",
    "services",
    "tui",
    "cli",
];
/// Reading files does not depend on computing.
const FORBIDDEN_IMPORTS: [(&str, &str); 4] = [
    ("formats", "ops"),
    ("formats", "compiler"),
    ("bundle", "ops"),
    ("bundle", "compiler"),
];
/// External crates, and the only module that may use each.
const CONFINED_CRATES: [(&str, &str); 2] = [("ratatui", "tui"), ("clap", "cli")];
const MAX_LINE_WIDTH: usize = 100;

type ModulePath = Vec<String>;

/// The paths that one source file names, outside its tests.
#[derive(Default)]
struct SourceFile {
    paths: Vec<Vec<String>>,
    /// The targets of its `use` declarations, by the name that they bind.
    bindings: BTreeMap<String, Vec<String>>,
    test_modules: Vec<String>,
}

impl SourceFile {
    fn collect_use_tree(&mut self, tree: &syn::UseTree, mut prefix: Vec<String>) {
        let (name, binding) = match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.collect_use_tree(&path.tree, prefix);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.collect_use_tree(item, prefix.clone());
                }
                return;
            }
            syn::UseTree::Glob(_) => return self.paths.push(prefix),
            syn::UseTree::Name(name) => (&name.ident, &name.ident),
            syn::UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        if name != "self" {
            prefix.push(name.to_string());
            self.bindings.insert(binding.to_string(), prefix.clone());
        }
        self.paths.push(prefix);
    }

    /// Macro arguments are not parsed, so paths are read from their tokens.
    fn collect_token_paths(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colon_count = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => colon_count += 1,
                TokenTree::Ident(identifier) => {
                    if colon_count != 2 {
                        self.paths.push(std::mem::take(&mut path));
                    }
                    path.push(identifier.to_string());
                    colon_count = 0;
                }
                TokenTree::Group(group) => self.collect_token_paths(group.stream()),
                _ => colon_count = 0,
            }
        }
        self.paths.push(path);
    }
}

fn is_test_only(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        syn::Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    })
}

impl Visit<'_> for SourceFile {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if is_test_only(&module.attrs) {
            self.test_modules.push(module.ident.to_string());
        } else {
            syn::visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.collect_use_tree(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(
            path.segments
                .iter()
                .map(|segment| segment.ident.to_string())
                .collect(),
        );
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.collect_token_paths(invocation.tokens.clone());
        self.visit_path(&invocation.path);
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Returns the text of each Rust file under `directory`, by its path relative to the crate.
fn read_sources(directory: &str) -> BTreeMap<String, String> {
    let mut sources = BTreeMap::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap() {
        let entry = entry.unwrap();
        let path = format!("{directory}/{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() {
            sources.extend(read_sources(&path));
        } else if path.ends_with(".rs") {
            sources.insert(path, fs::read_to_string(entry.path()).unwrap());
        }
    }
    sources
}

struct Crate {
    modules: BTreeMap<ModulePath, SourceFile>,
}

impl Crate {
    fn parse() -> Self {
        let mut modules = BTreeMap::new();
        let mut test_modules = Vec::new();
        for (path, text) in read_sources("src") {
            let module: ModulePath = path["src/".len()..path.len() - ".rs".len()]
                .split('/')
                .filter(|segment| !["mod", "lib"].contains(segment))
                .map(String::from)
                .collect();
            let mut file = SourceFile::default();
            file.visit_file(&syn::parse_file(&text).unwrap());
            for name in &file.test_modules {
                test_modules.push([module.clone(), vec![name.clone()]].concat());
            }
            modules.insert(module, file);
        }
        modules.retain(|module, _| !test_modules.iter().any(|test| module.starts_with(test)));
        modules.remove(&["main".to_owned()][..]);
        Self { modules }
    }

    /// Returns the file that defines what `path` names in `module`, following re-exports.
    fn resolve_path(&self, module: &[String], path: &[String]) -> ModulePath {
        let mut current = module.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [current.clone(), vec![segment.clone()]].concat();
            if segment == "crate" {
                current.clear();
            } else if segment == "super" {
                current.pop();
            } else if self.modules.contains_key(&child) {
                current = child;
            } else if let Some(target) = self.modules[&current].bindings.get(segment)
                && target[0] != *segment
            {
                let target = [&target[..], &path[index + 1..]].concat();
                return self.resolve_path(&current, &target);
            } else if segment != "self" {
                break;
            }
        }
        current
    }

    fn list_imports(&self, module: &[String]) -> BTreeSet<ModulePath> {
        let mut imports = BTreeSet::new();
        for path in &self.modules[module].paths {
            // A single identifier is a local name, or was imported by a longer path.
            if path.len() > 1 {
                imports.insert(self.resolve_path(module, path));
            }
        }
        imports.remove(module);
        imports
    }
}

#[test]
fn modules_import_only_lower_layers() {
    let source = Crate::parse();
    let find_layer = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let mut violations = Vec::new();
    for (module, file) in &source.modules {
        let Some(layer) = module.first() else {
            continue;
        };
        assert!(
            find_layer(layer).is_some(),
            "the module {layer} is missing from LAYERS"
        );
        for import in source.list_imports(module) {
            let Some(imported_layer) = import.first() else {
                continue;
            };
            if find_layer(imported_layer) > find_layer(layer)
                || FORBIDDEN_IMPORTS.contains(&(layer, imported_layer))
            {
                violations.push(format!(
                    "{} imports {}",
                    module.join("::"),
                    import.join("::")
                ));
            }
        }
        for (crate_name, owner) in CONFINED_CRATES {
            let is_used = file
                .paths
                .iter()
                .any(|path| path.len() > 1 && path[0] == crate_name);
            if is_used && layer != owner {
                violations.push(format!("{} imports {crate_name}", module.join("::")));
            }
        }
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn imports_form_no_cycle() {
    let source = Crate::parse();
    let mut remaining: BTreeMap<&ModulePath, BTreeSet<ModulePath>> = source
        .modules
        .keys()
        .map(|module| (module, source.list_imports(module)))
        .collect();
    // A module that imports nothing, or that nothing imports, is on no cycle.
    loop {
        let previous = remaining.clone();
        remaining.retain(|module, imports| {
            let is_imported = previous.values().any(|imports| imports.contains(*module));
            is_imported && imports.iter().any(|import| previous.contains_key(import))
        });
        if remaining.len() == previous.len() {
            break;
        }
    }
    let mut edges = Vec::new();
    for (module, imports) in &remaining {
        for import in imports
            .iter()
            .filter(|import| remaining.contains_key(import))
        {
            edges.push(format!(
                "{} imports {}",
                module.join("::"),
                import.join("::")
            ));
        }
    }
    assert!(
        edges.is_empty(),
        "these imports are on or between cycles:\n{}",
        edges.join("\n")
    );
}

/// rustfmt silently skips an expression that has a line too long to format.
#[test]
fn lines_fit_the_rustfmt_width() {
    let mut long_lines = Vec::new();
    for (path, text) in read_sources("src")
        .into_iter()
        .chain(read_sources("tests/it"))
    {
        for (line_index, line) in text.lines().enumerate() {
            if line.chars().count() > MAX_LINE_WIDTH {
                long_lines.push(format!("{path}:{}", line_index + 1));
            }
        }
    }
    assert!(
        long_lines.is_empty(),
        "lines over {MAX_LINE_WIDTH} columns:\n{}",
        long_lines.join("\n")
    );
}
