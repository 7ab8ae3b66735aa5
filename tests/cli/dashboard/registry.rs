//! Attempts, lineage, gates, and the actions on aliases.

use serde_json::Value;

use super::team::{TeamFixture, submit_run};
use super::{read_column, read_field};

/// Removes whitespace, and the `.0` of each whole number, which JavaScript omits.
fn normalize_row(row: &str) -> String {
    let row = row.split_whitespace().collect::<String>().replace(".0,", ",").replace(".0]", "]");
    row.strip_suffix(".0").unwrap_or(&row).to_owned()
}

pub fn check_attempts_and_lineage(fixture @ TeamFixture { cluster, browser, first, .. }: &TeamFixture) {
    fixture.open_view(&format!("runs/{}/attempts", first.run_id));
    assert_eq!(read_column(browser, "attempts", "Submitter"), ["ci", "ann"]);
    browser.click("#attempts tr:last-child .title a", "first");
    browser.wait_until("document.querySelector('.facts')?.textContent.includes('by ann')");

    cluster.run_as("ops", "promote grid other@staging").expect(0);
    browser.click("header a", "Registry");
    assert_eq!(read_column(browser, "models", "Aliases"), ["stagingother@1", "productionrna@2"]);
    for version in ["rna@1", "other@1"] {
        fixture.open_view(&format!("registry?model={}", version.replace('@', "&version=")));
        let lineage: Value = cluster.run_as("eve", &format!("lineage {version} --json")).expect(0).json();
        let fields = [
            ("Run", "run"),
            ("Attempt", "attempt"),
            ("Trial", "trial"),
            ("Submitter", "submitter"),
            ("Git commit", "git_commit"),
            ("Numerics", "numerics"),
            ("Device class", "class"),
            ("Model set", "set_sha256"),
        ];
        for (label, key) in fields.into_iter().filter(|(_, key)| !lineage[key].is_null()) {
            assert_eq!(read_field(browser, "main", label), lineage[key].to_string().trim_matches('"'), "{version}");
        }
        // Each row of the sources, the weights and the settings is a row of the command's output.
        let output = cluster.run_as("eve", &format!("lineage {version}")).expect(0).stdout;
        let printed_rows: Vec<String> = output.lines().map(normalize_row).collect();
        let displayed_rows = browser.list_texts("#weights tbody tr, .settings .facts div");
        let displayed_rows: Vec<String> = displayed_rows.iter().map(|row| normalize_row(row)).collect();
        let first_weights_index = printed_rows.iter().position(|row| row.starts_with("stageSHA")).unwrap() + 1;
        let is_data = |row: &&String| !row.is_empty() && *row != "settingvalue";
        assert_eq!(
            Vec::from_iter(&displayed_rows),
            Vec::from_iter(printed_rows[first_weights_index..].iter().filter(is_data))
        );
        assert_eq!(read_column(browser, "sources", "SHA-256 of its records")[0], lineage["sources"][0]["sha256"]);
    }
    for (query, message) in [("model=absent", "no model absent"), ("model=rna&version=9", "no version rna@9")] {
        fixture.open_view(&format!("registry?{query}"));
        browser.wait_for_text(message);
    }
}

pub fn check_failed_gates(fixture @ TeamFixture { cluster, browser, .. }: &TeamFixture) {
    let gates = r#"[{"metric":"f1","min":0.99,"min_records":1},{"metric":"recall","min":0.999,"min_records":1}]"#;
    let run =
        submit_run(cluster, "ann", &format!("--set name=gated --set promote=rna@production --set gates={gates}"), 3);
    assert!(run.reason.as_ref().unwrap().ends_with("1 more failed"), "{:?}", run.reason);
    fixture.open_view(&format!("runs/{}", run.run_id));
    browser.wait_for_text(&format!("2 of {} gates failed", run.gates.len()));
    assert_eq!(read_column(browser, "gates", "Result")[..3], ["✕failed", "✕failed", "✓passed"]);
    let margins = read_column(browser, "gates", "Margin");
    for ((margin, detail), minimum) in margins.iter().zip(read_column(browser, "gates", "Detail")).zip([0.99, 0.999]) {
        let value: f64 = detail.split(' ').next().unwrap().parse().unwrap();
        assert!((margin.parse::<f64>().unwrap() - (value - minimum)).abs() < 2e-4, "{margin}, {detail}");
    }
    browser.click("#gates a", "rna@2");
    assert_eq!(read_field(browser, "main", "Run"), fixture.second.run_id.0);
}

pub fn check_alias_actions(fixture @ TeamFixture { cluster, browser, first, second, .. }: &TeamFixture) {
    let get_aliases = || cluster.run_as("eve", "models rna --json").expect(0).json::<Value>().to_string();
    let wait_for_dialog_to_close = || browser.wait_until("!document.querySelector('dialog')");
    fixture.open_view("registry?model=rna");
    fixture.switch_user("ann");
    browser.wait_for_elements("#versions");
    assert_eq!(browser.list_texts("main button"), [""; 0]);

    fixture.switch_user("ops");
    browser.click("button", "Roll back…");
    browser.wait_for_text("moves from rna@2 back to rna@1");
    browser.click("dialog button", "Go back");
    wait_for_dialog_to_close();
    assert!(get_aliases().contains(r#""production":2"#));
    browser.click("button", "Roll back…");
    browser.click("dialog button", "Roll back");
    browser.wait_for_text("rollback");
    assert!(get_aliases().contains(r#""production":1"#));

    let note = "ops rolled rna@production back to rna@1";
    fixture.open_view(&format!("runs/{}", second.run_id));
    assert_eq!(read_field(browser, "main", "Registered"), format!("rna@2; {note}"));
    for output in
        [cluster.run_as("eve", "status second"), cluster.workspace.run_stemloop("status second --store .stemloop")]
    {
        assert!(output.stdout.contains(&format!("registered as rna@2; {note}")), "{output:?}");
    }

    // Another admin moves the alias while the dialog is open.
    browser.click("button", "Promote…");
    browser.wait_for_text("moves from rna@1");
    cluster.run_as("ops", "promote grid rna@production").expect(0);
    browser.click("dialog button", "Promote");
    browser.wait_for_text("is at version 3, not version 1; nothing was changed");
    browser.click("dialog button", "Go back");
    wait_for_dialog_to_close();
    browser.click("button", "Promote…");
    browser.wait_for_text("moves from rna@3");
    browser.click("dialog button", "Promote");
    browser.wait_for_text("rna@2, promoted to rna@production");
    assert!(get_aliases().contains(r#""production":2"#));
    fixture.open_view(&format!("runs/{}.1", first.run_id));
    assert_eq!(read_field(browser, "main", "Registered"), "rna@1; ops replaced it in rna@production with rna@3");
}
