"""Exceptions whose messages are written for users."""


class NeedstreamError(Exception):
    """An error that the user can correct. The message names the location or value, the cause and the remedy.

    Examples:
        >>> try:
        ...     needstream.Workspace("missing-directory")
        ... except needstream.NeedstreamError as error:
        ...     print(str(error).partition(".")[0])
        There is no workspace at missing-directory
    """


class ServiceUnavailableError(NeedstreamError):
    """`dependency` ("kafka" or "redis") is temporarily unavailable. Agents retry; commands print the message."""

    def __init__(self, dependency: str, message: str) -> None:
        super().__init__(message)
        self.dependency = dependency


class DataLossError(ServiceUnavailableError):
    """A Redis Cluster node lost acknowledged writes. Reads and writes fail until a worker has reset the store."""

    def __init__(self, location: str) -> None:
        super().__init__(
            "redis",
            f"A node of the Redis Cluster at {location} lost acknowledged writes, so the store is inconsistent. A "
            "running `needstream worker` refills it from Kafka. Otherwise empty all nodes and import a backup.",
        )
