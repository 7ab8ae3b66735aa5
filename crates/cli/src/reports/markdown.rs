//! A run's summary in Markdown, for a CI job's page or a pull request.

use stemloop_core::status::RunStatus;
use stemloop_operations::format_registration;

use super::leaderboard::build_leaderboard;
use super::summary::{build_family_table, describe_reused_steps, list_data_notes};
use crate::output::{Table, format_duration, sanitize_line};

const SPECIAL_CHARACTERS: &str = "\\`*_[]<>|&#~!$@:";

pub fn render_markdown(run: &RunStatus) -> String {
    let mut blocks = vec![format!("## {}: {}", escape_text(&run.run_id.0), run.state.to_string().replace('_', " "))];
    blocks.extend(run.reason.as_deref().map(escape_text));
    blocks.push(format!(
        "{} stages, {} of them cached, in {} of device time.",
        run.stages.len(),
        run.stages.iter().filter(|stage| stage.cached).count(),
        format_duration(run.device_seconds)
    ));
    blocks.extend(describe_reused_steps(run).map(|description| format!("Steps: {description}.")));
    blocks.extend(run.registration.as_ref().map(|registration| escape_text(&format_registration(registration))));
    if !run.gates.is_empty() {
        let rows = run.gates.iter().map(|gate| {
            let result = if gate.passed { "passed" } else { "FAILED" };
            vec![gate.gate.clone(), result.to_owned(), gate.detail.clone()]
        });
        blocks.push(render_table(&Table::new(&["gate", "result", "detail"], 3, rows)));
    }
    let data_notes: Vec<String> = list_data_notes(run).map(|note| format!("- {}", escape_text(note))).collect();
    if !data_notes.is_empty() {
        blocks.push(format!("Data:\n\n{}", data_notes.join("\n")));
    }
    if !run.trials.is_empty() {
        blocks.push(render_table(&build_leaderboard(run)));
    }
    blocks.push(render_table(&build_family_table(run)));
    blocks.extend(run.model.as_ref().map(|model| format!("Model: {}", escape_text(model))));
    blocks.join("\n\n") + "\n"
}

/// The Markdown preset of `comfy_table` cannot write the `---:` that right-aligns a column.
fn render_table(table: &Table) -> String {
    let format_row =
        |row: &Vec<String>| format!("| {} |", row.iter().map(|cell| escape_text(cell)).collect::<Vec<_>>().join(" | "));
    let numeric_column_count = table.header.len() - table.text_column_count;
    let separator = format!("|{}{}", " --- |".repeat(table.text_column_count), " ---: |".repeat(numeric_column_count));
    let mut lines = vec![format_row(&table.header), separator];
    lines.extend(table.rows.iter().map(format_row));
    lines.join("\n")
}

/// Escapes users' text, so that it creates no markup, link, mention or table cell.
fn escape_text(text: &str) -> String {
    let mut escaped_text = String::new();
    for character in sanitize_line(text).chars() {
        if SPECIAL_CHARACTERS.contains(character) {
            escaped_text.push('\\');
        }
        escaped_text.push(character);
    }
    escaped_text
}
