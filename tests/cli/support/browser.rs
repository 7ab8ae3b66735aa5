//! Headless Chromium, driven over WebDriver.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, ProcessGroup, block_on, find_free_address, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";
/// A longer wait is reported, since the timeout is far longer.
const SLOW_WAIT: Duration = Duration::from_secs(30);
/// Each poll runs a script in the browser, which would otherwise take a core from the workers.
const POLL_DELAY: Duration = Duration::from_millis(40);

pub struct Browser {
    session: String,
    _driver: ProcessGroup,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (address, profile) = (find_free_address(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", address.port())).process_group(0);
        let driver = ProcessGroup(Process::spawn(command));
        wait_until(|| driver.0.read_log(), || std::net::TcpStream::connect(address).ok());
        let mut flags: Vec<String> = FLAGS.split_whitespace().map(Into::into).collect();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let capabilities = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"}});
        let url = format!("http://{address}/session");
        let session = send_request(&url, json!({"capabilities": {"alwaysMatch": capabilities}}));
        Self {
            session: format!("{url}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _profile: profile,
        }
    }

    pub fn open(&self, url: &str) {
        self.send_request("url", json!({"url": url}));
    }

    /// The driver repeats a script that a navigation interrupts, so `history.back()` could go back twice.
    pub fn navigate_back(&self) {
        self.send_request("back", json!({}));
    }

    /// The value of a JavaScript expression.
    pub fn eval(&self, expression: &str) -> Value {
        self.send_request("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self) -> String {
        self.eval("document.querySelector('body > div')?.textContent").as_str().unwrap_or_default().to_owned()
    }

    /// Waits until an expression is true, and returns its value.
    pub fn wait_until(&self, expression: &str) -> Value {
        let describe = || format!("{expression} in:\n{}\n{:?}", self.text(), self.errors());
        let mut report_time = Some(Instant::now() + SLOW_WAIT);
        wait_until(describe, || {
            if report_time.take_if(|time| *time < Instant::now()).is_some() {
                eprintln!("still waiting for {expression} in:\n{}", self.text());
            }
            let value = Some(self.eval(&format!("({expression}) || null"))).filter(|value| !value.is_null());
            value.or_else(|| {
                std::thread::sleep(POLL_DELAY);
                None
            })
        })
    }

    pub fn wait_for_text(&self, text: &str) {
        self.wait_until(&format!("document.querySelector('main')?.textContent.includes({})", json!(text)));
    }

    /// Sends key presses to the focused element. `\t` and `\n` are Tab and Enter.
    pub fn press(&self, keys: &str) {
        let keys = keys.replace('\t', "\u{e004}").replace('\n', "\u{e007}");
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|event_type| json!({"type": event_type, "value": key})));
        self.send_request(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>()}]}),
        );
    }

    /// Returns the text of each element that matches a CSS selector.
    pub fn list_texts(&self, selector: &str) -> Vec<String> {
        let elements = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.eval(&format!("{elements}.map((element) => element.textContent)"))).unwrap()
    }

    /// Waits until a CSS selector matches, and returns the text of each match.
    pub fn wait_for_elements(&self, selector: &str) -> Vec<String> {
        self.wait_until(&format!("document.querySelector({}) != null", json!(selector)));
        self.list_texts(selector)
    }

    /// Waits for the first element that matches `selector` and contains `text`, and clicks it.
    pub fn click(&self, selector: &str, text: &str) {
        self.press_pointer("mouse", selector, text);
    }

    /// Like [`Self::click`], with a finger.
    pub fn tap(&self, selector: &str, text: &str) {
        self.press_pointer("touch", selector, text);
    }

    /// Chooses the option with `value` in the `select` element that is labelled `label`.
    pub fn select_option(&self, label: &str, value: &str) {
        let options = format!("[...document.querySelectorAll(\"select[aria-label='{label}'] option\")]");
        let option = self.wait_until(&format!("{options}.find((option) => option.value == '{value}')"));
        let id = option.as_object().and_then(|reference| reference.values().next()?.as_str()).unwrap();
        self.send_request(&format!("element/{id}/click"), json!({}));
    }

    /// Sets the size of the viewport in CSS pixels.
    pub fn set_viewport(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send_request("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}));
    }

    pub fn set_download_directory(&self, directory: &Path) {
        let params = json!({"behavior": "allow", "downloadPath": directory});
        self.send_request("goog/cdp/execute", json!({"cmd": "Browser.setDownloadBehavior", "params": params}));
    }

    fn press_pointer(&self, pointer_type: &str, selector: &str, text: &str) {
        let candidates = format!("[...document.querySelectorAll({})]", json!(selector));
        let element =
            self.wait_until(&format!("{candidates}.find((element) => element.textContent.includes({}))", json!(text)));
        let script = "arguments[0].scrollIntoView({block: 'center'})";
        self.send_request("execute/sync", json!({"script": script, "args": [element]}));
        let steps = json!([
            {"type": "pointerMove", "origin": element, "x": 0, "y": 0, "duration": 0},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        let parameters = json!({"pointerType": pointer_type});
        let source = json!({"type": "pointer", "id": pointer_type, "parameters": parameters, "actions": steps});
        self.send_request("actions", json!({"actions": [source]}));
    }

    /// The console's errors since the last call.
    pub fn errors(&self) -> Vec<String> {
        let severe = self.read_log("browser").into_iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry["message"].to_string()).collect()
    }

    /// The URLs requested since the last call.
    pub fn requests(&self) -> Vec<String> {
        let event =
            |entry: Value| serde_json::from_str::<Value>(entry["message"].as_str().unwrap()).unwrap()["message"].take();
        let sent = self
            .read_log("performance")
            .into_iter()
            .map(event)
            .filter(|event| event["method"] == "Network.requestWillBeSent");
        sent.map(|event| event["params"]["request"]["url"].as_str().unwrap().to_owned()).collect()
    }

    fn read_log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.send_request("se/log", json!({"type": kind}))).unwrap()
    }

    fn send_request(&self, command: &str, body: Value) -> Value {
        send_request(&format!("{}/{command}", self.session), body)
    }
}

fn send_request(url: &str, body: Value) -> Value {
    stemloop_store::install_crypto_provider();
    block_on(async {
        let request = reqwest::Client::new().post(url).header("content-type", "application/json");
        let response = request.body(body.to_string()).send().await.unwrap();
        let (status, bytes) = (response.status(), response.bytes().await.unwrap());
        assert!(status.is_success(), "{body}: {}", String::from_utf8_lossy(&bytes));
        serde_json::from_slice::<Value>(&bytes).unwrap()["value"].take()
    })
}
