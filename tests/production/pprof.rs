//! Reads pprof with a decoder that shares nothing with the profiler's, and checks its form as Pyroscope does.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use prost::Message;

#[rustfmt::skip]
mod proto {
    #[derive(prost::Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")] pub sample_type: Vec<Pair>,
        #[prost(message, repeated, tag = "2")] pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = "4")] pub location: Vec<Location>,
        #[prost(message, repeated, tag = "5")] pub function: Vec<Function>,
        #[prost(string, repeated, tag = "6")] pub string_table: Vec<String>,
        #[prost(int64, tag = "9")] pub time_nanos: i64,
        #[prost(int64, tag = "10")] pub duration_nanos: i64,
        #[prost(message, tag = "11")] pub period_type: Option<Pair>,
    }
    #[derive(prost::Message)]
    pub struct Pair { #[prost(int64, tag = "1")] pub key: i64, #[prost(int64, tag = "2")] pub text: i64 }
    #[derive(prost::Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")] pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")] pub value: Vec<i64>,
        #[prost(message, repeated, tag = "3")] pub label: Vec<Pair>,
    }
    #[derive(prost::Message)]
    pub struct Location { #[prost(uint64, tag = "1")] pub id: u64, #[prost(message, repeated, tag = "4")] pub line: Vec<Line> }
    #[derive(prost::Message)]
    pub struct Line { #[prost(uint64, tag = "1")] pub function_id: u64 }
    #[derive(prost::Message)]
    pub struct Function { #[prost(uint64, tag = "1")] pub id: u64, #[prost(int64, tag = "2")] pub name: i64 }
}

#[derive(Clone, Debug)]
pub struct Pprof {
    /// Each is `name:unit`.
    pub types: Vec<String>,
    pub period_type: String,
    pub samples: Vec<Sample>,
    pub time: i64,
    pub duration: i64,
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// Leaf first.
    pub functions: Vec<String>,
    pub locations: usize,
    pub labels: BTreeMap<String, String>,
    pub values: Vec<i64>,
}

impl Sample {
    pub fn has(&self, function: &str) -> bool {
        self.functions.iter().any(|name| name.contains(function))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}

impl Pprof {
    pub fn from_gzip(bytes: &[u8]) -> Self {
        Self::parse(&gunzip(bytes)).unwrap()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let file = proto::Profile::decode(bytes).map_err(|error| error.to_string())?;
        let text = |index: i64| file.string_table[index as usize].clone();
        let functions: HashMap<_, _> = file.function.iter().map(|it| (it.id, text(it.name))).collect();
        let locations: HashMap<_, _> = file.location.iter().map(|it| (it.id, &it.line)).collect();
        if !text(0).is_empty() || functions.contains_key(&0) || locations.contains_key(&0) {
            return Err("the first string is not empty, or an id is 0".into());
        }
        if file.sample.iter().any(|sample| sample.value.len() != file.sample_type.len()) {
            return Err("a sample lacks a value".into());
        }
        let samples = file.sample.iter().map(|sample| {
            let lines = sample.location_id.iter().flat_map(|id| locations[id]);
            Sample {
                functions: lines.map(|line| functions[&line.function_id].clone()).collect(),
                locations: sample.location_id.len(),
                labels: sample.label.iter().map(|label| (text(label.key), text(label.text))).collect(),
                values: sample.value.clone(),
            }
        });
        let name = |pair: &proto::Pair| format!("{}:{}", text(pair.key), text(pair.text));
        Ok(Self {
            types: file.sample_type.iter().map(name).collect(),
            period_type: file.period_type.as_ref().map(name).unwrap_or_default(),
            samples: samples.collect(),
            time: file.time_nanos,
            duration: file.duration_nanos,
        })
    }

    #[track_caller]
    pub fn sum(&self, column: &str, counts: impl Fn(&Sample) -> bool) -> f64 {
        let at = self.types.iter().position(|name| name.split(':').next() == Some(column));
        let at = at.unwrap_or_else(|| panic!("no {column} in {:?}", self.types));
        self.samples.iter().filter(|sample| counts(sample)).map(|sample| sample.values[at] as f64).sum()
    }
}

pub fn sum(all: &[Pprof], column: &str, counts: impl Fn(&Sample) -> bool) -> f64 {
    all.iter().map(|one| one.sum(column, &counts)).sum()
}
