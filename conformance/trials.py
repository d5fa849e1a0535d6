"""What is given to an engine, and what comes back."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tfthaw.errors import Error
from tfthaw.kernels.dtypes import Array

Feeds: TypeAlias = dict[str, Array]  # by tensor name, each of its tensor's dtype
TrialKind: TypeAlias = Literal["given", "generated", "edge case"]


@dataclass(frozen=True)
class Trial:
    """Consecutive runs, starting from the model as it was loaded. Only an edge case may be refused."""

    label: str
    kind: TrialKind
    runs: list[Feeds]

    def where(self, run: int) -> str:
        return f"{self.label}, run {run + 1}" if len(self.runs) > 1 else self.label


@dataclass(frozen=True)
class Outcome:
    """Of one run. The run that fails is the last of its trial."""

    outputs: dict[str, Array] = field(default_factory=dict)
    variables: dict[str, Array] = field(default_factory=dict)  # after the run, as far as the engine shows them
    error: Error | None = None
