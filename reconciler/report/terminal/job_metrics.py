"""What jobs have used, as small charts within 80 columns."""

from collections.abc import Callable, Sequence
from math import ceil

from reconciler.core.model.metrics import JobMetrics, Sample, mean_use, peak_memory
from reconciler.report import wording
from reconciler.report.terminal.layout import Line, Page, line, page, table

BLOCKS, PLAIN = "▁▂▃▄▅▆▇█", "_.-=+*#@"
_WIDTH, _WIDTH_IN_A_ROW, _LONGEST_NAME = 36, 12, 26


def charts_text(jobs: Sequence[JobMetrics], levels: str = BLOCKS) -> Page:
    return page(*(_charts(job, levels) for job in jobs))


def sweep_text(sweep: str, jobs: Sequence[JobMetrics], levels: str = BLOCKS) -> Page:
    """A row for each job, with a chart of its GPUs' use or, if no member has any, its CPUs'."""
    has_gpus = any(job.samples.gpus for job in jobs)

    def row(job: JobMetrics) -> list[str]:
        own, gpus = job.samples.processes, job.samples.of_all_gpus
        name = job.run.removeprefix(f"{sweep}-") + (f"/{job.rank}" if job.rank else "")
        name = name if len(name) <= _LONGEST_NAME else f"..{name[2 - _LONGEST_NAME :]}"
        charted = gpus if has_gpus else own
        chart = _chart(charted, _use, _top_use(charted), job.samples.life, _WIDTH_IN_A_ROW, levels)
        figures = (_percent(mean_use(gpus)), _size(peak_memory(gpus)), _percent(mean_use(own)), _size(peak_memory(own)))
        return [name, chart, *figures]

    headings = ("MEMBER", "GPU USE" if has_gpus else "CPU USE", "GPU", "GPU MEM", "CPU", "MEMORY")
    notes: dict[str, list[str]] = {}
    for job in jobs:
        notes.setdefault(job.note, []).append(job.run)
    said = (line(f"{runs[0]}{_more(runs)}: {note}") for note, runs in notes.items() if note)
    heading = line((sweep, "bold"), ": mean use, and the most memory")
    rows = [row(job) for job in jobs]
    has_figures = any(any(cells[1:]) for cells in rows)
    return page([heading, *table(headings, rows, right=headings[2:])] if has_figures else [], said)


def _more(runs: Sequence[str]) -> str:
    return f" and {len(runs) - 1:,} more" if runs[1:] else ""


def _charts(job: JobMetrics, levels: str) -> list[Line]:
    life, rows = job.samples.life, []

    def add(name: str, memory_name: str, series: Sequence[Sample]) -> None:
        last, peak = series[-1], peak_memory(series)
        uses = [one.use for one in series if one.use is not None]
        held = [one._replace(use=one.memory) for one in series]
        if uses:
            chart = _chart(series, _use, _top_use(series), life, _WIDTH, levels)
            rows.append([name, chart, _percent(mean_use(series)), _percent(max(uses)), _percent(last.use)])
        if peak is not None:
            chart = _chart(series, lambda one: one.peak_memory, last.total_memory or peak, life, _WIDTH, levels)
            rows.append([memory_name, chart, _size(mean_use(held)), _size(peak), _size(last.memory)])

    for number, series in job.samples.gpus.items():
        add(f"GPU {number}", "  memory", series)
    if job.samples.processes:
        add("CPU", "Memory", job.samples.processes)
    name = wording.job(job.run, job.replica, job.rank)
    heading = line((name, "bold"), f" on {job.where}")
    headings = ("", f"OVER {wording.duration(life)}", "MEAN", "MOST", "NOW" if job.is_live else "LAST")
    return [heading, *table(headings, rows, right=headings[2:]), *([line(f"  {job.note}")] if job.note else [])]


def _use(sample: Sample) -> float | None:
    return sample.use


def _top_use(series: Sequence[Sample]) -> float:
    return max([100.0, *(one.use or 0 for one in series)])


def _chart(
    series: Sequence[Sample], value_of: Callable[[Sample], float | None], top: float, life: int, width: int, levels: str
) -> str:
    """Each column is the mean over an equal part of the job's life, and blank where nothing is known."""
    sums, weights = [0.0] * width, [0.0] * width
    for sample in series if life else ():
        start, end = max(sample.at - sample.seconds, 0) * width / life, sample.at * width / life
        for column in range(int(start), min(ceil(end), width)) if (value := value_of(sample)) is not None else ():
            share = min(end, column + 1) - max(start, column)
            sums[column] += share * (value or 0)
            weights[column] += share
    heights = (sums[n] / weights[n] / (top or 1) if weights[n] else None for n in range(width))
    return "".join(" " if one is None else levels[min(round(one * 7), 7)] for one in heights).rstrip()


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}%"


def _size(mebibytes: float | None) -> str:
    if mebibytes is None:
        return ""
    return f"{mebibytes:.0f}MB" if mebibytes < 1000 else wording.gigabytes(mebibytes / 1024)
