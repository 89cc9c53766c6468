"""The base of settings and fitted models."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable, validated value that round-trips through JSON."""

    # Defaults are validated so that 1 and 1.0 hash alike; building is deferred for start-up time.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True
    )
