//! The webhook calls that have not succeeded yet, which a restarted coordinator resumes.

use bytes::Bytes;
use stemloop_core::attempt::AttemptId;

use crate::error::Error;
use crate::layout::NOTIFICATIONS;
use crate::storage::Storage;

/// A pending call of a webhook. Its body is derived from the attempt's final status.
#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    /// The attempt that has ended.
    pub attempt: AttemptId,
    /// The webhook's name, which is an identifier.
    pub webhook_name: String,
}

impl Notification {
    fn get_path(&self) -> String {
        format!("{NOTIFICATIONS}/{}/{}", self.attempt, self.webhook_name)
    }

    fn parse_path(path: &str) -> Option<Self> {
        let (attempt, webhook_name) = path.split_once('/')?.1.split_once('/')?;
        Some(Self { attempt: AttemptId::parse(attempt)?, webhook_name: webhook_name.to_owned() })
    }
}

/// One empty object for each [`Notification`].
#[derive(Clone, Copy)]
pub struct NotificationStore<'a>(pub(crate) &'a Storage);

impl NotificationStore<'_> {
    /// Records that `notification` is pending.
    pub async fn add_notification(self, notification: &Notification) -> Result<(), Error> {
        self.0.backend.put(&notification.get_path(), Bytes::new()).await
    }

    /// Records that `notification` was delivered or abandoned.
    pub async fn remove_notification(self, notification: &Notification) -> Result<(), Error> {
        self.0.backend.delete(&notification.get_path()).await
    }

    /// Lists the pending notifications.
    pub async fn list_notifications(self) -> Result<Vec<Notification>, Error> {
        let objects = self.0.backend.list(NOTIFICATIONS).await?;
        Ok(objects.iter().filter_map(|object| Notification::parse_path(&object.path)).collect())
    }
}
