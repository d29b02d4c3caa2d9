//! Which gauges and counters get a graph.
//!
//! Each graph is a track in the viewer, which cannot show thousands. The names in a program's source are few, so only
//! those that are made at run time are limited.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use super::catalog::{Catalog, Site};
use super::records::{Item, Items};
use super::{Ns, Profile};
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::buffer::cells::blob;
use crate::buffer::wire::site;

/// How many run-time names get a graph, gauges and counters together.
const MAX_RUN_TIME_NAMES: usize = 1000;

#[derive(Default)]
pub(crate) struct GraphNames {
    gauges: FxHashSet<String>,
    counters: FxHashSet<String>,
    /// How many of those no call site spells out.
    run_time_names: usize,
    pub(crate) points_left_out: u64,
    /// Whether some graphs may begin at the wrong level.
    lacks_levels: bool,
}

impl GraphNames {
    /// Starts with the names that call sites spell out.
    pub(super) fn new(catalog: &Catalog, budget: &Budget) -> Self {
        let mut names = Self::default();
        for site in catalog.sites.values().filter(|site| is_graph(site)) {
            if let Some(name) = &site.name {
                names.insert(site, name, budget);
            }
        }
        names
    }

    /// Whether the graph of a point from `site` is shown.
    pub(crate) fn contains(&self, site: &Site, name: &str) -> bool {
        if site.kind == site::GAUGE { self.gauges.contains(name) } else { self.counters.contains(name) }
    }

    /// Takes note of an event, if it is a point whose name was made at run time.
    #[inline]
    pub(super) fn add(&mut self, site: &Site, items: Items, budget: &Budget) {
        if site.name.is_some() || !is_graph(site) {
            return;
        }
        let name = name_of_point(site, items);
        if self.contains(site, &name) {
            return;
        }
        if self.run_time_names == MAX_RUN_TIME_NAMES {
            self.points_left_out += 1;
        } else if self.insert(site, &name, budget) {
            self.run_time_names += 1;
        }
    }

    /// Takes note of the graphs that began before the profile does, at `start`. This comes last, so that names which
    /// are no longer in use take no room from those that are.
    pub(super) fn add_earlier(&mut self, profile: &Profile, start: Ns, budget: &Budget) {
        let (catalog, is_earlier) = (&profile.catalog, |ticks: u64| profile.clock().ns(ticks) <= start);
        for level in catalog.levels.iter().filter(|level| level.blob.kind == blob::LEVEL) {
            if let Some(site) = catalog.sites.get(&level.blob.index).filter(|_| is_earlier(level.blob.stamp)) {
                self.add(site, level.first_point(), budget);
            }
        }
        self.lacks_levels = catalog.levels_missing.is_some_and(is_earlier);
    }

    /// Returns whether there was memory for it.
    fn insert(&mut self, site: &Site, name: &str, budget: &Budget) -> bool {
        let names = if site.kind == site::GAUGE { &mut self.gauges } else { &mut self.counters };
        budget.take(name.len() + SMALL_ALLOCATION).is_ok() && names.insert(name.to_owned())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.points_left_out != 0 {
            warnings.push(format!(
                "{} points of gauges and counters are left out: only the first {MAX_RUN_TIME_NAMES} names that are \
                 made at run time get a graph",
                self.points_left_out
            ));
        }
        if self.lacks_levels {
            let text = "some gauges and counters lack what was recorded before this profile begins, as the buffer had \
                        no room for their levels; use fewer names or a larger capacity";
            warnings.push(text.to_owned());
        }
        warnings
    }
}

fn is_graph(site: &Site) -> bool {
    matches!(site.kind, site::GAUGE | site::COUNTER)
}

pub(crate) fn name_of_point<'a>(site: &'a Site, mut items: Items<'a>) -> Cow<'a, str> {
    if let Some(name) = &site.name {
        return name.into();
    }
    items.find_map(|item| if let Item::Name(text) = item { Some(text.to_str()) } else { None }).unwrap_or_default()
}
