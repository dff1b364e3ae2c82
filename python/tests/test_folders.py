import os

from support import fails


def test_sync_takes_relative_paths_and_the_options_of_cp(node, other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    for name in ("kept", "gone", "run.log"):
        (tmp_path / "in" / name).write_text(name)
    url = f"{other.url}/m"
    assert [each.name for each in node.sync("in", url, exclude="*.log").files] == ["gone", "kept"]
    os.remove("in/gone")
    again = node.sync("in", url, exclude=["*.log"], delete=True, timeout=60)
    assert (again.bytes, again.wire_bytes, again.deleted) == (0, 0, ["gone"])
    assert node.sync(url, tmp_path / "out").verified
    assert {each.name: each.read_text() for each in (tmp_path / "out").iterdir()} == {"kept": "kept"}
    with fails("NOT_FOUND", "absent"):
        node.sync("absent", url)
