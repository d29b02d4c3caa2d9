//! The points of gauges and counters.

use crate::recording::points::{write_event, write_quickly};
use crate::site::Site;
use crate::value::Value;

/// Records a point of a gauge or a counter. Its values are a name if the site has none, a number, and options.
#[inline(never)]
pub fn point(site: &'static Site, values: &[Value]) {
    let written = match values {
        [number] => write_quickly(site, None, number),
        [Value::Name(name), number] => write_quickly(site, Some(name), number),
        _ => None,
    };
    if written.is_none() {
        write_event(site, values);
    }
}
