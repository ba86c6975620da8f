"""`resize --reference`. It is apart from the other commands, so that they need not pay for making its class."""

from dataclasses import dataclass

from resizecli.batch.commands.base import ResizeCommand


@dataclass(frozen=True, kw_only=True)
class RegridCommand(ResizeCommand):
    reference: str

    handler_name = "regrid.Regridder"

    def companion(self) -> str:
        return self.reference
