"""Real responses to handwritten digits (van Gerven et al., 2010), through the command line."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binom

from bidsapp.methods.encoding import identify, reconstruction_scores
from bidsapp.simulate.signals import hrf

SPACING, T_R = 16.0, 2.0


def add_digits(study, images, responses):
    """The data come as one response per image, so runs are made of them with a canonical HRF.

    The last run holds the usual ten test images, and the first four the others.
    """
    (study.root / "stimuli").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(study.root / "stimuli" / f"{number}.png")
    runs = [*(np.arange(first, 90, 4) for first in range(4)), np.arange(90, 100)]
    for number, shown in enumerate(runs, 1):
        shown = np.random.default_rng(number).permutation(shown) if number < 5 else shown
        onsets = 8 + SPACING * np.arange(len(shown))
        times = np.arange(0, onsets[-1] + 30, T_R)
        series = 1000 + 1000 * hrf(times[:, None] - onsets, 5.0) @ responses[shown]
        events = {"onset": onsets, "duration": 0, "stim_file": [f"{n}.png" for n in shown]}
        data = series.T.reshape(773, 2, 2, -1).astype("f4")
        name = f"sub-01_task-digits_run-{number}"
        study.add_run(name, "space-T1w", data=data, events=pd.DataFrame(events), confounds=None)


@pytest.mark.slow
def test_the_ten_test_digits_are_identified_and_reconstructed(study, real_data):
    with np.load(real_data / "digits" / "digits.npz") as data:
        images, responses, labels = data["images"], data["responses"], data["labels"]
    add_digits(study, images, responses)
    flags = ["--stages", "encoding", "--confounds", "none", "--encoding-image-size", 28]
    assert study.run(*flags) == 0
    folder = study.out / "sub-01" / "func"
    last = pd.read_csv(*folder.glob("*identification_scores.tsv"), sep="\t").iloc[-1]
    print(f"Identified {last['accuracy']:.0%} of the test images")
    assert last["n_samples"] == last["n_candidates"] == 10
    assert binom.sf(round(10 * last["accuracy"]) - 1, 10, 0.1) < 0.01
    found, images = np.load(*folder.glob("*_images.npz")), images / 255
    for name in ("local", "library"):
        pictures = found[name][found["run"] == 5]
        scores = reconstruction_scores(images[90:], pictures, images[:90].mean(axis=0))
        print(f"{name}: correlation {scores[0]:.2f}, R2 {scores[1]:.2f}")
        nearest = identify(pictures.reshape(10, -1), images[:90].reshape(90, -1))
        np.testing.assert_array_equal(labels[nearest], labels[90:])
        assert scores[1] > 0.25
