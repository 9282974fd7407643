import pytest
from msgspec.structs import replace

from needstream.core.errors import NeedstreamError
from needstream.explore.records import Changes, Edits
from needstream.explore.summaries import compute_changes
from needstream.forecast.curation import Curation, apply_edits

pytest_plugins = ["tests.explore.fixtures"]


def get_listed_phrases(explorer):
    return [need.phrase for need in explorer.board().forecast.needs]


def test_hide_and_restore_accept_any_spelling(explorer, run_cli):
    before = explorer.board().forecast.needs
    assert "hidden from the lists" in run_cli("phrase", "Wireless-Charging", "--hide").out
    assert "wireless charging" not in get_listed_phrases(explorer)
    run_cli("phrase", "wireless charging", "--restore")
    assert explorer.board().forecast.needs == before


def test_merged_phrase_counts_with_target_until_restored(explorer, run_cli):
    separate_counts = [explorer.phrase(text).posts for text in ("fast charging", "battery life")]
    run_cli("phrase", "fast charging", "--merge-into", "battery life")
    merged = explorer.phrase("fast charging")
    assert merged.phrase == "battery life"
    assert max(separate_counts) < merged.posts <= sum(separate_counts)
    assert merged.edits == Edits({"fast charging": "battery life"}, [])
    run_cli("phrase", "fast charging", "--restore")
    assert [explorer.phrase(text).posts for text in ("fast charging", "battery life")] == separate_counts


def test_workspace_restore_accepts_another_spelling(explorer):
    workspace = explorer.workspace
    workspace.hide("USB ports")
    workspace.merge("Rear Cameras", into="backup camera")
    assert explorer.overview().edits == Edits({"rear cameras": "backup camera"}, ["usb ports"])
    workspace.restore("usb-port")
    workspace.restore("rear camera")
    assert explorer.overview().edits == Edits({}, [])
    with pytest.raises(NeedstreamError, match="neither merged"):
        workspace.restore("usb port")


def test_restore_removes_every_stored_spelling():
    curation = Curation({"USB Ports": "charger", "usb port": "cable"}, ("USB-port", "usb ports", "lid"))
    assert apply_edits(curation, restore=["usb port"]) == Curation({}, ("lid",))


def test_apply_edits_deduplicates_spellings_and_reverses_merge():
    assert apply_edits(Curation(), hide=["USB ports", "usb-port"]).ignored == ("usb-port",)
    curation = apply_edits(Curation(), merge=[("rear cameras", "backup camera")])
    assert apply_edits(curation, merge=[("Back-up cameras", "rear camera")]).aliases == {
        "backup camera": "rear cameras"
    }


@pytest.mark.usefixtures("sample_directory")
def test_no_op_edits_are_rejected(run_cli):
    with pytest.raises(NeedstreamError, match="spellings of one phrase"):
        apply_edits(Curation(), merge=[("back-up camera", "backup cameras")])
    assert "neither merged" in run_cli("phrase", "battery life", "--restore", exit_code=1).err
    assert "at most one" in run_cli("phrase", "battery life", "--hide", "--restore", exit_code=1).err
    assert "Give a phrase" in run_cli("phrase", "--hide", exit_code=1).err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ignore.txt", "Bluetooth\r\n\r\ndeep bass\r\n"),
        ("ignore.txt", "phrase\nbluetooth\ndeep bass"),
        ("ignore.csv", "Phrase;note\nbluetooth;old\ndeep bass;\n"),
    ],
)
def test_lists_are_loaded_from_files(explorer, run_cli, tmp_path, name, content):
    (tmp_path / name).write_text(content, "utf-8-sig")
    (tmp_path / "aliases.csv").write_text("alias,canonical\nfast charging,battery life\nBattery-Life,battery life\n")
    output = run_cli(
        "phrase", "--ignore", tmp_path / name, "--aliases", tmp_path / "aliases.csv", "--format", "csv"
    ).out
    assert explorer.overview().edits == Edits({"fast charging": "battery life"}, ["bluetooth", "deep bass"])
    assert output.splitlines()[1] == "fast charging,battery life,false"


def test_invalid_alias_file_changes_nothing(explorer, run_cli, tmp_path):
    (tmp_path / "aliases.csv").write_text("phrase,into\nfast charging,battery life\ndeep bass,\n")
    assert "into is empty" in run_cli("phrase", "--aliases", tmp_path / "aliases.csv", exit_code=1).err
    assert explorer.overview().edits == Edits({}, [])


def test_compute_changes_classifies_new_rising_and_falling(explorer):
    forecast = explorer.board().forecast
    moves = [("a", 1, 2), ("b", 2, None), ("c", 3, 9), ("d", 4, 4), ("e", 5, 30), ("f", 6, 1)]
    needs = [replace(forecast.needs[0], phrase=name, rank=rank, previous_rank=before) for name, rank, before in moves]
    assert compute_changes(replace(forecast, needs=needs, fading=needs[:2])) == Changes(
        ["b", "e"], ["c", "a"], ["f"], ["b"]
    )
    assert explorer.board(month="2022-10").changes is None
