"""`reconciler doctor`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.core.model.findings import Finding
    from reconciler.loop.workspace import Workspace

CHECK_TIMEOUT = 120
LAUNCH_TIMEOUT = 1800


@click.command(epilog="\b\nExamples:\n  reconciler doctor --worktree\n  reconciler doctor --launch aws")
@options.with_quiet_workspace
@options.as_json
@options.worktree
@click.option("--launch", metavar="BACKEND", help="Rent this cloud's cheapest machine, run one job, and terminate it.")
@options.yes
@options.timeout("2m, or 30m with --launch")
def doctor(
    workspace: "Workspace", as_json: bool, worktree: bool, launch: str | None, yes: bool, timeout: float | None
) -> int:
    """Check that the state, backends, hosts and secrets will work, and change nothing.

    Exits with 1 if something would fail. Only --launch spends money, and it asks first.
    """
    from reconciler.cli.output import report_problems, show, show_json
    from reconciler.report.json import findings_document
    from reconciler.report.terminal.doctor import findings_text, summary_text

    if not worktree:
        options.warn_of_uncommitted(workspace, "`doctor --worktree` checks them")
    loaded = workspace.read_working_tree() if worktree else workspace.read(workspace.repository.resolve(workspace.ref))
    findings: list[Finding] = []
    signal = 0
    if timeout is None:
        timeout = CHECK_TIMEOUT if launch is None else LAUNCH_TIMEOUT
    if launch is not None:
        from reconciler.cli.doctor import LaunchCommand

        report_problems([one for one in loaded.problems if one.severity == "error"], uncommitted=worktree)
        assert loaded.desired
        command = LaunchCommand(loaded.desired, launch.lower(), timeout, as_json)
        command.run(yes)
        findings, signal = command.findings, command.signal
    else:
        from reconciler.loop.doctor.examination import examine

        for found in filter(None, examine(workspace, loaded, worktree, timeout)):
            findings += found
            if not as_json:
                show(findings_text(found))
        findings.sort(key=lambda finding: finding.target)
    if as_json:
        show_json(findings_document(findings))
    elif not signal:
        show(summary_text(findings))
    return 128 + signal if signal else int(any(finding.verdict == "failed" for finding in findings))
