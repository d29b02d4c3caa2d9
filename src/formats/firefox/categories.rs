//! The profile's categories, and their colours.

use serde_json::json;

use super::json::Json;
use super::table::Strings;
use crate::buffer::budget::Budget;

pub(super) const OTHER: u32 = 0;
pub(super) const PROFILER: u32 = 1;
pub(super) const IDLE: u32 = 2;
pub(super) const WAITING: u32 = 3;

const OURS: [(&str, &str); 4] =
    [("Other", "grey"), ("Profiler", "darkgrey"), ("Idle", "transparent"), ("Waiting for a CPU", "lightred")];
const COLORS: [&str; 9] = ["blue", "green", "orange", "purple", "yellow", "lightblue", "magenta", "brown", "red"];

pub(super) struct Categories<'a>(Strings<'a>);

impl<'a> Categories<'a> {
    pub(super) fn new(budget: &'a Budget) -> Self {
        let mut categories = Self(Strings::new(budget));
        for (name, _) in OURS {
            categories.index(name);
        }
        categories
    }

    pub(super) fn index(&mut self, name: &str) -> u32 {
        self.0.index_of(name)
    }

    pub(super) fn write(&self, out: &mut Json) {
        let colors = OURS.into_iter().map(|(_, color)| color).chain(COLORS.into_iter().cycle());
        out.array(self.0.iter().zip(colors), |out, (name, color)| {
            out.value(&json!({"name": name, "color": color, "subcategories": ["Other"]}));
        });
    }
}
