//! JUnit XML, with a test case for each stage, each gate, and the run itself.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use stemloop_core::status::{GateStatus, RunState, RunStatus, StageState, StageStatus};
use stemloop_operations::find_refused_promotion;

pub fn render_junit(run: &RunStatus) -> String {
    let mut suite = TestSuite::new(&run.run_id.0);
    suite.add_test_cases(run.stages.iter().map(build_stage_case));
    suite.add_test_cases(run.gates.iter().map(build_gate_case));
    suite.add_test_case(build_outcome_case(run));
    let mut report = Report::new("stemloop");
    report.add_test_suite(suite);
    report.to_string().expect("in-memory serialization cannot fail")
}

fn build_stage_case(stage: &StageStatus) -> TestCase {
    let status = match stage.state {
        StageState::Done => TestCaseStatus::success(),
        StageState::Failed => build_failure(stage.error.as_deref().unwrap_or_default()),
        _ => {
            let mut status = TestCaseStatus::skipped();
            status.set_message("the stage did not finish");
            status
        }
    };
    let mut case = build_case("stages", &stage.name, status, &stage.notes);
    if !stage.cached {
        case.set_time(Duration::try_from_secs_f64(stage.train_seconds).unwrap_or_default());
    }
    case
}

fn build_gate_case(gate: &GateStatus) -> TestCase {
    let status = if gate.passed { TestCaseStatus::success() } else { build_failure(&gate.detail) };
    build_case("gates", &gate.gate, status, std::slice::from_ref(&gate.detail))
}

/// A run can be unsuccessful even if no stage or gate has failed.
fn build_outcome_case(run: &RunStatus) -> TestCase {
    let failure = match run.state {
        RunState::Done => find_refused_promotion(run),
        state => Some(run.reason.clone().unwrap_or_else(|| state.to_string())),
    };
    build_case("run", "outcome", failure.map_or_else(TestCaseStatus::success, |message| build_failure(&message)), &[])
}

fn build_case(group: &str, name: &str, status: TestCaseStatus, output_lines: &[String]) -> TestCase {
    let mut case = TestCase::new(sanitize_text(name), status);
    case.set_classname(format!("stemloop.{group}")).set_time(Duration::ZERO);
    if !output_lines.is_empty() {
        case.set_system_out(output_lines.iter().map(|line| sanitize_text(line)).collect::<Vec<_>>().join("\n"));
    }
    case
}

fn build_failure(message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status.set_message(sanitize_text(message));
    status
}

/// Replaces the characters that XML cannot represent. `quick_junit` would keep U+FFFE and U+FFFF, and would drop the
/// text that follows an escape character.
fn sanitize_text(text: &str) -> String {
    text.replace(|character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}'), " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_text_is_escaped_and_illegal_characters_are_replaced() {
        let text = "<b>&\"\u{1b}[31m\u{ffff}]]>";
        let mut suite = TestSuite::new("run");
        suite.add_test_case(build_gate_case(&GateStatus {
            gate: text.into(),
            detail: text.into(),
            ..GateStatus::default()
        }));
        let xml = Report::new("stemloop").add_test_suite(suite).to_string().unwrap();
        assert_eq!(xml.matches("&lt;b&gt;&amp;&quot; [31m ]]&gt;").count(), 3, "{xml}");
        assert!(xml.contains("failures=\"1\""), "{xml}");
    }
}
