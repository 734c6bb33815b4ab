"""What `attach` says before it opens its shell."""

import shlex
from collections.abc import Iterator

from reconciler.core.model.views import Attachment, Editor

_COMMANDS = {"vscode": "code", "cursor": "cursor", "windsurf": "windsurf", "zed": "zed"}


def how_to_connect(attachment: Attachment) -> Iterator[str]:
    yield f"Attached to {attachment.run} on {attachment.where}."
    for local, remote in attachment.ports:
        yield f"Its port {remote} is at localhost:{local}."
    if (editor := attachment.editor) is None:
        return
    if editor.ssh_config:
        yield f"For {editor.ide}, add this to ~/.ssh/config:"
        yield from (f"  {line}" for line in editor.ssh_config)
    yield f"Open it with: {shlex.join(_opening(editor))}"
    if editor.container:
        yield f"Then attach from there to the container {editor.container}."


def _opening(editor: Editor) -> list[str]:
    command, folder = _COMMANDS[editor.ide], [editor.folder] if editor.folder else []
    if not editor.ssh_config:
        return [command, *folder]
    if editor.ide == "zed":
        return [command, f"ssh://{editor.alias}{editor.folder or '/~'}"]
    return [command, "--remote", f"ssh-remote+{editor.alias}", *folder]
