"""``view``: look at results anywhere on a slide, and review them."""

import webbrowser
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.inputs import collect_slides
from wsi_pipeline.cohort.listing import require_slides
from wsi_pipeline.cohort.publish import check_results_folder
from wsi_pipeline.commands.classify import ENOUGH_EXAMPLES, bring_up_to_date, classify
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.store import layout
from wsi_pipeline.viewer.desk import Desk
from wsi_pipeline.viewer.server import Viewer

CLASSIFIER = "review/classifier.json"


def view(
    results: PathLike,
    inputs: PathLike | Iterable[PathLike] | None = None,
    *,
    port: int = 0,
    no_browser: bool = False,
) -> Viewer:
    """Serve the viewer on this machine's loopback, in the background, until it is closed.

    Args:
        inputs: Where the slides are, as for ``run``. Without them, the stored stains are drawn.
        port: By default, any that is free.
        no_browser: Open no browser. The link is the result's ``url``.
    """
    folder = Folder(results)
    if not folder.is_local:
        raise UsageError(f"{folder}: the viewer needs results in a folder. Copy them to one.")
    check_results_folder(folder)
    require_slides(folder)
    paths = {one.slide_id: one.path for one in collect_slides(inputs)} if inputs else {}
    desk = Desk(folder, paths, _Updates(folder))
    viewer = Viewer(desk, port)
    if (folder / layout.EXCLUSIONS).names():  # An earlier viewer may have been stopped too soon.
        desk.start("apply_review")
    if not no_browser:
        webbrowser.open(viewer.url)
    return viewer


@dataclass(frozen=True)
class _Updates:
    folder: Folder

    def apply_review(self) -> str:
        bring_up_to_date(self.folder, Where(), Progress())
        return ""

    def learn(self) -> str:
        examples, output = (Path(self.folder.url, name) for name in (layout.EXAMPLES, CLASSIFIER))
        if not examples.exists():
            raise UsageError("Mark some nuclei of two or more types first.")
        done = classify(self.folder.url, output, examples=examples, overwrite=True)
        counts = (
            f"{name} {count}{' (too few to rely on)' * (count < ENOUGH_EXAMPLES)}"
            for name, count in done.examples.items()
        )
        tested = f"On slides left out:\n{done.confusion}"
        untested = "For an accuracy, mark each type on several slides."
        return f"Learnt from {', '.join(counts)}.\n{tested if done.confusion.counts else untested}"
