//! The reasons why the gates of a run cannot be planned.

/// A failure of `plan_gates`. Unless it is transient, it fails the run.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(transparent)]
    Store(#[from] stemloop_store::Error),
    #[error("gate dataset {0} was not uploaded with the job")]
    MissingDataset(String),
    #[error("the near-duplicate search failed")]
    SearchFailed(#[source] tokio::task::JoinError),
    #[error("training the family classifier failed")]
    ClassifierFailed(#[source] tokio::task::JoinError),
}

impl PlanError {
    /// Whether a retry may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_transient())
    }
}
