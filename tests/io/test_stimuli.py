import gzip
import json

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bidsapp.errors import BadData
from bidsapp.io import stimuli
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.recordings import find_recordings


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "dataset"
    (root / "stimuli").mkdir(parents=True)
    (root / "sub-01" / "func").mkdir(parents=True)
    entities = {"sub": "01", "task": "a", "run": "1", "space": "T1w"}
    return Input(Kind.BOLD, (), entities, root / "derivatives" / "x", raw_root=root)


def locate(source, *names):
    return stimuli.stimulus_paths(source, pd.DataFrame({"stim_file": names}))


def test_stim_file_is_found_as_datasets_write_it(source):
    annex = source.raw_root / ".git" / "annex"
    annex.mkdir(parents=True)
    (annex / "hash").touch()
    path = source.raw_root / "stimuli" / "a.png"
    path.symlink_to(annex / "hash")
    found = locate(source, "a.png", "stimuli/a.png", "stimuli\\a.png", None, "tone.wav")
    assert found == [path, path, path, None, None]


def test_stim_file_cannot_lead_outside_the_dataset(source, tmp_path):
    outside = tmp_path / "outside.png"
    outside.touch()
    (source.raw_root / "stimuli" / "link.png").symlink_to(outside)
    (source.raw_root / "stimuli" / "folder").symlink_to(tmp_path)
    for name in ("../../outside.png", str(outside), "link.png", "folder/outside.png"):
        with pytest.raises(BadData, match="leads outside the dataset"):
            locate(source, name)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (np.full((5, 9), 200, np.uint8), 200),
        (np.full((5, 9), 200 * 257, np.uint16), 200),
        (np.ones((5, 9), bool), 255),
        (np.zeros((5, 9, 4), np.uint8), 128),
    ],
)
def test_images_of_any_depth_become_rgb_bytes(pixels, expected, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        stimuli.read_image(tmp_path / "a.png", 4), np.full((4, 4, 3), expected)
    )


@pytest.mark.parametrize("own_rate", [5, 30])
def test_a_film_keeps_its_clock_at_any_frame_rate(own_rate, tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as film:
        stream = film.add_stream("mpeg4", own_rate, width=32, height=16)
        for number in range(3 * own_rate):
            picture = np.full((16, 32, 3), 50 + 70 * (number // own_rate), np.uint8)
            film.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        film.mux(stream.encode())
    frames = np.concatenate(list(stimuli.read_film(tmp_path / "a.mp4", 8, 16)))
    np.testing.assert_allclose(frames.mean(axis=(1, 2, 3)), np.repeat([50, 120, 190], 16), atol=5)


def test_a_gif_is_a_film_if_it_moves(tmp_path):
    first, second = (Image.new("L", (8, 8), level) for level in (0, 255))
    first.save(tmp_path / "still.gif")
    first.save(tmp_path / "moving.gif", save_all=True, append_images=[second], duration=[500, 1500])
    assert not stimuli.is_film(tmp_path / "still.gif")
    assert stimuli.is_film(tmp_path / "moving.gif")
    (frames,) = stimuli.read_film(tmp_path / "moving.gif", 4, 2)
    assert list(frames[:, 0, 0, 0] > 127) == [False, True, True, True]


def test_damaged_files_are_named(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(255, size=(64, 64), dtype="u1")).save(
        tmp_path / "a.png"
    )
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:999])
    (tmp_path / "text.png").write_text("no image")
    for name in ("cut.png", "text.png"):
        with pytest.raises(BadData, match=name):
            stimuli.read_image(tmp_path / name, 4)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.png\n")
    with pytest.raises(BadData, match="cannot be read as a film"):
        list(stimuli.read_film(tmp_path / "list.mp4", 4, 2))


def record(stem, text, **sidecar):
    stem.with_suffix(".tsv.gz").write_bytes(gzip.compress(text.encode()))
    usual = {"SamplingFrequency": 4, "StartTime": -1, "Columns": ["a"]}
    stem.with_suffix(".json").write_text(json.dumps(usual | sidecar))


def test_recordings_are_inherited_by_label(source):
    root = source.raw_root
    record(root / "task-a_stim", "9\n")
    record(root / "task-b_recording-other_stim", "9\n")
    record(root / "task-a_recording-loud_stim", "1\t2\n", Columns=["x", "y"])
    record(root / "sub-01/func/sub-01_task-a_run-01_stim", "1\nn/a\n\n4\n")
    found = find_recordings(source)
    assert set(found) == {"", "loud"}
    table, start, step = found[""].read()
    np.testing.assert_array_equal(table["a"], [1, np.nan, np.nan, 4])
    assert (start, step) == (-1, 0.25)
    assert list(found["loud"].read()[0]) == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "sidecar", "message"),
    [
        ("a\n1\n", {}, "no header row"),
        ("1\t2\n", {}, "has 2 columns"),
        ("inf\n", {}, "infinite"),
        ("1\n", {"SamplingFrequency": 0}, "SamplingFrequency"),
        ("1\n", {"Columns": None}, "Columns"),
    ],
)
def test_a_bad_recording_is_explained(source, text, sidecar, message):
    record(source.raw_root / "task-a_stim", text, **sidecar)
    with pytest.raises(BadData, match=message):
        find_recordings(source)[""].read()
