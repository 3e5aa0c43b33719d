"""How a run tells of its progress."""

from orchestrator.results.record import EntryResult


class Observer:
    """Is told how a run goes, from any thread. This one ignores it."""

    def started(self, names: list[str]) -> None:
        pass

    def doing(self, name: str, activity: str) -> None:
        """An entry begins a phase, or waits for something."""

    def said(self, name: str, output: bytes) -> None:
        """Some of a phase's log, or of the progress of an image."""

    def finished(self, result: EntryResult) -> None:
        pass

    def ended(self) -> None:
        pass
