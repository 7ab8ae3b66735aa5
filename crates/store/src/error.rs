//! Store errors, grouped by how a caller can react to them.

use std::path::PathBuf;
use std::sync::Arc;

use stemloop_core::Digest;
use stemloop_core::attempt::AttemptId;
use stemloop_core::error::format_error_chain;
use stemloop_core::registry_target::{Alias, LATEST};

use crate::builtin::{BUILTIN_MODEL, BuiltinModel};

/// An underlying error. It is shared, so that [`Error`] can be cloned.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// A failed store operation.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A transient failure: the same request may succeed later.
    #[error("the store is unreachable")]
    Unreachable(#[source] Cause),
    /// The backend rejected the request, and a retry will not change that.
    #[error("the store refused the request")]
    Rejected(#[source] Cause),
    /// The backend has no free space or quota.
    #[error("the store's disk is full")]
    StorageFull(#[source] Cause),
    /// The store's URL or credentials, or a name in the request, are invalid.
    #[error(transparent)]
    InvalidConfig(#[from] InvalidConfigError),
    /// A name does not resolve.
    #[error(transparent)]
    NotFound(#[from] NotFoundError),
    /// A concurrent change violated a precondition of the request.
    #[error(transparent)]
    Conflict(#[from] ConflictError),
    /// Something depends on the object that was to be deleted or replaced.
    #[error(transparent)]
    InUse(#[from] InUseError),
    /// An object failed verification, or a required one is missing.
    #[error("{path} is corrupt")]
    Corrupt {
        /// The object's path in the store, or the name of an export file.
        path: String,
        /// The check that failed.
        source: Corruption,
    },
    /// A later release wrote the object.
    #[error("{path} has format version {version}, which needs a later stemloop")]
    UnsupportedVersion {
        /// The object's path in the store, or the name of an export file.
        path: String,
        /// The object's format version.
        version: u32,
    },
    /// Another coordinator has opened the journal.
    #[error("another coordinator has taken over this store")]
    Fenced,
}

impl Error {
    /// Creates an [`Error::Unreachable`].
    pub fn unreachable(cause: impl Into<BoxedError>) -> Self {
        Self::Unreachable(cause.into().into())
    }

    /// Creates an [`Error::Rejected`].
    pub fn rejected(cause: impl Into<BoxedError>) -> Self {
        Self::Rejected(cause.into().into())
    }

    /// Creates an [`Error::StorageFull`].
    pub fn storage_full(cause: impl Into<BoxedError>) -> Self {
        Self::StorageFull(cause.into().into())
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }

    /// Whether the user must change the request.
    pub fn is_invalid_input(&self) -> bool {
        matches!(self, Self::InvalidConfig(_) | Self::NotFound(_) | Self::InUse(_) | Self::UnsupportedVersion { .. })
    }

    pub(crate) fn corrupt(path: &str, source: Corruption) -> Self {
        Self::Corrupt { path: path.to_owned(), source }
    }

    pub(crate) fn malformed(path: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::corrupt(path, Corruption::Malformed(Arc::new(cause)))
    }
}

/// Logs a corrupt object and treats it as absent. Use it for objects that can be computed again.
pub fn ignore_corrupt<T>(result: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error @ Error::Corrupt { .. }) => {
            tracing::warn!("{}; continuing without it", format_error_chain(&error));
            Ok(None)
        }
        other => other,
    }
}

/// Why an object is corrupt.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Corruption {
    /// Another object refers to it, but it does not exist.
    #[error("it is missing")]
    Missing,
    /// Its content does not match its SHA-256 digest.
    #[error("its checksum does not match its content")]
    ChecksumMismatch,
    /// It cannot be decoded.
    #[error("it cannot be decoded")]
    Malformed(#[source] Cause),
    /// It is another kind of document.
    #[error("its format is {actual}, expected {expected}")]
    WrongFormat {
        /// The format in its envelope.
        actual: String,
        /// The format that its path implies.
        expected: &'static str,
    },
    /// It is a valid graph, but the network that refers to it describes it incorrectly.
    #[error("its parameter count or its inputs differ from those of the network that refers to it")]
    GraphMismatch,
    /// It is a valid model set, but not the one that its name or registered version identifies.
    #[error("it holds another model set, with digest {actual}")]
    WrongModelSet {
        /// The digest of its content.
        actual: Digest,
    },
}

/// An invalid store URL, credential or name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum InvalidConfigError {
    /// An `s3://` URL has no bucket.
    #[error("`{0}` is not a store URL: it has no bucket")]
    MissingBucket(String),
    /// A URL's scheme is neither `s3` nor `file`.
    #[error(
        "`{0}` is not a store URL: give a directory or s3://bucket/prefix, and a server's address in AWS_ENDPOINT_URL"
    )]
    UnsupportedScheme(String),
    /// A local path cannot be made absolute.
    #[error("`{url}` is not a store URL")]
    InvalidDirectory {
        /// The text that was parsed.
        url: String,
        /// The operating system's error.
        source: Arc<std::io::Error>,
    },
    /// `object_store` rejected an object path or a client option.
    #[error(transparent)]
    Client(Cause),
    /// Only some of a credential provider's variables are set.
    #[error("incomplete S3 credentials: {set_variable} is set without {}", .missing_variables.join(" and "))]
    IncompleteCredentials {
        /// One of the variables that are set.
        set_variable: String,
        /// The variables that the same provider also requires.
        missing_variables: Vec<String>,
    },
    /// No credential provider is configured.
    #[error(
        "no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
         or STEMLOOP_S3_INSTANCE_CREDENTIALS=true to use the machine's own role"
    )]
    MissingCredentials,
    /// A new name equals an existing one if case is ignored.
    #[error("{kind} `{name}` differs only in case from `{existing_name}`; nothing was changed")]
    NameCaseConflict {
        /// `model` or `alias`.
        kind: &'static str,
        /// The new name.
        name: String,
        /// The name that is in use.
        existing_name: String,
    },
    /// An alias's policy excludes a submitter's runs.
    #[error("`{submitter}` is not among the `promoters` in the policy of {alias}")]
    PromoterNotAllowed {
        /// The submitter of the run.
        submitter: String,
        /// The alias that the run requested.
        alias: Alias,
    },
}

