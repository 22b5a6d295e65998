"""The ways in which an operation can be refused, and how each shell says so."""

from http import HTTPStatus

from grpc import StatusCode


class ServiceError(Exception):
    """Its message goes to the caller. Raised as itself, it is the controller's own fault."""

    code = StatusCode.INTERNAL
    status = HTTPStatus.INTERNAL_SERVER_ERROR


class InvalidError(ServiceError):
    code, status = StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST


class UnauthenticatedError(ServiceError):
    code, status = StatusCode.UNAUTHENTICATED, HTTPStatus.UNAUTHORIZED


class ForbiddenError(ServiceError):
    code, status = StatusCode.PERMISSION_DENIED, HTTPStatus.FORBIDDEN


class NotFoundError(ServiceError):
    code, status = StatusCode.NOT_FOUND, HTTPStatus.NOT_FOUND


class ConflictError(ServiceError):
    """The request is sound, but the controller's state forbids it."""

    code, status = StatusCode.FAILED_PRECONDITION, HTTPStatus.CONFLICT


class TooLargeError(ServiceError):
    code, status = StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class BusyError(ServiceError):
    code, status = StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.TOO_MANY_REQUESTS


class StorageError(ServiceError):
    """The store failed, and nothing changed."""

    code, status = StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.INSUFFICIENT_STORAGE


class NotLeadingError(ServiceError):
    """A change may have been made all the same."""

    code, status = StatusCode.UNAVAILABLE, HTTPStatus.SERVICE_UNAVAILABLE


class NotSavedError(ServiceError):
    """The change is in force, but a restart would lose it."""

    code, status = StatusCode.DATA_LOSS, HTTPStatus.INSUFFICIENT_STORAGE
