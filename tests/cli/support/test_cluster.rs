//! A coordinator with tokens, and helpers that run clients and workers as named users.

use std::process::Command;

use stemloop_core::audit::AuditRecord;

use super::{Process, ProcessOutput, TestWorkspace, find_free_address};

const TOKENS: [(&str, &str); 6] = [
    ("eve", "viewer"),
    ("ann", "submitter"),
    ("ci", "submitter"),
    ("ops", "admin"),
    ("pool", "worker"),
    ("operator", "controller"),
];

pub struct TestCluster {
    pub workspace: TestWorkspace,
    pub address: String,
    pub coordinator: Process,
    arguments: String,
}

impl TestCluster {
    pub fn start(workspace: TestWorkspace, arguments: &str) -> Self {
        workspace.write("tokens", TOKENS.map(|(name, role)| format!("{name} {role} {}\n", get_secret(name))).concat());
        let address = find_free_address().to_string();
        let arguments = format!("coordinator --listen {address} --tokens tokens {arguments}");
        Self { coordinator: start_coordinator(&workspace, &arguments), workspace, address, arguments }
    }

    /// Kills the coordinator with SIGKILL and starts another. Returns the log of the killed one.
    pub fn restart(&mut self) -> String {
        self.coordinator.signal(rustix::process::Signal::KILL);
        super::wait_until(|| "the coordinator to exit".into(), || self.coordinator.has_ended().then_some(()));
        std::mem::replace(&mut self.coordinator, start_coordinator(&self.workspace, &self.arguments)).read_log()
    }

    pub fn create_command(&self, user: &str, arguments: &str) -> Command {
        let mut command = self.workspace.create_command(&[], arguments);
        command.env("STEMLOOP_COORDINATOR", &self.address).env("STEMLOOP_TOKEN", get_secret(user));
        if user != "pool" {
            command.env_remove("AWS_SECRET_ACCESS_KEY");
        }
        command
    }

    pub fn start_as(&self, user: &str, arguments: &str) -> Process {
        Process::spawn(self.create_command(user, arguments))
    }

    pub fn run_as(&self, user: &str, arguments: &str) -> ProcessOutput {
        self.start_as(user, arguments).finish()
    }

    /// Returns the records of `stemloop audit ARGUMENTS`, once they stand for at least `event_count` events.
    pub fn wait_for_audit_records(&self, arguments: &str, event_count: usize) -> Vec<AuditRecord> {
        let read_records = || -> Vec<AuditRecord> {
            let output = self.run_as("ops", &format!("audit --json {arguments}")).expect(0);
            output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let is_complete = |records: &Vec<AuditRecord>| {
            records.iter().map(|record| record.count as usize).sum::<usize>() >= event_count
        };
        super::wait_until(
            || format!("{event_count} events in {:#?}", read_records()),
            || Some(read_records()).filter(is_complete),
        )
    }

    pub fn start_worker(&self) -> Process {
        self.start_as("pool", "worker --threads 1")
    }
}

pub fn get_secret(name: &str) -> String {
    format!("test-only-secret-of-{name}")
}

fn start_coordinator(workspace: &TestWorkspace, arguments: &str) -> Process {
    let mut coordinator = workspace.start(arguments);
    coordinator.wait_for_log("listening on");
    coordinator
}
