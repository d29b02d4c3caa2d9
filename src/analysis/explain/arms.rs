//! Which of the places at which a task waits at once has held it up.
//!
//! That is the one at which it is still waiting later, as in a `join!`, or beside a heartbeat. A timeout only cuts a wait
//! short, and so is never the one.

use super::Explainer;
use crate::analysis::tasks::Wait;
use crate::profile::timeline::StackId;
use crate::profile::timeline::places::{Place, has_label};

pub(crate) struct Blame<'a> {
    pub wait: &'a Wait,
    /// There is at least one, and the first has held the task up.
    pub places: Vec<Place<'a>>,
    /// The wait with which the task has left that place. It is this one or a later one.
    pub last_wait: &'a Wait,
    /// Whether a timeout has ended that.
    pub has_timed_out: bool,
    /// Whether another of the places could have been first just as well.
    pub is_arbitrary: bool,
}

fn is_timeout(place: &Place) -> bool {
    place.call.is_some_and(|call| call.contains("::Timeout<") || call.ends_with("::timeout"))
}

impl<'a> Explainer<'a> {
    /// Visits some successive waits of one task, the last first. `name` is that of the span or task within it that counts.
    pub(crate) fn for_each_blame(&self, waits: &'a [Wait], name: &'a str, mut visit: impl FnMut(&Blame<'a>)) {
        // The blame for the next wait, and whether its place has left others waiting in the end, as in a `select!`.
        let mut later: Option<(Blame, bool)> = None;
        for wait in waits.iter().rev() {
            let mut places = self.places_of(wait, name);
            let ended_at =
                self.tasks.arms(wait).first().filter(|_| wait.has_ended_at_first).and_then(|&it| self.place(it));
            let goes_on = |(next, has_won_a_race): (Blame<'a>, bool)| {
                let is_for_another = wait.woken.is_none() || ended_at.is_some_and(|place| place != next.places[0]);
                // A place that has won a race is no reason for the steps that another had already taken.
                let has_another_moved_on = next.places.iter().any(|place| !places.contains(place));
                let position = places.iter().position(|place| *place == next.places[0])?;
                (is_for_another && !(has_won_a_race && has_another_moved_on)).then_some((
                    position,
                    next,
                    has_won_a_race,
                ))
            };
            let blame = match later.take().and_then(goes_on) {
                Some((position, next, has_won_a_race)) => {
                    places[..=position].rotate_right(1);
                    (Blame { wait, places, ..next }, has_won_a_race)
                }
                None => {
                    let (has_timed_out, are_several) =
                        (ended_at.is_some_and(|place| is_timeout(&place)), places.len() > 1);
                    let is_arbitrary = are_several && ended_at != Some(places[0]);
                    (Blame { wait, places, last_wait: wait, has_timed_out, is_arbitrary }, are_several)
                }
            };
            visit(&blame.0);
            later = Some(blame);
        }
    }

    /// The distinct places of a wait that lie in the span `name`, or all of them if none does. There is at least one.
    fn places_of(&self, wait: &Wait, name: &'a str) -> Vec<Place<'a>> {
        let arms = self.tasks.arms(wait);
        let is_inside = |arm: &StackId| arms.len() == 1 || has_label(&self.timeline.stacks, *arm, name);
        let has_any_inside = arms.iter().any(is_inside);
        let mut places = Vec::new();
        for place in arms.iter().filter(|arm| !has_any_inside || is_inside(arm)).filter_map(|&arm| self.place(arm)) {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        if !places.iter().all(is_timeout) {
            places.retain(|place| !is_timeout(place));
        }
        if places.is_empty() { vec![Place::named(name)] } else { places }
    }
}
