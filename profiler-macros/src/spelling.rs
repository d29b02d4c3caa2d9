//! What to say about a word that is none of the choices.

/// The choice that `typed` is a slip for, or else all of them.
pub fn advice(typed: &str, choices: &[&str]) -> String {
    // Two letters that have changed places count as one edit.
    let distance = |choice: &str| strsim::osa_distance(&typed.to_ascii_lowercase(), &choice.to_ascii_lowercase());
    let nearest = choices.iter().map(|choice| (distance(choice), choice)).min();
    match nearest.filter(|(edits, choice)| *edits <= choice.len() / 4) {
        Some((_, choice)) => format!("did you mean `{choice}`?"),
        None => format!("use one of `{}`", choices.join("`, `")),
    }
}
