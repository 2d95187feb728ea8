"""The exceptions that no builtin names well enough."""


class TraceError(RuntimeError):
    """Code needed a concrete value while a transform was tracing it, or a traced value leaked."""


class CrossesTrace(TraceError):
    """A traced function did something to the tensors around it that its graph cannot hold."""


class BackendError(RuntimeError):
    """A backend is unknown or unavailable, or lacks what was asked of it."""


class DeviceMismatchError(ValueError):
    """Operands live on two backends or devices."""
