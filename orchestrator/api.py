"""The Python API. These names are kept from release to release; every other module may change."""

from orchestrator.artifacts.compare import compare_paths
from orchestrator.artifacts.inspection import inspect_file
from orchestrator.artifacts.verdicts import Likeness, Verdict
from orchestrator.errors import MatrixError, SamebuildError, UsageError
from orchestrator.execute.observer import Observer
from orchestrator.matrix.load import Matrix, load_matrix
from orchestrator.plan.options import Options
from orchestrator.results.record import EntryResult, Run, Status
from orchestrator.results.runs import StoredRun, find_run
from orchestrator.run.schedule import ThisHost
from orchestrator.workflows.recording import Session
from orchestrator.workflows.running import run_matrix
from orchestrator.workflows.verifying import verify

__all__ = [
    "EntryResult",
    "Likeness",
    "Matrix",
    "MatrixError",
    "Observer",
    "Options",
    "Run",
    "SamebuildError",
    "Session",
    "Status",
    "StoredRun",
    "ThisHost",
    "UsageError",
    "Verdict",
    "compare_paths",
    "find_run",
    "inspect_file",
    "load_matrix",
    "run_matrix",
    "verify",
]
