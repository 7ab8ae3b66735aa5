// The fields of the coordinator's JSON responses that the views read.

type Child = import("preact").ComponentChildren;
type Pair = [number, number];

interface Scores {
  records: number;
  loss: number;
  f1: number;
  precision: number;
  recall: number;
}

interface StepSeconds {
  input_wait: number;
  compute: number;
  all_reduce: number;
  update: number;
}

interface DeviceUsage {
  utilization?: number;
  memory_used_bytes?: number;
  memory_total_bytes?: number;
}

interface Stage {
  name: string;
  kind: string;
  state: string;
  cached: boolean;
  key: string | null;
  after: string[];
  family: string | null;
  max_length: number;
  pw: number | null;
  pw_intervals: Pair[];
  strategy: string | null;
  train_records: number;
  planned_steps: number;
  steps: number;
  sequences: number;
  reused_steps?: number;
  train_seconds: number;
  elapsed_seconds?: number;
  remaining_seconds?: number;
  step_seconds?: StepSeconds;
  device?: DeviceUsage;
  loss: number | null;
  workers: Record<string, number>;
  weights_sha256: string | null;
  threshold: number | null;
  metrics: { valid?: Scores; test?: Scores; test_by_family?: Record<string, Scores> };
  validations: { step: number; scores: Scores }[];
  curve: { step: number; loss: number; rate: number }[];
  rate_cuts: number[];
  notes: string[];
  error: string | null;
}

interface Rung {
  budget: number | null;
  score: number | null;
  stages: string[];
}

interface Trial extends Rung {
  trial: string;
  state: string;
  settings: Record<string, unknown>;
  scores: number[];
  lower_rungs?: Rung[];
}

interface Gate {
  gate: string;
  passed: boolean;
  detail: string;
  margin?: number;
  champion?: string;
}

interface Registration {
  version: string;
  alias: string | null;
  note: string | null;
}

interface RunHeader {
  run: string;
  attempt: number;
  state: string;
  reason: string | null;
  submitter: string;
  priority: number;
  submitted_at: number;
  ended_at: number | null;
  device_seconds: number;
  tags?: string[];
}

interface RunSummary extends RunHeader {
  stages_done: number;
  stages: number;
  version: string | null;
  valid_f1?: number;
  test_f1?: number;
}

interface Run extends RunHeader {
  model: string | null;
  class: string | null;
  code_version: string;
  stages: Stage[];
  trials: Trial[];
  gates: Gate[];
  registered: Registration | null;
  remaining_seconds?: number;
}

interface LogEntry {
  micros: number;
  level: string;
  stage: string | null;
  worker: string | null;
  message: string;
  change: "connected" | "turned_away" | "disconnected" | "joined" | "lost" | "preempted" | "regrouped" | null;
}

interface WorkerOverview {
  timeline: LogEntry[];
  workers: {
    name: string;
    class: string;
    pool: string | null;
    state: string;
    runs: string[];
    stage: string | null;
    cells_a_second: number | null;
    share: number | null;
    step_seconds?: StepSeconds;
    device?: DeviceUsage;
    joined_at: number;
  }[];
}

interface Example {
  standing: string;
  id: string;
  family: string | null;
  sequence: string;
  f1: number;
  labelled: Pair[];
  predicted: Pair[];
  knotted: [Pair[], Pair[]];
  scores: [number, number, number][];
}

interface Source {
  name: string;
  records: number;
  sha256: string;
}

interface Lineage {
  provenance: { git_commit: string | null; sources: Source[] };
  /** The settings that all trials share. */
  settings: Record<string, unknown>;
  sweep: {
    metric: string;
    trial_count: number;
    seeds: number[];
    halving: { key: string; budgets: number[]; factor: number } | null;
    trial_settings: Record<string, Record<string, unknown>>;
  } | null;
}

interface VersionLineage {
  run: string;
  attempt: number;
  trial: string | null;
  submitter: string;
  submitted_at: number;
  git_commit: string | null;
  parent: string | null;
  code_version: string;
  numerics: number;
  class: string;
  set_sha256: string;
  sources: Source[];
  stages: Stage[];
  settings: Record<string, unknown>;
}

interface AuditInfo {
  by: string;
  at: number;
}

interface Version {
  number: number;
  run: string;
  attempt: number;
  made: AuditInfo;
}

interface AliasChange {
  alias: string;
  kind: string;
  from: number | null;
  to: number;
  made: AuditInfo;
}

interface Model {
  name: string;
  aliases: Record<string, number>;
  /** The version that each alias would point at after a rollback. A report omits it. */
  rollback_targets?: Record<string, number | null>;
  versions: Version[];
  moves: AliasChange[];
}

interface Session {
  /** Null if the coordinator has no token file. */
  name: string | null;
  role: string;
  /** Whether the coordinator belongs to `stemloop run`. */
  standalone: boolean;
}

interface ReportData {
  run: string;
  attempt: number;
  created_at: number;
  /** The responses, by their path and query under `api/`. */
  answers: Record<string, unknown>;
}

/** The response type of each path under `api/`. */
interface ApiResponses {
  runs: RunSummary[];
  run: Run;
  log: LogEntry[];
  lineage: Lineage;
  version: VersionLineage;
  session: Session;
  examples: Example[] | "forbidden";
  workers: WorkerOverview;
  models: Model[];
}

interface Column<Row> {
  name: string;
  /** The sort key, which is also displayed unless `show` is set. */
  value: (row: Row) => string | number | null | undefined;
  show?: (row: Row) => Child;
  /** A CSS class. A `control` column has no heading, and cannot be sorted. */
  kind?: "number" | "wide" | "code" | "title" | "control";
}

interface Series {
  label: string;
  points: Pair[];
  /** The name of a CSS variable. */
  color: string;
  isDashed?: boolean;
}

interface Plot {
  title: string;
  x: string;
  series: Series[];
  /** The x positions of vertical marker lines. */
  marks?: number[];
}

interface ScatterPoint {
  x: number;
  y: number;
  /** A few characters, which are drawn in the point. */
  label?: string;
  description: string;
  href?: string;
}

interface ScatterPlot {
  title: string;
  x: string;
  points: ScatterPoint[];
  logX?: boolean;
  /** Labels for the integer positions of the x axis. */
  categories?: string[];
}
