"""What every document model shares."""

import math

from pydantic import BaseModel, ConfigDict

# Durations are seconds. `off` is this value, so it compares as longer than any other; None means "not written".
NEVER = math.inf


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
