//! The metadata of a submission.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::attempt::get_first_attempt;

const MAX_TAGS: usize = 32;
const MAX_TAG_LENGTH: usize = 64;

/// A list of tags is invalid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TagError {
    /// There are this many tags, which exceeds the limit.
    #[error("a run may have at most {MAX_TAGS} tags, and this has {0}")]
    TooMany(usize),
    /// The tag with this index is empty or too long, or has a forbidden character.
    #[error("tag {} must have 1 to {MAX_TAG_LENGTH} characters, and no whitespace or control character", .0 + 1)]
    Invalid(usize),
}

/// Checks the number and the form of `tags`.
pub fn validate_tags(tags: &[String]) -> Result<(), TagError> {
    if tags.len() > MAX_TAGS {
        return Err(TagError::TooMany(tags.len()));
    }
    let is_invalid = |tag: &String| {
        !(1..=MAX_TAG_LENGTH).contains(&tag.chars().count())
            || tag.contains(|character: char| character.is_whitespace() || character.is_control())
    };
    tags.iter().position(is_invalid).map_or(Ok(()), |index| Err(TagError::Invalid(index)))
}

/// Who submitted a job, when, and from which inputs. It affects neither the run ID nor any result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The number of the attempt within its run; 0 until the job is submitted.
    #[serde(default = "get_first_attempt")]
    pub attempt: u32,
    /// The name of the user who submitted the job.
    pub submitter: String,
    /// The Unix timestamp of the submission, in seconds.
    pub submitted_at: u64,
    /// The commit of the repository that holds the experiment file, if there is one.
    pub git_commit: Option<String>,
    /// The data sources that were read.
    pub sources: Vec<SourceDigest>,
    /// The preparation report: the records that were kept and dropped, and the leaks between splits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_notes: Vec<String>,
    /// The experiment's tags.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// The team whose limits apply to the job, and which is charged for it. The coordinator sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
}

/// Identifies the content of one data source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceDigest {
    /// The source's path or URL, without credentials.
    pub name: String,
    /// The number of records that were read.
    #[serde(rename = "records")]
    pub record_count: usize,
    /// The digest of the parsed records, which does not depend on the file format.
    pub sha256: Digest,
}
