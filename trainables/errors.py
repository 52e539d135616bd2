"""The failure that is a trial's own."""


class TrainingError(RuntimeError):
    """These settings do not train. The message is the whole reason that the user sees."""


class NotFinite(TrainingError):
    """The worker advises a lower rate, if the method has one."""
