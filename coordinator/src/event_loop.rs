//! The task that owns the [`Scheduler`]: it delivers events to it, and executes its commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use stemloop_core::attempt::AttemptId;
use stemloop_core::protocol::CoordinatorMessage;
use stemloop_core::usage::DailyUsage;
use stemloop_scheduler::{Command, CommandError, Event, Scheduler, WorkerId};
use stemloop_store::Store;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tonic::Status;

use crate::clock::get_unix_time;
use crate::gate_planner::{PlanError, plan_classified_set};
use crate::result_store::load_stage_result;
use crate::retry::{retry_while, retry_while_unreachable};
use crate::run_log::RunLogBuffer;
use crate::run_recorder::RecorderClient;
use crate::scheduler_client::{SchedulerClient, SchedulerInput, WorkerSender};

const TICK_INTERVAL: Duration = Duration::from_millis(200);
/// The maximum number of inputs between two polls of the scheduler, except at a tick.
const MAX_BATCH_SIZE: usize = 4096;
const MAX_CONCURRENT_STORE_COMMANDS: usize = 32;

/// Runs until it is dropped.
pub(crate) async fn run_event_loop(
    mut scheduler: Scheduler,
    mut input_rx: mpsc::UnboundedReceiver<SchedulerInput>,
    mut executor: CommandExecutor,
) -> ! {
    // The scheduler's time is monotonic: it ignores later changes of the wall clock.
    let start_unix_time = get_unix_time();
    let start_time = Instant::now();
    let mut ticker = tokio::time::interval(TICK_INTERVAL);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut inputs = Vec::new();
    let mut queries = Vec::new();
    loop {
        tokio::select! {
            _ = input_rx.recv_many(&mut inputs, MAX_BATCH_SIZE) => {}
            _ = ticker.tick() => {
                // Queued heartbeats precede the tick, or a delay of this loop would time out healthy workers.
                inputs.extend(std::iter::from_fn(|| input_rx.try_recv().ok()));
                inputs.push(SchedulerInput::Event(Event::Tick));
            }
        }
        for input in inputs.drain(..) {
            let event = match input {
                SchedulerInput::Query(query) => {
                    queries.push(query);
                    continue;
                }
                SchedulerInput::WorkerConnected { worker, info, sender } => {
                    executor.worker_senders.insert(worker, sender);
                    Event::WorkerConnected { worker, info }
                }
                SchedulerInput::Event(event) => event,
            };
            if let Event::WorkerDisconnected { worker, .. } = &event {
                executor.worker_senders.remove(worker);
            }
            scheduler.handle_event(start_unix_time + start_time.elapsed(), event);
        }
        while let Some(command) = scheduler.poll_command() {
            executor.execute_command(command);
        }
        for query in queries.drain(..) {
            query(&scheduler);
        }
        while executor.store_tasks.try_join_next().is_some() {}
    }
}

/// Executes the scheduler's commands without blocking the event loop.
pub(crate) struct CommandExecutor {
    store: Store,
    scheduler: SchedulerClient,
    recorder: RecorderClient,
    run_logs: Arc<RunLogBuffer>,
    /// Its receiver is dropped in a standalone coordinator, which stores no usage.
    usage_tx: mpsc::UnboundedSender<DailyUsage>,
    worker_senders: HashMap<WorkerId, WorkerSender>,
    /// The commands that access the store. They are aborted with the event loop.
    store_tasks: JoinSet<()>,
    store_permits: Arc<Semaphore>,
}

impl CommandExecutor {
    pub fn new(
        store: Store,
        scheduler: SchedulerClient,
        recorder: RecorderClient,
        run_logs: Arc<RunLogBuffer>,
        usage_tx: mpsc::UnboundedSender<DailyUsage>,
    ) -> Self {
        Self {
            store,
            scheduler,
            recorder,
            run_logs,
            usage_tx,
            worker_senders: HashMap::new(),
            store_tasks: JoinSet::new(),
            store_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_STORE_COMMANDS)),
        }
    }

    fn execute_command(&mut self, command: Command) {
        match command {
            Command::SendTask { worker, task } => self.send_to_worker(worker, Ok(CoordinatorMessage::Task(task))),
            Command::SendNotice { worker, notice } => {
                self.send_to_worker(worker, Ok(CoordinatorMessage::Notice(notice)));
            }
            Command::DisconnectWorker { worker, reason, permanent } => {
                let status = if permanent { Status::failed_precondition(reason) } else { Status::aborted(reason) };
                self.send_to_worker(worker, Err(status));
                self.worker_senders.remove(&worker);
            }
            Command::LoadStageResult { key, skip_verification_for } => self.spawn_store_task(move |store| async move {
                let submission_id = skip_verification_for.as_deref();
                let result = retry_while_unreachable(|| load_stage_result(&store, key, submission_id)).await;
                Event::StageResultLoaded { key, result: result.map_err(to_command_error) }
            }),
            Command::SaveStageResult { key, result } => self.spawn_store_task(move |store| async move {
                let outcome = retry_while_unreachable(|| store.stages().save_result(key, &result)).await;
                Event::StageResultSaved { key, error: outcome.err().map(to_command_error) }
            }),
            Command::PlanGates { run, job, pipeline_index, model_set } => {
                self.spawn_store_task(move |store| async move {
                    let create_plan = || plan_classified_set(&store, &job, pipeline_index, &model_set);
                    let plan = retry_while(create_plan, PlanError::is_transient).await;
                    Event::GatesPlanned { run, plan: plan.map(Arc::new).map_err(to_command_error) }
                });
            }
            Command::PinDeviceClass { run, device_class } => self.recorder.pin_device_class(run, device_class),
            Command::FinalizeRun(completion) => self.recorder.finalize_run(completion),
            Command::SaveUsage(usage) => drop(self.usage_tx.send(usage)),
            Command::Log { runs, entry } => {
                let attempts: Vec<AttemptId> = runs.iter().map(AttemptId::from_key).collect();
                self.run_logs.append_entry(&attempts, &entry);
            }
        }
    }

    /// A send fails only if the session has ended, and [`Event::WorkerDisconnected`] then follows.
    fn send_to_worker(&self, worker: WorkerId, message: Result<CoordinatorMessage, Status>) {
        if let Some(sender) = self.worker_senders.get(&worker) {
            let _ = sender.send(message);
        }
    }

    /// Runs `operation` in the background, and sends the event that it returns to the scheduler.
    fn spawn_store_task<F>(&mut self, operation: impl FnOnce(Store) -> F + Send + 'static)
    where
        F: Future<Output = Event> + Send + 'static,
    {
        let store = self.store.clone();
        let scheduler = self.scheduler.clone();
        let permits = self.store_permits.clone();
        self.store_tasks.spawn(async move {
            let _permit = permits.acquire().await;
            // A large run queues one task per stage. The operation's state is allocated only once it may start.
            scheduler.send_event(Box::pin(operation(store)).await);
        });
    }
}

fn to_command_error(error: impl std::error::Error + Send + Sync + 'static) -> CommandError {
    Arc::new(error)
}
