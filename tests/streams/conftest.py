from tests.streaming.conftest import stream  # noqa: F401
