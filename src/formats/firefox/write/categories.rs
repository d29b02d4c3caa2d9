//! The file's categories, with their colours and subcategories.

use rustc_hash::FxHashMap;
use serde_json::json;

use super::json::Json;
use crate::buffer::budget::{Budget, OutOfMemory, SMALL_ALLOCATION};
use crate::formats::firefox::meanings;
use crate::profile::timeline::{Category, CategoryId, Frame, JsonObject, Stacks};

/// The viewer needs a grey category, and takes one named `Idle` for time in which a thread did nothing.
const FIXED: [(&str, &str); 4] =
    [("Other", "grey"), ("Profiler", "darkgrey"), ("Idle", "transparent"), ("Waiting for a CPU", "lightred")];
const COLORS: [&str; 9] = ["blue", "green", "orange", "purple", "yellow", "lightblue", "magenta", "brown", "red"];

/// The index of a category in the file, and that of a subcategory in it.
type Place = (u32, u32);

struct Row {
    name: String,
    color: String,
    /// Each name, and the word for its meaning if it has one.
    subcategories: Vec<(String, Option<&'static str>)>,
}

#[derive(Default)]
pub(super) struct Categories {
    rows: Vec<Row>,
    rows_by_name: FxHashMap<String, usize>,
    /// By the timeline's ids, followed by those that [`add`](Self::add) has given out.
    places: Vec<Place>,
    /// In the order of [`meanings::FRAMES`].
    places_of_meanings: Vec<Place>,
}

impl Categories {
    pub(super) fn new(stacks: &Stacks, budget: &Budget) -> Result<Self, OutOfMemory> {
        let mut all = Self::default();
        for (name, color) in FIXED {
            all.row(name, Some(color));
        }
        for meaning in meanings::FRAMES {
            let row = all.row(meaning.category, None);
            all.places_of_meanings.push((row as u32, all.rows[row].subcategories.len() as u32));
            all.rows[row].subcategories.push((meaning.subcategory.to_owned(), Some(meaning.word)));
        }
        for category in stacks.categories() {
            budget.take(2 * category.name.len() + 4 * SMALL_ALLOCATION)?;
            all.add(category);
        }
        Ok(all)
    }

    pub(super) fn add(&mut self, Category { name, color, subcategory }: &Category) -> CategoryId {
        let row = self.row(name, color.as_deref());
        let subcategories = &mut self.rows[row].subcategories;
        let wanted = subcategory.as_deref().unwrap_or("Other");
        let position = match subcategories.iter().position(|(known, _)| known == wanted) {
            // Another program's subcategory must not take on a meaning by its name alone.
            Some(position) if subcategories[position].1.is_some() => 0,
            Some(position) => position,
            None => {
                subcategories.push((wanted.to_owned(), None));
                subcategories.len() - 1
            }
        };
        self.places.push((row as u32, position as u32));
        self.places.len() as CategoryId - 1
    }

    fn row(&mut self, name: &str, color: Option<&str>) -> usize {
        *self.rows_by_name.entry(name.to_owned()).or_insert_with(|| {
            let color = color.unwrap_or(COLORS[self.rows.len().saturating_sub(FIXED.len()) % COLORS.len()]);
            let subcategories = vec![("Other".to_owned(), None)];
            self.rows.push(Row { name: name.to_owned(), color: color.to_owned(), subcategories });
            self.rows.len() - 1
        })
    }

    #[inline]
    pub(super) fn of_marker(&self, category: CategoryId) -> u32 {
        self.places[category as usize].0
    }

    pub(super) fn of_frame(&self, frame: &Frame<&str>) -> Option<Place> {
        match meanings::FRAMES.iter().position(|meaning| meaning.kind == frame.kind) {
            Some(position) => Some(self.places_of_meanings[position]),
            None => frame.category.map(|category| self.places[category as usize]),
        }
    }

    pub(super) fn write(&self, out: &mut Json) {
        out.array(&self.rows, |out, Row { name, color, subcategories }| {
            let names = Vec::from_iter(subcategories.iter().map(|(name, _)| name));
            let mut category = json!({"name": name, "color": color, "subcategories": names});
            let meanings = subcategories.iter().filter_map(|(name, word)| Some((name.clone(), (*word)?.into())));
            let meanings = JsonObject::from_iter(meanings);
            if !meanings.is_empty() {
                category["meanings"] = meanings.into();
            }
            out.value(&category);
        });
    }
}
