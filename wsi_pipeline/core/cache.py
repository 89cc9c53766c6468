"""Where what is slow to compile is kept between runs. All of it may be deleted at any time."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The user's own, since the install may be read-only. It may not exist yet."""
    return platformdirs.user_cache_path("wsi-pipeline")
