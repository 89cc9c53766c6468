"""``view``: look at results anywhere on a slide, and review them."""

import webbrowser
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
from wsi_pipeline.viewer.background import Lesson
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
        results: The results folder.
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
    desk.background.refresh(None)  # An earlier viewer may have been killed, or a file edited.
    if not no_browser:
        webbrowser.open(viewer.url)
    return viewer


class Updates:
    """The slow work that a review calls for."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def refresh(self, slide_ids: Iterable[str] | None) -> None:
        """Bring some slides up to date, or with None all, and rebuild the tables."""
        for slide_id, error in bring_up_to_date(self._folder, slide_ids).errors.items():
            raise SlideError(f"{slide_id} is not up to date. {error}")

    def learn(self, slide_id: str) -> Lesson:
        """Learn and record the types of the slides that have this one's stains and detector."""
        source, slides = Path(self._folder.url, layout.EXAMPLES), teachable_slides(self._folder)
        kinds = [one.kind for one in slides if one.task.slide_id == slide_id]
        marked = example_files(slides, source) if any(source.glob("[!.]*")) else []
        if not (files := [(slide, file) for slide, file in marked if slide.kind in kinds]):
            raise UsageError("Mark nuclei of two or more types first, on slides stained like this.")
        learnt, confusion = learn_types(files, source)
        with editing(self._folder) as study:
            before = _replace_types(study, kinds[0], learnt)

        def take_back() -> None:
            with editing(self._folder) as study:
                if recorded_classifier(study, kind_key(kinds[0])) != learnt:
                    raise UsageError("Types have been learnt since, elsewhere, so they stay.")
                _replace_types(study, kinds[0], before)

        return Lesson(_describe(learnt, confusion), take_back)


def _replace_types(study: Study, kind: Kind, classifier: Classifier | None) -> Classifier | None:
    """Record a classifier and save it as a file. Returns the one that it replaces."""
    before = recorded_classifier(study, kind_key(kind))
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
