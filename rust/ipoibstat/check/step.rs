// SPDX-License-Identifier: GPL-2.0

//! What a check has found at one step.

use serde::Serialize;
use std::fmt;

/// Why a step is skipped for most users.
pub(super) const NEEDS_ROOT: &str = "it needs root";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    Skipped,
    Warning,
    Broken,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Serialize)]
pub(super) struct Step {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) advice: Option<String>,
    pub(super) finding: String,
    pub(super) result: Verdict,
    #[serde(rename = "step")]
    pub(super) name: &'static str,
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
            result: Verdict::Ok,
            finding: finding.into(),
            advice: None,
            may_pass: false,
        }
    }

    pub(super) fn skipped(name: &'static str, why: impl Into<String>) -> Self {
        Self {
            result: Verdict::Skipped,
            ..Self::passed(name, why)
        }
    }

    pub(super) fn broken(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            result: Verdict::Broken,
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
            result: Verdict::Warning,
            ..Self::broken(name, finding, advice)
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.result == Verdict::Broken
    }

    pub(super) fn is_fault(&self) -> bool {
        matches!(self.result, Verdict::Broken | Verdict::Warning)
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
