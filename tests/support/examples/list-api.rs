//! `list-api FILE` prints the public items in rustdoc's JSON, a line each.

use std::collections::HashSet;

/// Traits that users cannot name: unstable ones, and those behind our macros.
const UNNAMEABLE: [&str; 4] = ["::Freeze ", "::UnsafeUnpin ", "::StructuralPartialEq ", " profiler::value::"];

fn main() -> Result<(), public_api::Error> {
    let file = std::env::args().nth(1).expect("usage: list-api FILE");
    let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
    // The line of a trait's impl implies its methods.
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let impls: HashSet<_> = api.items().filter(|item| is_trait_impl(&item.to_string())).map(|item| item.id()).collect();
    for item in api.items().filter(|item| item.parent_id().is_none_or(|parent| !impls.contains(&parent))) {
        let line = item.to_string();
        if !UNNAMEABLE.iter().any(|name| line.contains(name)) {
            println!("{line}");
        }
    }
    Ok(())
}