/// A name that does not resolve. A `hint` is a suggestion for the user.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotFoundError {
    /// No attempt of that name has a job or a status.
    #[error("there is no run `{name}` in {store_url}; give RUN or RUN.ATTEMPT as `stemloop list` shows them")]
    StoredRun {
        /// The run or attempt.
        name: String,
        /// The store that was searched.
        store_url: String,
    },
    /// No listed attempt matches a name.
    #[error("there is no run {name}; {hint}")]
    ListedRun {
        /// The run, attempt or experiment.
        name: String,
        /// The closest names.
        hint: String,
    },
    /// A run exists, but has produced no model set.
    #[error("run {name} has no model set in {store_url}")]
    ModelSetOfRun {
        /// The run or attempt.
        name: String,
        /// The store that was searched.
        store_url: String,
    },
    /// A bare name matches no model set, attempt, run or experiment.
    #[error("there is no model set `{name}` in {store_url}; {hint}")]
    ModelSet {
        /// The bare name.
        name: String,
        /// The store that was searched.
        store_url: String,
        /// The closest names.
        hint: String,
    },
    /// No object exists at a full reference.
    #[error("there is no model at {0}")]
    Object(String),
    /// A reference is valid, but names nothing that can be deleted from this store.
    #[error("`{reference}` is not a model in {store_url}")]
    LocalModel {
        /// The model reference.
        reference: String,
        /// The store that was searched.
        store_url: String,
    },
    /// Several other submitters have different results under an experiment name.
    #[error("`{name}` is ambiguous; name a model set, such as {} or {}", .candidates[0], .candidates[1])]
    AmbiguousName {
        /// The experiment name.
        name: String,
        /// Two of the results, each as `SET from SUBMITTER`.
        candidates: [String; 2],
    },
    /// A registered model was named without a version or alias.
    #[error("`{0}` has versions; name one, as in {0}@{LATEST}")]
    MissingSelector(String),
    /// A `builtin:` reference names no built-in model.
    #[error("there is no `{0}`; the built-in model is {BUILTIN_MODEL}, with versions up to {latest}", latest = BuiltinModel::LATEST)]
    Builtin(String),
    /// A model set has no lineage document.
    #[error("only the whole model set of a run in this store has a lineage, and can be registered")]
    Lineage,
    /// The registry has no model of that name.
    #[error("there is no model `{name}` in the registry of {store_url}; {hint}")]
    RegisteredModel {
        /// The model's name.
        name: String,
        /// The store that was searched.
        store_url: String,
        /// The closest names.
        hint: String,
    },
    /// A registered model has no such version or alias.
    #[error("there is no {model}@{selector}; it has {choices}")]
    Version {
        /// The model's name.
        model: String,
        /// The version number or alias.
        selector: String,
        /// The model's versions and aliases.
        choices: String,
    },
    /// An alias has had only one version.
    #[error("{0} has no earlier version to roll back to")]
    RollbackTarget(Alias),
    /// The previous version of an alias has been deleted.
    #[error("{alias} cannot roll back to version {version}, which {deleted_by} has deleted")]
    DeletedRollbackTarget {
        /// The alias.
        alias: Alias,
        /// The number of the deleted version.
        version: u32,
        /// The author of the deletion.
        deleted_by: String,
    },
    /// An export file cannot be read.
    #[error("cannot read model {}", .path.display())]
    ExportFile {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        source: Arc<std::io::Error>,
    },
    /// A file is truncated, or another program wrote it.
    #[error("{0} is not a complete file from `stemloop export`")]
    InvalidExportFile(String),
    /// An export file was written without `--training-sequences`.
    #[error(
        "{0} lacks the sequences that it trained on; export it with --training-sequences, or name the model set in \
         its store"
    )]
    TrainingSequences(String),
}

