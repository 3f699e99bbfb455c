"""User-facing exceptions. Each message states the cause and, where there is one, the fix."""


class ClaimsiftError(Exception):
    """Base class of the errors that a user can fix. The CLI prints them without a traceback."""


class InputError(ClaimsiftError, ValueError):
    """A file, table, record or option is invalid."""


class PermissionDeniedError(InputError):
    """The user's role does not allow this change."""


class IdConflictError(InputError):
    """Rows would replace unrelated records that have the same ids.

    `problem` is the message without the command line's options, for other interfaces.
    `source_name` is the source that the rows were submitted under, if any.
    """

    def __init__(
        self, problem: str, has_stored_conflicts: bool, source_name: str | None = None
    ) -> None:
        super().__init__(problem, has_stored_conflicts, source_name)
        self.problem, self.has_stored_conflicts = problem, has_stored_conflicts
        self.source_name = source_name

    def __str__(self) -> str:
        return self.format_message("--source NAME", "--accept-corrections")

    def format_message(self, source_option: str, accept_option: str) -> str:
        """Return `problem` and its remedies, with an interface's names for the two options."""
        source_advice = f" If the rows come from a source with its own ids, add {source_option}."
        if self.source_name is not None:
            source_advice = (
                f" The source {self.source_name!r} has used these ids before. If its numbering has "
                "restarted, choose another name."
            )
        return (
            f"{self.problem} None of these rows was stored."
            f"{source_advice if self.has_stored_conflicts else ''} "
            f"To replace the earlier records all the same, add {accept_option}."
        )


class ModelFileError(ClaimsiftError, ValueError):
    """A model file is unreadable or corrupt, holds another model type or has a newer format."""


class ModelFileNotFoundError(ModelFileError, FileNotFoundError):
    """A model file, or the directory to write it in, does not exist."""


class WorkspaceError(ClaimsiftError):
    """A workspace is locked, corrupt or was written by a newer version."""
