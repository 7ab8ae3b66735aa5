//! One self-contained HTML page. It is the live dashboard, or the report of a run if it embeds that run's data.

pub(crate) mod data;
pub mod leaderboard;
pub mod lineage;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use sha2::{Digest, Sha256};
use stemloop_core::log::LogEntry;
use stemloop_core::status::RunStatus;
use stemloop_store::{Error, Store, make_status_relative};

/// The esbuild bundles of `dashboard/src`, which are committed so that a build needs no Node.js.
const SCRIPT: &str = include_str!("../../dashboard/dist/app.js");
const STYLES: &str = include_str!("../../dashboard/dist/app.css");

/// Returns the HTML report of one attempt. It embeds all of its data, and makes no request.
pub async fn render_report(store: &Store, status: &RunStatus, log: &[LogEntry]) -> Result<String, Error> {
    Ok(render_page(Some(&data::collect_report_data(store, status, log).await?)))
}

/// Stores the report and returns its reference. References within it are relative, since the store may be moved.
pub(crate) async fn save_report(store: &Store, status: &RunStatus, log: &[LogEntry]) -> Result<String, Error> {
    let html = render_report(store, &make_status_relative(status.clone()), log).await?;
    store.runs().write_report(&status.get_attempt_id(), html).await
}

/// Returns the live dashboard if `report_data` is `None`.
pub(crate) fn render_page(report_data: Option<&Value>) -> String {
    // Whatever text is injected into the page, no other script runs, and a report cannot make a request.
    let policy = format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src {}; script-src {}{}",
        format_hash_source(STYLES),
        format_hash_source(SCRIPT),
        if report_data.is_none() { "; connect-src 'self'" } else { "" }
    );
    // In JSON, `<` occurs only within strings, where its escape is equivalent and cannot close the script element.
    let data = report_data.unwrap_or(&Value::Null).to_string().replace('<', "\\u003c");
    format!(include_str!("../../dashboard/page.html"), policy = policy, styles = STYLES, data = data, script = SCRIPT)
}

/// Returns the Content Security Policy source that allows an inline element with exactly `content`.
fn format_hash_source(content: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(content)))
}
