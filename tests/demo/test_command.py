from functools import partial

import pytest

from needstream.core.errors import NeedstreamError
from needstream.demo import workspace as demo_workspace
from needstream.demo.posts import CATEGORIES, PREVIOUSLY_RISING_NEEDS, RISING_NEEDS, generate_demo_posts
from needstream.workspace import Workspace


def test_demo_prints_forecasts_writes_report_and_is_idempotent(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEEDSTREAM_WORKSPACE", "real")
    monkeypatch.setattr(demo_workspace, "generate_demo_posts", partial(generate_demo_posts, months=18))
    output = run_cli("demo").out
    assert output.startswith("These posts are generated")
    assert all(f"\n{label} " in output for label in ("positive", "negative", "unknown"))
    assert all(f"needstream {name}" in output for name in ("sales", "transfer", "buyers"))
    assert output.rstrip().endswith(str(tmp_path / "needstream-demo" / "report.html"))
    assert "prove nothing about accuracy" in (tmp_path / "needstream-demo" / "report.html").read_text("utf-8")
    assert not (tmp_path / "real").exists()

    with Workspace("needstream-demo") as workspace:
        forecasts = workspace.forecasts()
    for category in CATEGORIES:
        top_phrases = forecasts.filter(category=category)["phrase"].head(8)
        assert len(set(top_phrases) & {*RISING_NEEDS[category], *PREVIOUSLY_RISING_NEEDS[category]}) >= 4
    with demo_workspace.create_demo_workspace(tmp_path / "needstream-demo") as reopened:
        assert reopened.forecasts().equals(forecasts)


def test_demo_rejects_workspace_with_other_posts(tmp_path):
    with Workspace(tmp_path, create=True) as workspace:
        workspace.run(generate_demo_posts(posts_per_month=1, months=1))
        with pytest.raises(NeedstreamError, match="other posts"):
            demo_workspace.create_demo_workspace(tmp_path)
        assert workspace.months("headphones") == []
