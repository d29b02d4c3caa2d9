//! The folders of `src/` import each other as the diagram in docs/architecture.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).flat_map(files).collect() } else { vec![path] }
}

fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" ")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// For each box, those on its left in any row.
fn diagram() -> BTreeMap<String, BTreeSet<String>> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let mut boxes = BTreeMap::<_, BTreeSet<_>>::new();
    for row in page.split("```").nth(1).unwrap().lines().skip(1) {
        let mut left = Vec::new();
        for column in row.split('→') {
            words(column).for_each(|name| boxes.entry(name.to_owned()).or_default().extend(left.clone()));
            left.extend(words(column).map(str::to_owned));
        }
    }
    boxes
}

/// The first name of each path that follows `crate::`, also within braces.
fn imports(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let mut depth = 0;
        names.extend(words(path).next());
        for (at, character) in path.char_indices() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                ',' if depth == 1 && !path[at + 1..].trim_start().starts_with('}') => {
                    names.extend(words(&path[at..]).next());
                }
                _ => {}
            }
            if depth <= 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn each_folder_is_a_box() {
    let folders = entries(&root().join("src")).filter(|path| path.is_dir());
    let folders: BTreeSet<_> = folders.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect();
    assert_eq!(folders, diagram().into_keys().collect());
}

#[test]
fn a_box_imports_only_from_its_left() {
    let boxes = diagram();
    let lib = code(&root().join("src/lib.rs")) + &code(&root().join("src/engine.rs"));
    // `crate::start` is an import from `control`.
    let mut homes: BTreeMap<&str, &str> = BTreeMap::new();
    for export in lib.split("pub use ").skip(1) {
        let mut path = words(export.split(';').next().unwrap());
        if let Some(home) = path.next().filter(|home| boxes.contains_key(*home)) {
            homes.extend(path.map(|name| (name, home)));
        }
    }
    homes.extend(boxes.keys().map(|name| (&**name, &**name)));

    let (mut seen, mut wrong) = (0, Vec::new());
    // The command is a crate of its own, which sees only the public API.
    for (name, left) in boxes.iter().filter(|(name, _)| *name != "bin") {
        for file in files(root().join("src").join(name)) {
            for home in imports(&code(&file)).into_iter().filter_map(|import| homes.get(import)) {
                seen += 1;
                if home != name && !left.contains(*home) {
                    wrong.push(format!("{} imports from {home}", file.display()));
                }
            }
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
    assert!(wrong.is_empty(), "{wrong:#?}");
}
