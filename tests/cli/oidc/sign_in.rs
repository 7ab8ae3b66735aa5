//! People, in Chromium and from the command line.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::SignInCluster;
use crate::support::{Browser, Process, wait_until};

/// Short enough to expire during a test, and long enough for a loaded machine to use the token.
const SHORT_LIFETIME_SECONDS: u64 = 4;

fn approve_login(test: &SignInCluster, browser: &Browser, account: &str) -> Process {
    let mut login = test.start_command("login", &[]);
    browser.open(&login.wait_for_log("Open "));
    browser.click("button", "Continue");
    browser.click("button", account);
    browser.wait_for_text("Approved");
    login
}

#[test]
#[ignore = "make browser"]
fn the_command_line_signs_in_and_renews_its_token_until_the_provider_refuses() {
    let (test, browser) = (SignInCluster::start(), Browser::start());
    test.run_command("list").expect(4).assert_stderr_contains(&["stemloop login"]);
    test.control_provider("configure", json!({"lifetimeSeconds": SHORT_LIFETIME_SECONDS}));
    let output = approve_login(&test, &browser, "ann").finish().expect(0);
    assert!(output.stdout.ends_with(" as corp:ann\n"), "{}", output.stdout);
    let login_path = std::fs::read_dir(test.cluster.workspace.path(".config/stemloop/logins")).unwrap().next();
    let login_path = login_path.unwrap().unwrap().path();
    assert_eq!(login_path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    // The provider revokes a login whose refresh token is redeemed twice, as concurrent commands might do.
    let read_login = || std::fs::read_to_string(&login_path).unwrap();
    let first_login = read_login();
    let mut submission = test.start_command("submit tiny.yaml --wait --set pretrain.pw=16 --set finetune=false", &[]);
    submission.wait_for_log("submitted run");
    let list_concurrently = || [(); 3].map(|()| test.start_command("list", &[])).map(|list| list.finish().expect(0));
    while read_login() == first_login {
        list_concurrently();
    }
    test.control_provider("rotate", json!({}));

    test.control_provider("configure", json!({"isDown": true}));
    let wait_for_failure = |text: &str| {
        wait_until(|| text.into(), || Some(test.run_command("list")).filter(|output| output.stderr.contains(text)))
            .expect(4)
    };
    wait_for_failure("identity provider");
    // The coordinator ends the stream once its token has expired, and the command outlasts the outage.
    let worker = test.cluster.start_worker();
    test.control_provider("configure", json!({"isDown": false}));
    test.run_command("list").expect(0);
    submission.finish().expect(0);
    drop(worker);

    test.control_provider("revoke", json!({}));
    wait_for_failure("run `stemloop login`");
    assert!(test.run_command("logout").expect(0).stdout.starts_with("signed out"));
    approve_login(&test, &browser, "bob").finish().expect(4).assert_stderr_contains(&["grants corp:bob a role"]);
    assert!(!login_path.exists());
}

#[test]
#[ignore = "make browser"]
fn the_dashboard_signs_in_and_renews_its_token_until_the_provider_refuses() {
    let (test, browser) = (SignInCluster::start(), Browser::start());
    let page = format!("http://{}/", test.cluster.address);
    browser.open(&format!("{page}?code=injected&state=injected"));
    browser.wait_for_text("this tab did not start the sign-in");
    test.control_provider("configure", json!({"isDown": true}));
    browser.click("button", "Sign in with");
    browser.wait_for_text("is unavailable");
    test.control_provider("configure", json!({"isDown": false}));
    browser.click("button", "Sign in with");
    browser.click("button", "bob");
    browser.wait_for_text("grants corp:bob a role");

    test.control_provider("revoke", json!({}));
    test.control_provider("configure", json!({"lifetimeSeconds": SHORT_LIFETIME_SECONDS}));
    browser.open(&format!("{page}#/workers"));
    browser.click("button", "Sign in with");
    browser.click("button", "ann");
    assert_eq!(browser.wait_for_elements(".account span"), ["corp:ann, submitter"]);
    assert_eq!(browser.eval("location.href"), format!("{page}#/workers"));
    let sign_ins = test.cluster.wait_for_audit_records("--action sign_in --outcome succeeded", 1);
    assert_eq!(sign_ins[0].event.actor.as_deref(), Some("corp:ann"));

    let wait_for_renewal =
        || browser.wait_until(&format!("sessionStorage.signIn != {}", browser.eval("sessionStorage.signIn")));
    test.control_provider("rotate", json!({}));
    wait_for_renewal();
    test.control_provider("configure", json!({"isDown": true}));
    browser.wait_for_text("is unavailable");
    test.control_provider("configure", json!({"isDown": false}));
    wait_for_renewal();
    browser.wait_until("document.querySelector('[role=status]')?.textContent === ''");

    test.control_provider("revoke", json!({}));
    browser.wait_for_text("Refused: the token has expired");
}
