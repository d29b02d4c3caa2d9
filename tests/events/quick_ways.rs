//! The quick ways, which an event takes only once its site and its lane are ready. So each event here is recorded
//! again and again, until it has also met the ends of several chunks.

use std::path::Path;
use std::time::Duration;

use profiler::{Bytes, Flow, Fraction, Timestamp, Url, marker, span};
use serde_json::{Value, json};
use support::Phase;

use crate::tools::{config, finish, read, record, start};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        each_shape_keeps_its_fields,
        integers_and_texts_of_every_length_are_whole,
        each_plain_kind_is_what_it_is_the_slow_way,
        a_field_for_one_span_leaves_the_next_ones_alone,
        a_pause_or_a_stop_while_fields_are_evaluated_shuts_them,
        a_category_that_is_off_stays_off_for_the_last_callbacks,
        a_fast_thread_that_renames_itself_is_filtered,
    ]
}

const REPEATS: usize = 40;

/// Records a marker and a span with the same arguments, and then both again as deferred events.
macro_rules! both_ways {
    ($($arguments:tt)*) => {{
        let both = || {
            marker!($($arguments)*);
            drop(span!($($arguments)*));
        };
        (0..REPEATS).for_each(|_| both());
        profiler::with_current_thread(|_| both()).unwrap();
    }};
}

const EVENTS: usize = 2 * (REPEATS + 1);

/// Asserts that `body` records the events of one `both_ways!` for each of the fields that it returns.
#[track_caller]
fn assert_fields(body: impl FnOnce() -> Vec<Value>) {
    let mut expected = Vec::new();
    let file = record(|| expected = body());
    let events = file.markers("m");
    assert_eq!(events.len(), expected.len() * EVENTS);
    for (events, fields) in events.chunks(EVENTS).zip(expected) {
        events.iter().for_each(|event| assert_eq!(event.data, fields));
    }
}

fn each_shape_keeps_its_fields() {
    /// Each list of numbers and texts with up to these keys.
    macro_rules! shapes {
        ($all:ident, [$($key:ident = $value:expr),*], []) => {{
            both_ways!("m", $($key = $value),*);
            $all.push(json!({$(stringify!($key): $value),*}));
        }};
        ($all:ident, [$($key:ident = $value:expr),*], [$next:ident $($rest:ident)*]) => {
            shapes!($all, [$($key = $value),*], []);
            shapes!($all, [$($key = $value,)* $next = 300 + stringify!($next).len()], [$($rest)*]);
            shapes!($all, [$($key = $value,)* $next = stringify!($next)], [$($rest)*]);
        };
    }
    assert_fields(|| {
        let mut all = Vec::new();
        shapes!(all, [], [a bb ccc dddd]);
        shapes!(all, [a = 1, b = "two", c = 3, d = "four", e = 5], []);
        all
    });
}

fn integers_and_texts_of_every_length_are_whole() {
    let letters = String::from_iter(('a'..='z').chain('A'..='Z').chain('0'..='9').cycle().take(80));
    let both = |len: usize| {
        let (text, number) = (&letters[..len], (1_i64 << (len % 53)) - len as i64 % 2);
        both_ways!("m", number, text, negative = -number);
        json!({"number": number, "text": text, "negative": -number})
    };
    assert_fields(|| (0..=letters.len()).map(both).collect());
}

fn each_plain_kind_is_what_it_is_the_slow_way() {
    assert_fields(|| {
        both_ways!("m", a = true, b = false, c = None::<u8>, d = Some("some"));
        both_ways!("m", a = 0.0_f32, b = -1.5_f32, c = 0.0, d = f64::from_bits(1));
        both_ways!("m", a = Bytes(0), b = Fraction(0.25), c = Duration::new(3, 500));
        both_ways!("m", a = Url("https://a.test/"), b = Path::new("/a"), c = u64::MAX, d = i64::MIN);
        both_ways!(String::from("m").as_str(), a = 1, flow: Flow::from_id(7));
        both_ways!("m", a = 1, b = 'x', c = format_args!("{}", 2), d = 3_u128);
        vec![
            json!({"a": true, "b": false, "d": "some"}),
            json!({"a": 0, "b": -1.5, "c": 0, "d": f64::from_bits(1)}),
            json!({"a": 0, "b": 0.25, "c": 3000.0005}),
            json!({"a": "https://a.test/", "b": "/a", "c": u64::MAX.to_string(), "d": i64::MIN.to_string()}),
            json!({"a": 1, "flow": "0000000000000007"}),
            json!({"a": 1, "b": "x", "c": "2", "d": 3}),
        ]
    });
    let file = record(|| {
        let began = Timestamp::now();
        both_ways!("m", since: began);
    });
    let events = file.markers("m");
    assert!(events.iter().all(|event| event.phase == Phase::Interval && event.start == events[0].start), "{events:?}");
}

/// They all use one cell.
fn a_field_for_one_span_leaves_the_next_ones_alone() {
    let bare = || span!("m");
    let file = record(|| {
        for _ in 0..REPEATS {
            bare().record("late", 1);
            drop(bare());
            span!("m", early = 2).record("late", 3);
        }
    });
    let expected = [json!({"late": 1}), json!({}), json!({"early": 2, "late": 3})];
    let found = file.markers("m").into_iter().map(|event| &event.data);
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected.iter().cycle().take(3 * REPEATS)));
}

/// By then the call site has found the switch on.
fn a_pause_or_a_stop_while_fields_are_evaluated_shuts_them() {
    let event = |n: &mut dyn FnMut() -> u32| marker!("m", n = n());
    start();
    let open = span!("open");
    (0..3).for_each(|_| event(&mut || 1));
    event(&mut || profiler::pause().map(|()| 2).unwrap());
    profiler::resume().unwrap();
    event(&mut || 3);
    event(&mut || {
        profiler::pause().unwrap();
        // The end of a span is taken during a pause, and so enters the lane again.
        open.record("n", 4);
        4
    });
    profiler::resume().unwrap();
    event(&mut || 5);
    let mut file = None;
    // The buffer is unmapped before this marker would be written.
    event(&mut || file.insert(finish()).markers("m").len() as u32);
    assert_eq!(crate::tools::numbers(&file.unwrap().markers("m")), [1, 1, 1, 3, 5]);
}

/// During a pause, only they may record.
fn a_category_that_is_off_stays_off_for_the_last_callbacks() {
    let (answers, inbox) = std::sync::mpsc::channel();
    let _subscription = profiler::on_state_change(move |_| answers.send(profiler::enabled!(category: "Off")).unwrap());
    profiler::start(config().exclude_categories(["Off"])).unwrap();
    profiler::pause().unwrap();
    drop(profiler::stop().unwrap());
    assert_eq!(Vec::from_iter(inbox.try_iter()), [false; 3]);
}

/// Such a thread does not ask the kernel for its name at each chunk.
fn a_fast_thread_that_renames_itself_is_filtered() {
    profiler::start(config().capacity(1 << 20).exclude_threads(["unwanted"])).unwrap();
    let write = || (0..20_000).for_each(|_| marker!("m"));
    let recorded = || profiler::snapshot().unwrap().stats().recorded();
    write();
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"unwanted".as_ptr()) };
    let mut before = 0;
    while std::mem::replace(&mut before, recorded()) != before {
        write();
    }
    assert!(!read(&profiler::stop().unwrap()).markers("m").is_empty());
}
