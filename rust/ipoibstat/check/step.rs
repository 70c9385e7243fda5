// SPDX-License-Identifier: GPL-2.0

//! What a check has found at one step.

use serde_json::{json, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Passed,
    Skipped,
    Warning,
    /// It is broken for now, and another round may mend that.
    Pending,
    Broken,
}

pub(super) struct Step {
    name: &'static str,
    outcome: Outcome,
    finding: String,
    advice: Option<String>,
}

/// The step that a check ends with is the error.
pub(super) type Checked<T> = Result<T, Step>;

impl Step {
    pub(super) fn passed(name: &'static str, finding: impl Into<String>) -> Self {
        Self {
            name,
            outcome: Outcome::Passed,
            finding: finding.into(),
            advice: None,
        }
    }

    pub(super) fn skipped(name: &'static str, why: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Skipped,
            ..Self::passed(name, why)
        }
    }

    pub(super) fn broken(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            name,
            outcome: Outcome::Broken,
            finding: finding.into(),
            advice: Some(advice.into()),
        }
    }

    pub(super) fn pending(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            outcome: Outcome::Pending,
            ..Self::broken(name, finding, advice)
        }
    }

    pub(super) fn warning(
        name: &'static str,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            outcome: Outcome::Warning,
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

    /// Whether it is worth waiting for.
    pub(super) fn may_pass(&self) -> bool {
        self.outcome == Outcome::Pending
    }

    pub(super) fn to_json(&self) -> Value {
        let result = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Skipped => "skipped",
            Outcome::Warning => "warning",
            Outcome::Pending | Outcome::Broken => "broken",
        };
        let mut step = json!({"step": self.name, "result": result, "finding": self.finding});
        if let Some(advice) = &self.advice {
            step["advice"] = json!(advice);
        }
        step
    }
}
