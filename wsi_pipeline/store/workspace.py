"""A slide's folder while it is worked on: the lock, unfinished work, and publishing.

Work is kept under ``ID/.wsi-pipeline/KEY``, where the key covers everything that the result
depends on, so parts of different runs cannot mix. The new result is built there whole, summary
included, before the old one is touched.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.locks import locked
from wsi_pipeline.core.new_file import PARTIAL_PREFIX
from wsi_pipeline.store import layout
from wsi_pipeline.store.damage import part_sizes
from wsi_pipeline.store.stages import FIT, MEASURE, RESULT_FILES, STAGES, Stage, stages_from
from wsi_pipeline.store.summary import Summary, read_summary, write_summary

LOCK = "lock"
OPEN = "open"
OWN_LABELS = ("zarr.json", "nuclei", "tissue", "artefacts")


def check_not_foreign(folder: Folder) -> None:
    """Refuse a place where a result would replace files that this program did not write."""
    names, summary = folder.names(), read_summary(folder)
    suspects: Sequence[str] = RESULT_FILES
    if layout.PRIVATE in names or summary is not None:
        has_no_regions = summary is not None and summary.region_areas_mm2 is None
        suspects = [layout.REGIONS] * (has_no_regions and not is_publishing(folder))
    clashes = [folder / name for name in suspects if name in names]
    if not names and folder.fs.isfile(folder.path):
        clashes = [folder]
    if clashes:
        raise UsageError(
            f"{clashes[0]} is in the way and was not written by wsi-pipeline. "
            "Move it, or choose another results folder."
        )


@contextmanager
def claim(
    folder: Folder, keep_waiting: Callable[[], None], *, is_quiet: bool = False
) -> Iterator[None]:
    """Be the only run in a slide's folder, as far as `locked` can, and mark it as ours."""
    file = folder / layout.PRIVATE / LOCK
    (folder / layout.PRIVATE).make()
    if not folder.is_local:
        file.write_bytes(b"")
    with locked(file, keep_waiting, is_quiet=is_quiet):
        yield


@dataclass(frozen=True)
class Workspace:
    """The unfinished work of one run on one slide."""

    folder: Folder
    key: str

    @property
    def parts(self) -> Folder:
        """What one stage leaves for the next, and is not kept."""
        return self.folder / layout.PRIVATE / self.key / "parts"

    @property
    def staged(self) -> Folder:
        """The new result, laid out as it will be published."""
        return self.folder / layout.PRIVATE / self.key / "result"

    @property
    def cleared(self) -> Folder:
        """A file that exists once the old result is gone, and the folder's files are all new."""
        return self.folder / layout.PRIVATE / self.key / "cleared"

    def begin(self) -> None:
        """Open the workspace. Of unfinished work, keep only what was detected from these inputs."""
        for other in _workspaces(self.folder):
            if other != self:
                other.discard()
        for name in self.staged.names():
            for entry in _outdated(self.staged, name, _parts_from(MEASURE)):
                entry.remove()
        (self.parts / OPEN).write_bytes(b"")

    def carry_over(self, *names: str) -> None:
        """Copy those small files of the finished result that it has, for the new one."""
        for name in names:
            if (self.folder / name).exists():
                (self.staged / name).write_bytes((self.folder / name).read_bytes())

    def is_open(self) -> bool:
        """False on a node that does not share the folder, and once the work is discarded."""
        return (self.parts / OPEN).exists()

    @property
    def first_stage(self) -> Folder:
        """A file that names the first stage that was done. Without it, all were."""
        return self.folder / layout.PRIVATE / self.key / "first-stage"

    def complete(self, summary: Summary, first: Stage) -> None:
        """Mark the staged result as whole, and publish it. Stages before ``first`` keep theirs."""
        if not self.is_open():
            raise SlideError(f"{self.folder}: another run took over this folder. Let it finish.")
        if first is not FIT:
            self.first_stage.write_bytes(first.name.encode())
        outdated = self._outdated_parts()
        kept = {part: size for part, size in summary.sizes.items() if part not in outdated}
        sizes = dict(sorted((kept | part_sizes(self.staged)).items()))
        write_summary(self.staged, summary.model_copy(update={"sizes": sizes}))
        self.publish()

    def discard(self) -> None:
        # Completion records go first, so that none outlives the shards it vouches for.
        self.parts.remove()
        (self.folder / layout.PRIVATE / self.key).remove()

    def publish(self) -> None:
        """Replace the folder's result with the staged one. Safe to repeat after an interruption."""
        if not self.cleared.exists():
            for path in self.staged.sizes():
                if path.rpartition("/")[2].startswith(PARTIAL_PREFIX):
                    (self.staged / path).remove()
            parts = self._outdated_parts()
            for name in reversed(RESULT_FILES):
                for entry in _outdated(self.folder, name, parts):
                    entry.remove()
            self.cleared.write_bytes(b"")
        for name in RESULT_FILES:
            _merge(self.staged / name, self.folder / name)
        self.discard()

    def _outdated_parts(self) -> set[str]:
        """The parts that the stages which were done make, and labels that were painted again."""
        named = self.first_stage.read_bytes().decode() if self.first_stage.exists() else FIT.name
        parts = _parts_from(next(stage for stage in STAGES if stage.name == named))
        has_labels = (self.staged / layout.IMAGES / "labels").exists()
        return parts | {layout.TMA_DOUBT, layout.SUMMARY, *[layout.LABELS] * has_labels}


def _parts_from(first: Stage) -> set[str]:
    return {part for stage in stages_from(first) for part in stage.outputs}


def _merge(source: Folder, target: Folder) -> None:
    """Move ``source`` to ``target``, entry by entry if both are folders."""
    if target.names():
        for name in source.names():
            _merge(source / name, target / name)
    elif source.exists():
        source.move(target)


def _outdated(folder: Folder, name: str, parts: set[str]) -> list[Folder]:
    """What this program wrote under ``name``, of some parts of a result."""
    place, detects = folder / name, layout.DEPTHS in parts
    if name != layout.IMAGES:
        return [place] * (name in parts)
    # Viewers save users' own labels inside the store.
    depths = [place / n for n in place.names() if n.isdigit() or n == "zarr.json"]
    labels = [place / "labels" / n for n in (place / "labels").names() if n in OWN_LABELS]
    has_foreign = len(labels) < len((place / "labels").names())
    if detects and not has_foreign and len(depths) + bool(labels) == len(place.names()):
        return [place]
    return depths * detects + labels * (layout.LABELS in parts)


def _workspaces(folder: Folder) -> list[Workspace]:
    return [Workspace(folder, key) for key in (folder / layout.PRIVATE).names() if key != LOCK]


def is_publishing(folder: Folder) -> bool:
    """Whether a run stopped, or is still busy, between completing a result and tidying up."""
    return any(
        (one.staged / layout.SUMMARY).exists() or one.cleared.exists()
        for one in _workspaces(folder)
    )


def finished_summary(folder: Folder) -> Summary | None:
    """The summary of a slide's result. If a run stopped between the old and the new, the new."""
    summary = read_summary(folder)
    if summary is None and is_publishing(folder):
        with suppress(PermissionError), claim(folder, lambda: None):
            complete_publishing(folder)
        return read_summary(folder)
    return summary


def complete_publishing(folder: Folder) -> None:
    """Publish a result that was whole when its run was stopped."""
    for workspace in _workspaces(folder):
        if read_summary(workspace.staged) is not None:
            workspace.publish()
        elif workspace.cleared.exists():
            workspace.discard()
