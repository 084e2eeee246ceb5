"""Exceptions for invalid user input. The binaries print them as one line."""


class InputError(ValueError):
    """A flag, a file or an argument is invalid. The message names it."""


class DivergenceError(InputError):
    """Training diverged, usually because the learning rate is too high."""

    @classmethod
    def from_epoch(cls, phase: str, epoch: int) -> "DivergenceError":
        """Builds the error for one epoch.

        Args:
            phase: The name of the training phase.
            epoch: The zero-based index of the epoch that diverged.

        Returns:
            An error whose message names both.
        """
        return cls(f"training diverged in epoch {epoch + 1} of {phase}: the learning rate is probably too high")
