import numpy as np
from polars.testing import assert_frame_equal

from tests.signals.stores import generate_posts, load_window


def test_read_posts_at_keeps_requested_order_after_eviction(tmp_path):
    window = load_window(tmp_path, generate_posts(60, months=4)).window
    all_posts = window.read_posts("id", "text", "author")
    for indices in ([59, 0, 30, 0, 58], [59], [], [1, 31, 2]):
        posts = window.read_posts_at(np.array(indices, np.int64), "id", "text", "author")
        assert_frame_equal(posts, all_posts[indices])
