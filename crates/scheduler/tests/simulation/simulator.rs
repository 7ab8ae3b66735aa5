//! Advances the scheduler, the mock workers, their connections and the store in ticks of virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use stemloop_core::access::LimitsByTeam;
use stemloop_core::architecture::Precision;
use stemloop_core::attempt::RunId;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::protocol::{Heartbeat, Task, WorkerInfo};
use stemloop_core::results::StageResult;
use stemloop_core::stage::StageKey;
use stemloop_core::status::RunStatus;
use stemloop_core::telemetry::DeviceUsage;
use stemloop_core::usage::{DailyUsage, DeviceTime};
use stemloop_scheduler::policy::gates::GatePlan;
use stemloop_scheduler::{Command, Counters, Event, QueueEntry, Scheduler, SchedulerConfig, StorePaths, WorkerId};

use crate::device::TICKS_PER_SECOND;
use crate::host::{Connection, Host, Network};
use crate::worker::SharedState;

/// A run that has not completed after this many ticks fails its test.
const MAX_TICKS: u64 = 4 * 3600 * TICKS_PER_SECOND;
/// The number of simulator ticks per `Event::Tick`.
const SCHEDULER_TICK_INTERVAL: u64 = 4;
/// How long a worker still executes tasks after a device error.
const DEVICE_ERROR_EXIT_TICKS: u64 = 10;

pub struct Simulator {
    pub rng: Rng,
    pub tick: u64,
    pub hosts: Vec<Host>,
    pub shared: SharedState,
    pub network: Network,
    /// Whether each host has its own GPU.
    pub has_gpus: bool,
    /// Whether to call `Scheduler::assert_invariants` after each store request and each stage failure.
    pub checks_invariants: bool,
    /// The run that the simulator was created with. Others may be submitted later.
    pub main_run: RunId,
    /// The stage results in the store.
    pub stage_results: BTreeMap<StageKey, Arc<StageResult>>,
    /// The final statuses in the store.
    pub final_statuses: BTreeMap<RunId, RunStatus>,
    /// The reason for each permanent disconnection.
    pub permanent_evictions: Vec<String>,
    /// The response to every `PlanGates`. A promotion is stale unless it expects this plan's `alias_version`.
    pub gate_plan: Arc<GatePlan>,
    log_messages: Vec<String>,
    team_limits: LimitsByTeam,
    /// The stored usage of each coordinator process. No test spans two days.
    usage: Vec<Option<DailyUsage>>,
    /// `None` while the coordinator is down.
    scheduler: Option<Scheduler>,
    journal: BTreeMap<RunId, (Arc<Job>, QueueEntry)>,
    /// They complete in random order, at most one per tick.
    store_requests: Vec<Command>,
    last_id: u64,
}

impl Simulator {
    /// Starts a coordinator and `worker_count` CPU workers, and submits `job`.
    pub fn new(job: Job, worker_count: usize, seed: u64) -> Self {
        let mut simulator = Self {
            rng: Rng::with_seed(seed),
            tick: 0,
            hosts: (0..worker_count).map(|_| Host::default()).collect(),
            shared: SharedState::default(),
            network: Network::default(),
            has_gpus: false,
            checks_invariants: true,
            main_run: job.compute_run_id(),
            stage_results: BTreeMap::new(),
            final_statuses: BTreeMap::new(),
            permanent_evictions: Vec::new(),
            gate_plan: Arc::default(),
            log_messages: Vec::new(),
            team_limits: LimitsByTeam::new(),
            usage: Vec::new(),
            scheduler: None,
            journal: BTreeMap::new(),
            store_requests: Vec::new(),
            last_id: 0,
        };
        simulator.start_coordinator();
        simulator.submit_job(job);
        simulator
    }

    /// Gives each host a GPU. Call it before the first tick.
    pub fn with_gpus(self) -> Self {
        Self { has_gpus: true, ..self }
    }

    pub fn get_scheduler(&self) -> &Scheduler {
        self.scheduler.as_ref().expect("the coordinator is running")
    }

    pub fn get_counters(&self) -> Counters {
        self.get_scheduler().get_counters()
    }

    /// Returns the status of the main run, while a coordinator has it in memory.
    pub fn get_status(&self) -> Option<RunStatus> {
        self.get_run_status(&self.main_run)
    }

    pub fn get_run_status(&self, run: &RunId) -> Option<RunStatus> {
        Some(self.scheduler.as_ref()?.get_run_snapshot(run)?.to_status())
    }

