//! The body of a webhook call, in each receiver's format.

use reqwest::Url;
use serde_json::{Value, json};
use stemloop_core::status::RunStatus;

/// The kind of receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum WebhookFormat {
    /// Any program. It gets the run's outcome as JSON fields.
    Json,
    /// A Slack incoming webhook.
    Slack,
    /// A Microsoft Teams workflow or incoming webhook, which requires an Adaptive Card.
    Teams,
    /// A Google Chat incoming webhook, which rejects unknown fields.
    GoogleChat,
}

impl WebhookFormat {
    /// Returns the format that the host of `url` requires.
    pub fn from_url(url: &Url) -> Self {
        const TEAMS_DOMAINS: [&str; 3] = [".api.powerplatform.com", ".logic.azure.com", ".webhook.office.com"];
        match url.host_str().unwrap_or_default() {
            // Slack's workflow triggers have other paths, and take any fields as variables.
            "hooks.slack.com" | "hooks.slack-gov.com" if url.path().starts_with("/services/") => Self::Slack,
            "chat.googleapis.com" => Self::GoogleChat,
            host if TEAMS_DOMAINS.iter().any(|domain| host.ends_with(domain)) => Self::Teams,
            _ => Self::Json,
        }
    }

    pub(super) fn create_payload(self, status: &RunStatus) -> Value {
        let state_text = status.state.to_string().replace('_', " ");
        let version_text = status.registration.as_ref().map(|registration| format!(", as {}", registration.version));
        // Chat services interpret markup, so the text interpolates only identifiers.
        let text = format!("stemloop run {} is {state_text}{}", status.run_id, version_text.unwrap_or_default());
        match self {
            Self::Json => json!({
                "text": text,
                "run": status.run_id,
                "attempt": status.attempt,
                "state": status.state,
                "reason": status.reason,
                "model": status.model,
                "gates": status.gates,
                "registered": status.registration,
                "submitter": status.submitter,
            }),
            Self::Slack => json!({"text": text, "mrkdwn": false}),
            Self::GoogleChat => json!({"text": text}),
            Self::Teams => {
                let card = json!({
                    "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                    "type": "AdaptiveCard",
                    "version": "1.2",
                    "body": [{"type": "TextBlock", "text": text, "wrap": true}],
                });
                let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card});
                json!({"type": "message", "attachments": [attachment]})
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_selects_the_format() {
        for (url, expected) in [
            ("https://hooks.slack.com/services/T/B/X", WebhookFormat::Slack),
            ("https://hooks.slack.com/triggers/T/1/X", WebhookFormat::Json),
            ("https://chat.googleapis.com/v1/spaces/A/messages?key=K", WebhookFormat::GoogleChat),
            ("https://a.b.environment.api.powerplatform.com:443/powerautomate", WebhookFormat::Teams),
            ("https://chat.googleapis.com.example.com/", WebhookFormat::Json),
        ] {
            assert_eq!(WebhookFormat::from_url(&url.parse().unwrap()), expected, "{url}");
        }
    }
}
