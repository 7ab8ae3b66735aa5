//! Passes the teams of the access file to the scheduler, and audits changes of that file and of the token file.

use std::sync::Arc;
use std::time::Duration;

use stemloop_config::access::AccessConfig;
use stemloop_core::audit::AuditEvent;
use stemloop_scheduler::Event;

use crate::audit::AuditLog;
use crate::auth::Authenticator;
use crate::error::Error;
use crate::scheduler_client::SchedulerClient;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Sends the current limits at once. The returned future sends each change, and records it in the audit log.
pub(crate) fn watch_access_files(
    authenticator: Authenticator,
    scheduler: SchedulerClient,
    audit_log: AuditLog,
) -> impl Future<Output = Error> {
    let send_limits = move |config: &AccessConfig| {
        let limits = config.teams.iter().map(|(name, team)| (name.clone(), team.limits)).collect();
        scheduler.send_event(Event::TeamsChanged(limits));
    };
    let mut config = authenticator.get_config();
    send_limits(&config);
    let mut token_revision = authenticator.get_token_revision();
    async move {
        let record_reload = |target: &str| {
            audit_log.record_event(AuditEvent {
                action: "reload".into(),
                target: Some(target.into()),
                ..AuditEvent::default()
            });
        };
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let previous_config = std::mem::replace(&mut config, authenticator.get_config());
            if !Arc::ptr_eq(&previous_config, &config) {
                send_limits(&config);
                record_reload("the access file");
            }
            if std::mem::replace(&mut token_revision, authenticator.get_token_revision()) != token_revision {
                record_reload("the token file");
            }
        }
    }
}
