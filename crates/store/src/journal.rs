//! The coordinator's own state, as a sequence of create-only objects. The latest entry is authoritative.
//!
//! The state is only the list of active runs, since results and checkpoints are objects of their own. So each entry is
//! a complete snapshot. A starting coordinator writes the next number, and a coordinator that finds a number that it
//! did not write is fenced.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stemloop_core::attempt::RunId;
use stemloop_core::device_class::DeviceClass;

use crate::contention::{UpdateError, retry_on_contention};
use crate::documents::{Document, encode_document};
use crate::error::{Error, ignore_corrupt};
use crate::layout::{self, JOURNAL};
use crate::storage::Storage;

/// The earlier entries are fallbacks in case the latest is corrupt.
const RETAINED_ENTRY_COUNT: usize = 8;

/// The active attempts, by [`stemloop_core::attempt::AttemptId::to_key`].
pub type ActiveRuns = BTreeMap<RunId, ActiveRun>;

/// What a restarted coordinator needs, besides the job, to resume an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveRun {
    /// The ID of the request that created the attempt.
    #[serde(rename = "submission")]
    pub submission_id: String,
    /// Its position in submission order.
    #[serde(rename = "turn")]
    pub queue_position: u64,
    /// The device class that it is pinned to; `None` until it gets a worker.
    #[serde(rename = "class")]
    pub device_class: Option<DeviceClass>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct JournalEntry {
    /// Makes the entries of two coordinators differ, so that a conditional write tells them apart.
    #[serde(rename = "author")]
    coordinator_id: String,
    runs: ActiveRuns,
}

impl Document for JournalEntry {
    const FORMAT: &'static str = "stemloop.journal";
}

/// The number of the journal's next entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalPosition(u64);

impl JournalPosition {
    pub(crate) async fn read(storage: &Storage) -> Result<Self, Error> {
        Ok(Self(storage.list_sequence_numbers(JOURNAL).await?.last().map_or(0, |number| number + 1)))
    }
}

/// The journal's only writer, until another coordinator opens it. See [`crate::Store::open_journal`].
pub struct Journal {
    storage: Storage,
    coordinator_id: String,
    next_number: u64,
}

impl Journal {
    pub(crate) async fn open(storage: &Storage, coordinator_id: &str) -> Result<(Self, ActiveRuns), Error> {
        retry_on_contention(|| Self::try_open(storage, coordinator_id)).await
    }

    async fn try_open(storage: &Storage, coordinator_id: &str) -> Result<(Self, ActiveRuns), UpdateError> {
        match Self::open_at(storage, coordinator_id, JournalPosition::read(storage).await?).await {
            // The previous coordinator appended another entry.
            Err(Error::Fenced) => Err(UpdateError::Contention),
            result => Ok(result?),
        }
    }

    pub(crate) async fn open_at(
        storage: &Storage,
        coordinator_id: &str,
        JournalPosition(next_number): JournalPosition,
    ) -> Result<(Self, ActiveRuns), Error> {
        let runs = read_active_runs(storage).await?;
        let mut journal = Self { storage: storage.clone(), coordinator_id: coordinator_id.to_owned(), next_number };
        journal.append(&runs).await?;
        Ok((journal, runs))
    }

    /// Appends a snapshot. After a failure, retry with the same `runs`, since the entry may have been written.
    pub async fn append(&mut self, runs: &ActiveRuns) -> Result<(), Error> {
        let backend = &self.storage.backend;
        let entry = JournalEntry { coordinator_id: self.coordinator_id.clone(), runs: runs.clone() };
        if !backend.create(&layout::get_sequence_path(JOURNAL, self.next_number), encode_document(&entry)).await? {
            return Err(Error::Fenced);
        }
        // The number may have been free only because a successor had already deleted its entry.
        let numbers = self.storage.list_sequence_numbers(JOURNAL).await?;
        if numbers.last() > Some(&self.next_number) {
            return Err(Error::Fenced);
        }
        for &number in numbers.iter().rev().skip(RETAINED_ENTRY_COUNT) {
            backend.delete(&layout::get_sequence_path(JOURNAL, number)).await?;
        }
        self.next_number += 1;
        Ok(())
    }

    /// Fails with [`Error::Fenced`] if another coordinator has opened the journal since this one.
    pub async fn check_not_fenced(&self) -> Result<(), Error> {
        let numbers = self.storage.list_sequence_numbers(JOURNAL).await?;
        if numbers.last() >= Some(&self.next_number) { Err(Error::Fenced) } else { Ok(()) }
    }
}

/// Reads the active runs of the latest valid entry, without taking over the journal.
pub(crate) async fn read_active_runs(storage: &Storage) -> Result<ActiveRuns, Error> {
    for &number in storage.list_sequence_numbers(JOURNAL).await?.iter().rev() {
        let path = layout::get_sequence_path(JOURNAL, number);
        if let Some(entry) = ignore_corrupt(storage.read_document::<JournalEntry>(&path).await)? {
            return Ok(entry.runs);
        }
    }
    Ok(ActiveRuns::new())
}
