"""Maps a function over tasks in threads, or in processes if the task count justifies their startup cost."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

import joblib

WorkerState = TypeVar("WorkerState")
Task = TypeVar("Task")
Result = TypeVar("Result")
MAX_DEFAULT_PROCESSES = 8  # each process loads its own models

_worker_states: dict[uuid.UUID, Any] = {}  # in a child process: the state for the current call, by call id


def map_in_processes(
    function: Callable[[WorkerState, Task], Result],
    tasks: Iterable[Task],
    worker_state: WorkerState,
    create_worker_state: Callable[[], WorkerState],
    processes: int | None,
    *,
    min_task_count: int,
) -> Iterator[Result]:
    """Yield `function(state, task)` in task order, prefetching only a few tasks.

    With one process, or fewer than `min_task_count` tasks, they run in this process on `worker_state`. Otherwise each
    child process calls `create_worker_state` once.
    """
    processes = _resolve_worker_count(processes)
    remaining_tasks = iter(tasks)
    first_tasks = list(islice(remaining_tasks, min_task_count))
    if processes == 1 or len(first_tasks) < min_task_count:
        return (function(worker_state, task) for task in chain(first_tasks, remaining_tasks))
    call_id = uuid.uuid4()
    with joblib.parallel_config(backend=_SingleThreadedBackend(inner_max_num_threads=1)):
        pool = joblib.Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None)
        results: Iterator[Result] = pool(
            joblib.delayed(_run_task)(call_id, create_worker_state, function, task)
            for task in chain(first_tasks, remaining_tasks)
        )
    return results


def map_in_threads(function: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None) -> Iterator[Result]:
    """Yield `function(task)` in task order, prefetching only a few tasks. For functions that release the GIL."""
    pool = joblib.Parallel(
        _resolve_worker_count(threads), backend="threading", return_as="generator", pre_dispatch="n_jobs"
    )
    results: Iterator[Result] = pool(joblib.delayed(function)(task) for task in tasks)
    return results


def _resolve_worker_count(requested_count: int | None) -> int:
    return requested_count or min(int(joblib.cpu_count()), MAX_DEFAULT_PROCESSES)


class _SingleThreadedBackend(joblib.parallel.LokyBackend):  # type: ignore[misc]
    MAX_NUM_THREADS_VARS = (*joblib.parallel.LokyBackend.MAX_NUM_THREADS_VARS, "POLARS_MAX_THREADS")


def _run_task(
    call_id: uuid.UUID,
    create_worker_state: Callable[[], WorkerState],
    function: Callable[[WorkerState, Task], Result],
    task: Task,
) -> Result:
    if call_id not in _worker_states:
        _worker_states.clear()
        _worker_states[call_id] = create_worker_state()
    return function(_worker_states[call_id], task)
