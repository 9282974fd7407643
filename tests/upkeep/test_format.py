"""format-1.sqlite.xz is a workspace of generated posts. A failure here requires a new STORE_FORMAT_VERSION."""

import lzma
import tempfile
from pathlib import Path

from needstream.aggregates.erasures import Erasure
from needstream.core.months import parse_month
from needstream.forecast.repository import read_forecast
from needstream.store.sqlite_store import DATABASE_FILE_NAME
from needstream.upkeep.erasing import erase
from needstream.upkeep.rebuilding import rebuild
from needstream.workspace import Workspace
from tests.upkeep.stores import generate_posts

FORMAT_1_PATH = Path(__file__).with_name("format-1.sqlite.xz")
POSTS = generate_posts(count=60, months=12)


def test_format_1_store_supports_read_rebuild_and_load(tmp_path):
    (tmp_path / DATABASE_FILE_NAME).write_bytes(lzma.decompress(FORMAT_1_PATH.read_bytes()))
    with Workspace(tmp_path) as workspace:
        assert read_forecast(workspace.store, "kettles", parse_month("2018-12"), revision=1).posts == 60
        rebuild(workspace.store)
        assert workspace.run(POSTS[1:], processes=1).accounts.duplicate == 59
        author = POSTS["author"][0]
        assert erase(workspace.store, [Erasure.from_author(author)]).posts == POSTS.filter(author=author).height


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, Workspace(directory, create=True) as workspace:
        workspace.run(POSTS)
        FORMAT_1_PATH.write_bytes(lzma.compress(Path(directory, DATABASE_FILE_NAME).read_bytes()))
