"""Cut a list of jobs into batches. No array library is imported here."""

from collections.abc import Collection, Iterator, Sequence

from resizecli.batch.job import Job

_OUTPUT_BYTES = 30 << 10  # However small it is, an output costs as much as this many bytes of source.


def batches(jobs: Sequence[Job], most_bytes: int, most_files: int = 1 << 30, workers: int = 1) -> Iterator[list[Job]]:
    """Runs of jobs in order. For several workers they shrink towards the end, so that all finish together."""
    costs = [job.source.size + _OUTPUT_BYTES * len(job.outputs) for job in jobs]
    left, size = sum(costs), 0
    batch: list[Job] = []
    for job, cost in zip(jobs, costs, strict=True):
        room = most_bytes if workers == 1 else min(most_bytes, left // (4 * workers))
        is_full = size + cost > room or len(batch) == most_files
        if batch and is_full and not (job.carrier and job.carrier.wants_more(len(batch), size + cost)):
            yield batch
            batch, left, size = [], left - size, 0
        batch.append(job)
        size += cost
    if batch:
        yield batch


def unfinished(jobs: Sequence[Job], reported: Collection[str | None]) -> list[Job]:
    """The jobs, less the outputs whose paths have an outcome."""
    left = []
    for job in jobs:
        outputs = [out._replace(paths=()) if out.paths and out.paths[0] in reported else out for out in job.outputs]
        if any(output.paths for output in outputs):
            left.append(job._replace(outputs=tuple(outputs)))
    return left
