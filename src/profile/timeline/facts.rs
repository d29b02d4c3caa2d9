//! What a timeline says about its own making: counts, settings, losses and warnings.

use serde_json::Value;

use super::Format;

#[derive(Clone)]
pub(crate) struct Fact {
    /// The heading that it is shown under.
    pub section: String,
    /// In a merged timeline, the program and pid that it is about.
    pub process: Option<String>,
    pub label: String,
    /// How a viewer shows the value.
    pub format: Value,
    pub value: Value,
    pub meaning: Meaning,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Meaning {
    /// Nothing depends on it.
    Other,
    /// How the sampler worked, in the profiler's own words.
    Sampler,
    /// How many samples were taken and kept.
    SamplesKept,
    /// A count of what made way for newer records.
    Overwritten,
    /// A count of what was lost in any other way.
    Lost,
    Warning,
    /// A warning that says in words what a count of losses says.
    RestatedLoss,
    /// A warning that the library at this path lacks names or lines.
    LacksSymbols(String),
}

impl Fact {
    pub fn new(section: &str, label: &str, format: Format, value: impl Into<Value>, meaning: Meaning) -> Self {
        let (section, label) = (section.to_owned(), label.to_owned());
        Self { section, process: None, label, format: format.name().into(), value: value.into(), meaning }
    }

    pub fn warning(text: String, meaning: Meaning) -> Self {
        Self::new("Warnings", "Warning", Format::PublicText, text, meaning)
    }

    /// Whether it tells of something that the timeline lacks.
    pub fn is_loss_or_warning(&self) -> bool {
        match self.meaning {
            Meaning::Other | Meaning::Sampler | Meaning::SamplesKept | Meaning::RestatedLoss => false,
            Meaning::Overwritten | Meaning::Lost => self.value.as_f64() != Some(0.0),
            Meaning::Warning | Meaning::LacksSymbols(_) => true,
        }
    }

    /// The section, with the process if there is one.
    pub fn heading(&self) -> String {
        match &self.process {
            Some(process) => format!("{} ({process})", self.section),
            None => self.section.clone(),
        }
    }
}
