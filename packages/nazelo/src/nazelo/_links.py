"""Links that an earlier workload may have left in the workspace."""

import os
from pathlib import Path

from nazelo._errors import SpecError


def refuse_planted_link(path: str | Path, workspace: str | Path) -> None:
    """Call before opening `path` outside the sandbox: a link in the workspace points wherever a workload chose.

    Raises:
        SpecError: the way to `path` passes through such a link.
    """
    root = Path(os.path.realpath(workspace))
    absolute = Path(path).absolute()
    for step in (absolute, *absolute.parents):
        if step.is_symlink() and Path(os.path.realpath(step.parent)).is_relative_to(root):
            raise SpecError(
                f"{step} is a link inside the workspace, where a workload can redirect it",
                hint="check where it points, then remove it or give the real path",
            )
