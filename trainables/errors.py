"""The failure that is a trial's own."""


class TrainingError(RuntimeError):
    """These settings do not train. The message is the whole reason that the user sees."""
