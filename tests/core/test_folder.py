"""Places that hold results: on Windows, in S3, and on storage that will not do."""

from pathlib import PureWindowsPath

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import wsi_pipeline
from tests.runs import s3_bucket
from wsi_pipeline.core import folder
from wsi_pipeline.core.folder import Folder


class AbsoluteWindowsPath(PureWindowsPath):
    def absolute(self):
        return self

    expanduser = absolute


def test_windows_paths_have_names_and_parents(monkeypatch):
    monkeypatch.setattr(folder, "Path", AbsoluteWindowsPath)
    file = Folder(r"D:\study\results") / "A.1" / "review/exclusions"
    assert (file.url, file.name) == (r"D:\study\results\A.1\review\exclusions", "exclusions")
    assert file.parent.parent == Folder("D:/study/results/A.1") and file.is_local


def test_a_local_folder_is_listed_as_fsspec_lists_one(tmp_path):
    files = {"a": b"1", ".hidden": b"", "b/c/[d]*": b"234", "b/e": b"56"}
    for results in (Folder(tmp_path), Folder(f"memory://{tmp_path.name}")):
        for name, content in files.items():
            (results / name).write_bytes(content)
        assert results.sizes() == {name: len(content) for name, content in files.items()}
        assert results.names() == [".hidden", "a", "b"]
        assert (results / "a").names() == (results / "absent").names() == []
        assert (results / "absent").sizes() == {}


def test_s3_takes_small_files_in_one_piece_and_keeps_nothing_of_a_failed_upload():
    with s3_bucket() as bucket:
        small, large = Folder(bucket) / "small", Folder(bucket) / "large"
        small.write_bytes(b"{}")
        with pytest.raises(ZeroDivisionError), large.create() as file:
            file.write(bytes(60_000_000))
            assert large.fs.list_multipart_uploads("study")
            raise ZeroDivisionError
        assert "-" not in small.fs.info(small.path)["ETag"]  # That would count its parts.
        assert not large.exists() and not large.fs.list_multipart_uploads("study")


def test_storage_that_cannot_copy_is_refused_before_any_work(slide):
    class LikeSftp(MemoryFileSystem):
        protocol = "nocopy"
        cp_file = fsspec.AbstractFileSystem.cp_file

    fsspec.register_implementation("nocopy", LikeSftp, clobber=True)
    with pytest.raises(wsi_pipeline.UsageError, match="cannot copy files"):
        wsi_pipeline.run(slide, "nocopy://results")
