//! Converts the statuses and summaries of attempts.

use stemloop_core::attempt::RunId;
use stemloop_core::status::{GateStatus, Registration, RunState, RunStatus, RunSummary};

use super::error::ConversionError;
use super::field::{
    Result, build_list, convert_field, convert_list, convert_optional, convert_required, require_field,
};
use crate::generated as proto;
use crate::generated::run_state::{Ended, Running, State, Waiting};

/// The fields of a status or summary that the `RunState` message holds.
struct StateFields {
    state: RunState,
    /// Always `None` while the attempt is running.
    reason: Option<String>,
    /// Always `None` until the state is terminal.
    ended_at: Option<u64>,
}

impl From<StateFields> for proto::RunState {
    fn from(StateFields { state, reason, ended_at }: StateFields) -> Self {
        let state = match state {
            RunState::Waiting => State::Waiting(Waiting { reason }),
            RunState::Running => State::Running(Running {}),
            RunState::Done => State::Done(Ended { reason, ended_at }),
            RunState::Failed => State::Failed(Ended { reason, ended_at }),
            RunState::GateFailed => State::GateFailed(Ended { reason, ended_at }),
            RunState::Cancelled => State::Cancelled(Ended { reason, ended_at }),
            RunState::Interrupted => State::Interrupted(Ended { reason, ended_at }),
        };
        Self { state: Some(state) }
    }
}

impl TryFrom<proto::RunState> for StateFields {
    type Error = ConversionError;

    fn try_from(message: proto::RunState) -> Result<Self> {
        let build_terminal = |state, Ended { reason, ended_at }| Self { state, reason, ended_at };
        Ok(match require_field("state", message.state)? {
            State::Waiting(Waiting { reason }) => Self { state: RunState::Waiting, reason, ended_at: None },
            State::Running(Running {}) => Self { state: RunState::Running, reason: None, ended_at: None },
            State::Done(ended) => build_terminal(RunState::Done, ended),
            State::Failed(ended) => build_terminal(RunState::Failed, ended),
            State::GateFailed(ended) => build_terminal(RunState::GateFailed, ended),
            State::Cancelled(ended) => build_terminal(RunState::Cancelled, ended),
            State::Interrupted(ended) => build_terminal(RunState::Interrupted, ended),
        })
    }
}

impl From<&RunStatus> for proto::RunStatus {
    fn from(value: &RunStatus) -> Self {
        let RunStatus {
            ref run_id,
            attempt,
            state,
            ref reason,
            ended_at,
            remaining_seconds,
            ref model,
            ref report,
            ref device_class,
            ref code_version,
            ref stages,
            ref gates,
            ref trials,
            ref registration,
            ref tags,
            ref submitter,
            priority,
            submitted_at,
            device_seconds,
        } = *value;
        Self {
            run: run_id.to_string(),
            attempt,
            state: Some(StateFields { state, reason: reason.clone(), ended_at }.into()),
            remaining_seconds,
            model: model.clone(),
            report: report.clone(),
            device_class: device_class.clone(),
            code_version: code_version.clone(),
            stages: build_list(stages),
            gates: build_list(gates),
            trials: build_list(trials),
            registration: registration.as_ref().map(Into::into),
            tags: tags.clone(),
            submitter: submitter.clone(),
            priority,
            submitted_at,
            device_seconds: Some(device_seconds),
        }
    }
}

impl TryFrom<proto::RunStatus> for RunStatus {
    type Error = ConversionError;

    fn try_from(message: proto::RunStatus) -> Result<Self> {
        let StateFields { state, reason, ended_at } = convert_required("state", message.state)?;
        Ok(Self {
            run_id: RunId(message.run),
            attempt: message.attempt,
            state,
            reason,
            ended_at,
            remaining_seconds: message.remaining_seconds,
            model: message.model,
            report: message.report,
            device_class: message.device_class,
            code_version: message.code_version,
            stages: convert_list("stages", message.stages)?,
            gates: convert_list("gates", message.gates)?,
            trials: convert_list("trials", message.trials)?,
            registration: convert_optional("registration", message.registration)?,
            tags: message.tags,
            submitter: message.submitter,
            priority: message.priority,
            submitted_at: message.submitted_at,
            device_seconds: require_field("device_seconds", message.device_seconds)?,
        })
    }
}

impl From<&RunSummary> for proto::RunSummary {
    fn from(value: &RunSummary) -> Self {
        let RunSummary {
            ref run_id,
            attempt,
            state,
            ref reason,
            ended_at,
            ref tags,
            ref submitter,
            priority,
            submitted_at,
            done_stage_count,
            stage_count,
            valid_f1,
            test_f1,
            device_seconds,
            ref version,
        } = *value;
        Self {
            run: run_id.to_string(),
            attempt,
            state: Some(StateFields { state, reason: reason.clone(), ended_at }.into()),
            tags: tags.clone(),
            submitter: submitter.clone(),
            priority,
            submitted_at,
            done_stage_count: done_stage_count as u64,
            stage_count: stage_count as u64,
            valid_f1,
            test_f1,
            device_seconds: Some(device_seconds),
            version: version.clone(),
        }
    }
}

impl TryFrom<proto::RunSummary> for RunSummary {
    type Error = ConversionError;

    fn try_from(message: proto::RunSummary) -> Result<Self> {
        let StateFields { state, reason, ended_at } = convert_required("state", message.state)?;
        Ok(Self {
            run_id: RunId(message.run),
            attempt: message.attempt,
            state,
            reason,
            ended_at,
            tags: message.tags,
            submitter: message.submitter,
            priority: message.priority,
            submitted_at: message.submitted_at,
            done_stage_count: convert_field("done_stage_count", message.done_stage_count)?,
            stage_count: convert_field("stage_count", message.stage_count)?,
            valid_f1: message.valid_f1,
            test_f1: message.test_f1,
            device_seconds: require_field("device_seconds", message.device_seconds)?,
            version: message.version,
        })
    }
}

impl From<&GateStatus> for proto::GateStatus {
    fn from(value: &GateStatus) -> Self {
        let GateStatus { ref gate, passed, ref detail, margin, ref champion } = *value;
        Self { gate: gate.clone(), passed, detail: detail.clone(), margin, champion: champion.clone() }
    }
}

impl TryFrom<proto::GateStatus> for GateStatus {
    type Error = ConversionError;

    fn try_from(message: proto::GateStatus) -> Result<Self> {
        let proto::GateStatus { gate, passed, detail, margin, champion } = message;
        Ok(Self { gate, passed, detail, margin, champion })
    }
}

impl From<&Registration> for proto::Registration {
    fn from(value: &Registration) -> Self {
        let Registration { ref version, ref alias, ref note, ref former_alias } = *value;
        Self { version: version.clone(), alias: alias.clone(), note: note.clone(), former_alias: former_alias.clone() }
    }
}

impl TryFrom<proto::Registration> for Registration {
    type Error = ConversionError;

    fn try_from(message: proto::Registration) -> Result<Self> {
        Ok(Self {
            version: message.version,
            alias: message.alias,
            note: message.note,
            former_alias: message.former_alias,
        })
    }
}
