//! A profile that an earlier release saved must open whole. The fixture is never made again.

use std::fs;

use serde_json::json;

use crate::{columns, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![a_profile_of_version_70_opens_whole]
}

fn a_profile_of_version_70_opens_whole() {
    fs::write("stored.json.gz", include_bytes!("../fixtures/version-70.json.gz")).unwrap();
    text("merge stored.json.gz -o merged.json");
    for file in ["stored.json.gz", "merged.json"] {
        let report = json(&format!("report {file} --limit 100"));
        let whole_ms = |key: &str| report[key].as_f64().unwrap().round();
        assert_eq!(["cpu_ms", "blocked_ms", "waiting_for_cpu_ms"].map(whole_ms), [268.0, 4407.0, 395.0], "{file}");
        assert_eq!([&report["threads"], &report["samples"]], [2, 19], "{file}");
        assert_eq!(report["functions"][0]["function"], "clock_gettime", "{file}");
        let counts = report["markers"].as_array().unwrap().iter().map(|row| row["count"].as_u64().unwrap());
        assert_eq!(counts.sum::<u64>(), 322, "{file}");
        let gauges = json!([["Resident memory", 12], ["gauge", 1]]);
        assert_eq!(columns(&report["gauges"], &["name", "count"]), gauges, "{file}");
        assert_eq!(report["counters"][2]["total"], 6.0, "{file}");
        assert_eq!(report["losses"].as_array().unwrap().len(), 3, "{file}");
        assert!(text(&format!("report {file} --slowest closed")).contains("added=2 n=1"), "{file}");
    }
    assert_eq!(text("convert stored.json.gz --to folded").lines().count(), 4);
}