    /// Returns whether any coordinator has logged a message that contains `text`.
    pub fn has_logged(&self, text: &str) -> bool {
        self.log_messages.iter().any(|message| message.contains(text))
    }

    /// Returns the number of workers of each running stage, in ascending order.
    pub fn list_group_sizes(&self) -> Vec<usize> {
        let mut sizes = BTreeMap::<_, usize>::new();
        for worker in self.get_scheduler().list_workers().into_iter().filter(|worker| worker.stage.is_some()) {
            *sizes.entry((worker.runs, worker.stage)).or_default() += 1;
        }
        let mut sizes: Vec<usize> = sizes.into_values().collect();
        sizes.sort_unstable();
        sizes
    }

    /// Returns the number of workers of each of `runs`.
    pub fn count_run_workers<const N: usize>(&self, runs: [&RunId; N]) -> [usize; N] {
        let workers = self.get_scheduler().list_workers();
        runs.map(|run| workers.iter().filter(|worker| worker.runs.contains(run)).count())
    }

    /// Returns the stored usage of `team`, or of all accounts.
    pub fn sum_usage(&self, team: Option<&str>) -> DeviceTime {
        let accounts = self.usage.iter().flatten().flat_map(|usage| &usage.accounts);
        let mut total = DeviceTime::default();
        for (_, time) in accounts.filter(|(account, _)| team.is_none() || account.team.as_deref() == team) {
            total += *time;
        }
        total
    }

    /// Sets the limits of this coordinator and of later ones.
    pub fn set_team_limits(&mut self, limits: LimitsByTeam) {
        self.team_limits = limits.clone();
        self.deliver_event(Event::TeamsChanged(limits));
    }

    pub fn submit_job(&mut self, job: Job) -> RunId {
        let id = self.generate_id();
        let run = job.compute_run_id();
        let entry = QueueEntry { submission_id: id.to_string(), queue_position: id, device_class: None };
        let (job, entry) = self.journal.entry(run.clone()).or_insert((Arc::new(job), entry)).clone();
        self.final_statuses.remove(&run);
        self.deliver_event(Event::RunSubmitted { job, entry });
        run
    }

    pub fn advance_seconds(&mut self, seconds: u64) {
        for _ in 0..seconds * TICKS_PER_SECOND {
            self.advance_tick();
        }
    }

    /// Advances until the main run has completed, and returns its final status. Calls `before_tick` before each tick.
    pub fn run_to_completion(&mut self, mut before_tick: impl FnMut(&mut Self)) -> RunStatus {
        while !self.final_statuses.contains_key(&self.main_run) {
            assert!(self.tick < MAX_TICKS, "the run has not completed: {:#?}", self.get_status());
            before_tick(self);
            self.advance_tick();
        }
        self.final_statuses[&self.main_run].clone()
    }

    pub fn advance_tick(&mut self) {
        self.tick += 1;
        let get_failed_stage_count =
            |simulator: &Self| Some(simulator.scheduler.as_ref()?.get_counters().stages_failed);
        let failed_stage_count = get_failed_stage_count(self);
        for host_index in 0..self.hosts.len() {
            self.advance_host(host_index);
        }
        let can_use_store = !self.shared.is_store_down && !self.store_requests.is_empty();
        let completes_request = can_use_store && self.rng.f64() >= self.network.delay_probability;
        if completes_request {
            let request = self.store_requests.swap_remove(self.rng.usize(..self.store_requests.len()));
            self.execute_store_request(request);
        }
        if self.tick.is_multiple_of(SCHEDULER_TICK_INTERVAL) {
            self.deliver_event(Event::Tick);
        }
        while let Some(command) = self.scheduler.as_mut().and_then(Scheduler::poll_command) {
            self.execute_command(command);
        }
        // Only these two can change a stage's outcome, and thereby a graph.
        if self.checks_invariants && (completes_request || get_failed_stage_count(self) != failed_stage_count) {
            self.get_scheduler().assert_invariants();
        }
    }

