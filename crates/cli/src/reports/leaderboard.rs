//! A sweep's leaderboard, as a table or as CSV.

use stemloop_coordinator::dashboard::leaderboard::Leaderboard;
use stemloop_core::status::RunStatus;

use crate::output::Table;

pub fn build_leaderboard(run: &RunStatus) -> Table {
    let Leaderboard { header, text_column_count, rows } = Leaderboard::new(run);
    Table { header, text_column_count, rows }
}

pub fn render_csv(run: &RunStatus) -> String {
    Leaderboard::new(run).to_csv()
}
