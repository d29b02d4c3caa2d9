//! A report on a profile whose graphs are older than it is.

use profiler::{Config, counter, gauge, marker};

use crate::{json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![a_total_counts_what_came_before_the_profile_and_a_rate_does_not]
}

fn a_total_counts_what_came_before_the_profile_and_a_rate_does_not() {
    profiler::start(Config::default().capacity(128 << 10)).unwrap();
    counter!("sent", 1000);
    gauge!("depth", 7);
    (0..20_000).for_each(|n| marker!("filler", n));
    profiler::stop().unwrap().save("p.json").unwrap();
    text("merge p.json p.json -o merged.json");
    for file in ["p.json", "merged.json"] {
        let report = json(&format!("report {file}"));
        let row = |table: &str, name: &str| {
            let mut rows = report[table].as_array().unwrap().iter();
            rows.find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {report}"))
        };
        let sent = row("counters", "sent");
        assert!(sent["total"] == 1000.0 && sent["per_second"] == 0.0, "{sent}");
        assert_eq!(row("gauges", "depth")["last"], 7.0);
        assert!(row("gauges", "Profiler memory")["last"].as_f64() < row("gauges", "Resident memory")["last"].as_f64());
    }
}
