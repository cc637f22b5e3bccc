//! The direction of imports, as `docs/architecture.md` states it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use regex::Regex;

/// Each module may import only from later rows.
const LAYERS: [&[&str]; 17] = [
    &["session"],
    &["sql"],
    &["catalog", "cluster", "resources"],
    &["resolve", "report", "dml"],
    &["rule", "table"],
    &["write", "provider", "planner", "operators"],
    &["index"],
    &["scan"],
    &["format", "derived"],
    &["io"],
    &["compat"],
    &["optimizer"],
    &["prunable"],
    &["collect"],
    &["metrics", "keys"],
    &[
        "memory",
        "settings",
        "error",
        "names",
        "plan",
        "async_method",
    ],
    &["plain_words"],
];

type Module = Vec<String>;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Each module's code, without comments and unit tests.
fn modules() -> BTreeMap<Module, String> {
    let module = |file: PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
        let path = file.with_extension("");
        let names = path
            .iter()
            .skip(1)
            .map(|name| name.to_str().unwrap().to_owned());
        (
            names
                .filter(|name| name != "mod" && name != "lib")
                .collect(),
            code.join("\n"),
        )
    };
    files(Path::new("src")).into_iter().map(module).collect()
}

/// Each module, with each that it names. An item that a parent re-exports counts as the parent.
fn imports() -> BTreeSet<(Module, Module)> {
    let modules = modules();
    let path =
        Regex::new(r"(?:[^n] |[^ \w(]|\w\()(crate|super)((?:::\w+)*)(?:::\{([^;]*))?").unwrap();
    let mut imports = BTreeSet::new();
    for (module, code) in &modules {
        for found in path
            .captures_iter(code)
            .filter(|found| !found[2].is_empty() || found.get(3).is_some())
        {
            let start = if &found[1] == "crate" {
                &[][..]
            } else {
                &module[..module.len() - 1]
            };
            for item in found.get(3).map_or("", |list| list.as_str()).split(',') {
                let item = item.trim_matches(|c: char| !c.is_alphanumeric() && c != '_');
                let names = found[2]
                    .split("::")
                    .skip(1)
                    .chain([item])
                    .map(str::to_owned);
                let mut target: Module = start.iter().cloned().chain(names).collect();
                while !modules.contains_key(&target) {
                    target.pop();
                }
                if !item.is_empty() || found.get(3).is_none() {
                    imports.insert((module.clone(), target));
                }
            }
        }
    }
    assert!(
        imports.len() > 200,
        "only {} imports were found",
        imports.len()
    );
    imports
}

#[test]
fn imports_point_downwards() {
    let layer = |module: &Module| {
        let mut layers = LAYERS.iter();
        layers.position(|names| {
            module
                .first()
                .is_some_and(|top| names.contains(&top.as_str()))
        })
    };
    for (module, target) in imports() {
        let is_lower = layer(&module)
            .zip(layer(&target))
            .is_some_and(|(own, theirs)| own < theirs);
        assert!(
            is_lower || module.first() == target.first(),
            "{module:?} imports {target:?}"
        );
    }
}

#[test]
fn no_folder_has_a_circle_of_imports() {
    let mut edges = vec![];
    for (module, target) in imports() {
        let shared = module
            .iter()
            .zip(&target)
            .take_while(|(a, b)| a == b)
            .count();
        assert!(
            shared < target.len() || module == target,
            "{module:?} imports from its parent"
        );
        if shared < module.len().min(target.len()) {
            edges.push((module[..=shared].join("::"), target[..=shared].join("::")));
        }
    }
    let graph =
        DiGraphMap::<_, ()>::from_edges(edges.iter().map(|(a, b)| (a.as_str(), b.as_str())));
    let mut circles = tarjan_scc(&graph);
    circles.retain(|modules| modules.len() > 1);
    assert_eq!(circles, Vec::<Vec<&str>>::new());
}

#[test]
fn no_index_knows_another() {
    let kind = |module: &Module| match &module[..] {
        [index, kind, _, ..] if index == "index" && kind != "common" => Some(kind.clone()),
        _ => None,
    };
    for (module, target) in imports()
        .iter()
        .filter(|(module, _)| kind(module).is_some())
    {
        let is_own = target.first() != module.first() || target.get(1) == module.get(1);
        let is_common = target.get(1).is_some_and(|folder| folder == "common");
        assert!(is_own || is_common, "{module:?} imports {target:?}");
    }
}

#[test]
fn only_the_directory_index_knows_its_types() {
    let types = Regex::new(r"\b(DirectoryIndex|DirectoryFiles|Layout|WriteId|Journal)\b").unwrap();
    for (module, code) in modules() {
        let is_inside = module.starts_with(&["index".to_owned(), "directories".to_owned()]);
        assert!(is_inside || !types.is_match(&code), "{module:?}");
    }
}
