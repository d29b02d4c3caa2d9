//! Looks a word up among those that are allowed, and suggests one if it is not there.

/// The value for the name `typed`, or else the [`nearest`] name.
pub(super) fn one_of<T: Copy>(typed: &str, choices: &[(&'static str, T)]) -> Result<T, &'static str> {
    let found = choices.iter().find(|(name, _)| *name == typed).map(|(_, value)| *value);
    found.ok_or_else(|| nearest(typed, choices.iter().map(|(name, _)| *name)))
}

/// The choice that takes the fewest edits to reach from `typed`, whatever its case. A choice that `typed` abbreviates
/// is nearer than any that it misspells.
pub(super) fn nearest<'a>(typed: &str, choices: impl Iterator<Item = &'a str>) -> &'a str {
    /// No choice is this long, so the rest of a longer word would only cost time.
    const MOST_CHARACTERS: usize = 64;
    let start: String = typed.chars().take(MOST_CHARACTERS).map(|letter| letter.to_ascii_lowercase()).collect();
    let distance = |choice: &&str| {
        let is_abbreviation = typed.len() >= 3 && choice.contains(typed);
        (!is_abbreviation, strsim::osa_distance(&start, &choice.to_ascii_lowercase()))
    };
    choices.min_by_key(distance).unwrap_or_default()
}
