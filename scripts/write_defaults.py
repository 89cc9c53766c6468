"""Print conf/defaults.toml from the settings' own defaults and descriptions."""

import json
import textwrap

from wsi_pipeline.pipeline.settings import Settings

HEADER = """\
# Every setting at its default. Copy the lines that you want to change to a file for --config,
# or give one as --set SECTION.KEY=VALUE. Made by scripts/write_defaults.py."""


def comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="# ")


def defaults_toml() -> str:
    lines = [HEADER]
    for section, record in Settings():
        lines += ["", f"[{section}]"]
        if section == "detection":
            lines.append("# These are the settings of the detector sgms. Setting any selects it.")
        for name, value in record.model_dump(mode="json").items():
            lines += comment(type(record).model_fields[name].description)
            lines.append(f"{'# ' * (section == 'detection')}{name} = {json.dumps(value)}")
    return "\n".join(lines)


if __name__ == "__main__":
    print(defaults_toml())
