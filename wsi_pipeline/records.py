"""The base of settings and fitted models."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable, validated value that round-trips through JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