    pub fn deliver_event(&mut self, event: Event) {
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.handle_event(Duration::from_millis(self.tick * 1000 / TICKS_PER_SECOND), event);
        }
    }

    /// Kills a worker and resets its connections. A new one starts after `down_ticks`.
    pub fn crash_worker(&mut self, host_index: usize, down_ticks: u64) {
        self.hosts[host_index].worker.leave_process_group(&mut self.shared);
        self.reset_connection(host_index);
        self.power_off_host(host_index, down_ticks);
    }

    /// Like [`Self::crash_worker`], but neither the coordinator nor the worker's peers are notified.
    pub fn power_off_host(&mut self, host_index: usize, down_ticks: u64) {
        let host = &mut self.hosts[host_index];
        *host = Host {
            down_until: self.tick + down_ticks,
            device_class: host.device_class,
            libtorch_version: host.libtorch_version,
            ..Host::default()
        };
    }

    /// Ends a worker's connection to the coordinator. The worker keeps its state and reconnects.
    pub fn reset_connection(&mut self, host_index: usize) {
        let host = &mut self.hosts[host_index];
        host.worker.task = None;
        if let Some(connection) = host.connection.take() {
            self.deliver_event(Event::WorkerDisconnected { worker: connection.id, is_graceful: false });
        }
    }

    /// Returns whether a coordinator was running.
    pub fn kill_coordinator(&mut self) -> bool {
        self.store_requests.clear();
        for connection in self.hosts.iter_mut().filter_map(|host| host.connection.as_mut()) {
            connection.to_worker.push_back(None);
        }
        self.scheduler.take().is_some()
    }

    /// Starts a coordinator that resumes the runs in the journal, unless one is running.
    pub fn start_coordinator(&mut self) {
        if self.scheduler.is_some() {
            return;
        }
        let store = StorePaths {
            url: "/store".into(),
            get_stage_path: |key| format!("stages/{key}.json"),
            get_model_set_path: |name| format!("models/{name}.json"),
        };
        let incarnation = self.generate_id().to_string();
        let checkpoint_interval = Duration::from_millis(700);
        self.scheduler = Some(Scheduler::new(SchedulerConfig { store, incarnation, checkpoint_interval }));
        self.deliver_event(Event::TeamsChanged(self.team_limits.clone()));
        self.deliver_event(Event::UsageRestored(self.usage.iter().flatten().cloned().collect()));
        self.usage.push(None);
        for (job, entry) in self.journal.clone().into_values() {
            self.deliver_event(Event::RunSubmitted { job, entry });
        }
    }

    fn advance_host(&mut self, host_index: usize) {
        let tick = self.tick;
        let host = &mut self.hosts[host_index];
        if host.down_until.max(host.frozen_until) > tick {
            return;
        }
        if let Some(tick_count) = &mut host.worker.ticks_since_device_error {
            *tick_count += 1;
            if *tick_count > DEVICE_ERROR_EXIT_TICKS {
                return self.crash_worker(host_index, 1);
            }
        }
        let is_hung = host.hung_until > tick;
        let is_working = !is_hung && self.rng.f64() >= self.network.delay_probability;
        let is_partitioned = host.peers_unreachable_until > tick;
        let result = is_working.then(|| host.worker.poll_task(&mut self.shared, is_partitioned)).flatten();
        let Some(connection) = &mut host.connection else { return self.connect_worker(host_index) };
        connection.to_coordinator.extend(result.map(|result| Event::TaskCompleted { worker: connection.id, result }));
        if tick.is_multiple_of(TICKS_PER_SECOND) {
            let heartbeat = Heartbeat {
                progress_counter: host.worker.progress_counter,
                blocked_on_collective: host.worker.blocked_on_collective && !is_hung,
                device_usage: Some(DeviceUsage {
                    utilization: Some(0.5),
                    memory_used_bytes: Some(1000 * (host_index as u64 + 1)),
                    memory_total_bytes: Some(80_000),
                }),
            };
            connection.to_coordinator.push_back(Event::Heartbeat { worker: connection.id, heartbeat });
        }
        if host.coordinator_unreachable_until <= tick {
            self.exchange_messages(host_index);
        }
    }

    fn exchange_messages(&mut self, host_index: usize) {
        let Self { network, rng, shared, hosts, .. } = self;
        let host = &mut hosts[host_index];
        let Some(connection) = &mut host.connection else { return };
        let counts = &mut shared.fault_counts;
        let events: Vec<Event> =
            std::iter::from_fn(|| network.receive_message(&mut connection.to_coordinator, rng, counts)).collect();
        let message = network.receive_message(&mut connection.to_worker, rng, counts);
        let is_closed = matches!(message, Some(None));
        if let Some(task) = message.flatten().filter(|task| task.id > connection.last_task_id) {
            connection.last_task_id = task.id;
            host.worker.task = Some(task);
        }
        for event in events {
            self.deliver_event(event);
        }
        if is_closed {
            self.reset_connection(host_index);
        }
    }

    fn connect_worker(&mut self, host_index: usize) {
        let host = &self.hosts[host_index];
        let is_exiting = host.worker.ticks_since_device_error.is_some();
        let is_blocked = host.coordinator_unreachable_until.max(host.hung_until) > self.tick;
        if self.scheduler.is_none() || is_exiting || is_blocked {
            return;
        }
        let name = host.device_class.into();
        let info = WorkerInfo {
            name: format!("w{host_index}"),
            device_class: DeviceClass {
                name,
                libtorch_name: Some(format!("{}/libtorch-{}", host.device_class, host.libtorch_version)),
                is_gpu: self.has_gpus,
                precision: Precision::Float32,
            },
            gpu_uuid: self.has_gpus.then(|| format!("gpu-{host_index}")),
            supports_nccl: self.has_gpus && !host.is_mig_instance,
            pool: None,
            rendezvous_address: String::new(),
            loaded_stage_key: host.worker.stage.as_ref().map(|stage| stage.key),
        };
        let id = WorkerId(self.generate_id());
        self.hosts[host_index].connection = Some(Connection::new(id));
        self.deliver_event(Event::WorkerConnected { worker: id, info: Arc::new(info) });
    }

    fn execute_command(&mut self, command: Command) {
        match command {
            Command::SendTask { worker, task } => _ = self.send_to_worker(worker, Some(task)),
            Command::DisconnectWorker { worker, reason, permanent } => {
                if let Some(host_index) = self.send_to_worker(worker, None).filter(|_| permanent) {
                    self.permanent_evictions.push(reason);
                    self.crash_worker(host_index, 1);
                }
            }
            Command::Log { entry, .. } => self.log_messages.push(entry.message),
            // Each save supersedes the earlier ones, so an outage only delays the totals.
            Command::SaveUsage(_) if self.shared.is_store_down => {}
            Command::SaveUsage(usage) => *self.usage.last_mut().expect("a coordinator has started") = Some(usage),
            Command::SendNotice { .. } => {}
            request => self.store_requests.push(request),
        }
    }

    fn execute_store_request(&mut self, request: Command) {
        match request {
            Command::LoadStageResult { key, skip_verification_for } => {
                let is_valid = |result: &&Arc<StageResult>| {
                    skip_verification_for.is_some() || self.shared.blobs.contains_key(&result.model.weights)
                };
                let result = Ok(self.stage_results.get(&key).filter(is_valid).cloned());
                self.deliver_event(Event::StageResultLoaded { key, result });
            }
            Command::SaveStageResult { key, result } => {
                self.stage_results.insert(key, result);
                self.shared.checkpoints.remove(&key);
                self.deliver_event(Event::StageResultSaved { key, error: None });
            }
            Command::PinDeviceClass { run, device_class } => {
                if let Some((_, entry)) = self.journal.get_mut(&run) {
                    entry.device_class = Some(device_class);
                }
            }
            Command::PlanGates { run, .. } => {
                self.deliver_event(Event::GatesPlanned { run, plan: Ok(self.gate_plan.clone()) });
            }
            Command::FinalizeRun(completion) => {
                let run = completion.status.run_id.clone();
                let expected_version = completion.artifacts.and_then(|artifacts| artifacts.promotion?.expected_version);
                if expected_version.is_some_and(|version| version != self.gate_plan.alias_version) {
                    return self.deliver_event(Event::AliasChanged { run });
                }
                self.journal.remove(&run);
                self.final_statuses.insert(run.clone(), completion.status);
                self.deliver_event(Event::RunFinalized { run, error: None });
            }
            other => panic!("{other:?} is not a store request"),
        }
    }

    /// Queues `message` on the connection `worker`, and returns its host's index; `None` if the connection has ended.
    fn send_to_worker(&mut self, worker: WorkerId, message: Option<Task>) -> Option<usize> {
        let has_connection = |host: &Host| host.connection.as_ref().is_some_and(|connection| connection.id == worker);
        let host_index = self.hosts.iter().position(has_connection)?;
        self.hosts[host_index].connection.as_mut()?.to_worker.push_back(message);
        Some(host_index)
    }

    fn generate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
