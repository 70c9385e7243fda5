// SPDX-License-Identifier: GPL-2.0

//! What a check has found at one step.

use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Step {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) advice: Option<String>,
    pub(crate) finding: String,
    pub(crate) result: &'static str,
    #[serde(rename = "step")]
    pub(crate) name: &'static str,
    /// It is broken for now, and another round may mend that.
    #[serde(skip)]
    pub(super) may_pass: bool,
}

/// The step that a check ends with is the error.
pub(super) type Checked<T> = Result<T, Step>;

impl Step {
    pub(super) fn passed(name: &'static str, finding: impl Into<String>) -> Self {
        Self {
            name,
            result: "ok",
            finding: finding.into(),
            advice: None,
            may_pass: false,
        }
    }

    pub(super) fn skipped(name: &'static str, why: impl Into<String>) -> Self {
        Self {
            result: "skipped",
            ..Self::passed(name, why)
        }
    }

    pub(super) fn broken(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            result: "broken",
            advice: Some(advice.into()),
            ..Self::passed(name, finding)
        }
    }

    pub(super) fn pending(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            may_pass: true,
            ..Self::broken(name, finding, advice)
        }
    }

    pub(super) fn warning(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            result: "warning",
            ..Self::broken(name, finding, advice)
        }
    }

    /// Puts a likelier cause, and its cure, before those that the step has.
    pub(super) fn with_cause(self, cause: &str, advice: &str) -> Self {
        Self {
            finding: format!("{cause}; {}", self.finding),
            advice: self
                .advice
                .map(|rest| format!("{advice} Otherwise: {rest}")),
            ..self
        }
    }
}