/// A registry change whose precondition no longer holds.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConflictError {
    /// The alias points at another version than the caller expected.
    #[error("{alias} is at {}, not {}; nothing was changed", format_version(.actual), format_version(.expected))]
    AliasChanged {
        /// The alias.
        alias: Alias,
        /// Its current version, if any.
        actual: Option<u32>,
        /// The version that the caller read, if any.
        expected: Option<u32>,
    },
    /// The alias's policy changed after a run's gates were evaluated.
    #[error("the policy of {0} has changed; nothing was promoted")]
    PolicyChanged(Alias),
}

fn format_version(version: &Option<u32>) -> String {
    version.map_or("no version".into(), |number| format!("version {number}"))
}

/// Why an object cannot be deleted or replaced.
#[derive(Clone, Debug, thiserror::Error)]
pub enum InUseError {
    /// The attempt is still active.
    #[error("attempt {0} has not ended; cancel it first")]
    ActiveAttempt(AttemptId),
    /// A registered version or a promotion in progress refers to it.
    #[error("{name} is needed by {holder}")]
    Referenced {
        /// The attempt or model set.
        name: String,
        /// The version or promotion.
        holder: String,
    },
    /// A retained model set or an unfinished attempt was initialized from it.
    #[error("{name} is the parent of {child}")]
    Parent {
        /// The version or model set.
        name: String,
        /// The model set or attempt that depends on it.
        child: String,
    },
    /// An alias points at the version.
    #[error("{model}@{version} is the current version of {model}@{alias}")]
    CurrentVersion {
        /// The model's name.
        model: String,
        /// The version's number.
        version: u32,
        /// The alias's name.
        alias: String,
    },
    /// An alias would point at the version after its next rollback.
    #[error("{model}@{version} is the rollback target of {model}@{alias}")]
    RollbackTarget {
        /// The model's name.
        model: String,
        /// The version's number.
        version: u32,
        /// The alias's name.
        alias: String,
    },
    /// The content-addressed path holds another valid model set.
    #[error("{0} holds another model set; change the experiment's `name`")]
    PathCollision(String),
}
