"""fields.json: the few pictures of the slide that its report shows."""

import base64
import json
from collections.abc import Mapping

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.store import layout


def read_fields(result: Folder) -> dict[Box, bytes]:
    """JPEG files, by their place on the analysis grid. Results of format 1 have none."""
    file = result / layout.FIELDS
    stored = json.loads(file.read_bytes()) if file.exists() else []
    return {Box(*one["box"]): base64.b64decode(one["jpeg"]) for one in stored}


def write_fields(result: Folder, fields: Mapping[Box, bytes]) -> None:
    stored = [{"box": box, "jpeg": base64.b64encode(file).decode()} for box, file in fields.items()]
    (result / layout.FIELDS).write_bytes(json.dumps(stored).encode())
