"""``view``: look at results anywhere on a slide, and review them."""

import webbrowser
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wsi_pipeline.classification.classifier import ENOUGH_EXAMPLES, Classifier
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.cohort.inputs import collect_slides
from wsi_pipeline.cohort.listing import require_slides
from wsi_pipeline.cohort.publish import check_results_folder
from wsi_pipeline.cohort.study.choices import kind_key
from wsi_pipeline.cohort.study.record import Study, editing
from wsi_pipeline.cohort.study.tasks import recorded_classifier
from wsi_pipeline.cohort.update import bring_up_to_date
from wsi_pipeline.commands.classify import example_files, learn_types, teachable_slides
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline.classifiers import Kind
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
    desk = Desk(folder, paths, Updates(folder))
    viewer = Viewer(desk, port)
    desk.start("refresh")  # An earlier viewer may have been killed, or a file edited.
    if not no_browser:
        webbrowser.open(viewer.url)
    return viewer


class Updates:
    """The slow work that a review calls for. Each method gives a text for the reviewer."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._before_learning: list[dict[Kind, Classifier | None]] = []

    def refresh(self, slide_ids: Iterable[str] | None = None) -> str:
        """Bring some slides up to date, or by default all, and rebuild the tables."""
        for slide_id, error in bring_up_to_date(self._folder, slide_ids).errors.items():
            raise SlideError(f"{slide_id} is not up to date. {error}")
        return ""

    def learn(self, slide_id: str | None = None) -> str:
        """Learn the types of one slide's kind, or by default of each kind that has examples."""
        source, slides = Path(self._folder.url, layout.EXAMPLES), teachable_slides(self._folder)
        wanted = {one.kind for one in slides if slide_id in (None, one.task.slide_id)}
        by_kind = defaultdict(list)
        for slide, file in example_files(slides, source) if any(source.glob("[!.]*")) else ():
            if slide.kind in wanted:
                by_kind[slide.kind].append((slide, file))
        if not by_kind:
            raise UsageError("Mark some nuclei of two or more types first.")
        learnt = {kind: learn_types(files, source) for kind, files in by_kind.items()}
        self._before_learning.append(self._teach({kind: one for kind, (one, _) in learnt.items()}))
        self.refresh()
        return "\n".join(_describe(*one) for one in learnt.values())

    def unlearn(self) -> str:
        """Bring back the types that held before the last `learn`."""
        if not self._before_learning:
            raise UsageError("Nothing has been learnt since the viewer was started.")
        self._teach(self._before_learning.pop())
        self.refresh()
        return "The types are as they were before."

    def _teach(self, classifiers: dict[Kind, Classifier | None]) -> dict[Kind, Classifier | None]:
        """Record the classifiers and save them as files. Returns those that they replace."""
        with editing(self._folder) as study:
            before = {kind: recorded_classifier(study, kind_key(kind)) for kind in classifiers}
            for kind, classifier in classifiers.items():
                study.set_classifier(kind, classifier)
                content = classifier.model_dump_json().encode() if classifier else None
                study.files.write(_classifier_file(study, kind), content)
        return before


def _classifier_file(study: Study, kind: Kind) -> str:
    """The plain name goes to the first kind of slide that is taught, and stays with it."""
    with suppress(ValueError):
        first = Classifier.model_validate_json(study.files.read(CLASSIFIER) or b"")
        if (first.detector, first.stains) != kind:
            return CLASSIFIER.replace(".json", f"-{'-'.join(kind[1])}-{kind[0]}.json")
    return CLASSIFIER


def _describe(classifier: Classifier, confusion: Confusion) -> str:
    counts = (
        f"{one.name} {one.examples}{' (too few to rely on)' * (one.examples < ENOUGH_EXAMPLES)}"
        for one in classifier.classes
    )
    tested = f"On slides left out:\n{confusion}"
    untested = "For an accuracy, mark each type on several slides."
    return f"Learnt from {', '.join(counts)}.\n{tested if confusion.counts else untested}"
