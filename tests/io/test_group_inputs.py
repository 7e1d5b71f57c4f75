import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.inputs import Kind
from bidsapp.io.journal import Journal
from bidsapp.io.participants import read_columns
from tests.study import AFFINE, MNI, SHAPE, notes_of

RAMP = 1.0 + np.indices(SHAPE)[0]


def maps_job(study, *flags):
    return study.job(*flags, kind=Kind.MAPS, level="group")


def test_the_group_mask_is_what_all_cover_whether_nan_or_zero_marks_the_outside(study):
    study.add_map(1, np.where(RAMP > 1, RAMP, np.nan))
    study.add_map(2, np.where(RAMP < 5, 3 * RAMP, 0))
    study.add_map(3, RAMP)
    job = maps_job(study)
    assert set(job.maps("a").values["a"][0]) == {2, 3, 4}
    assert "sub-2 shrinks it most, by 70" in notes_of(job)
    assert set(job.journal.subject_count.values) == {2, 3}
    wider = maps_job(study, "--group-coverage", 0.6).maps("a")
    assert wider.domain.size == RAMP.size
    assert wider.values["a"][:, 0].tolist() == [2, 3, 1]
    assert wider.covered[:, 0].tolist() == [False, True, True]


def test_zeros_inside_a_map_that_marks_its_outside_with_nan_are_values(study):
    values = np.full(SHAPE, np.nan)
    values[1:-1, 1:-1, 1:-1] = 0
    study.add_map(1, values)
    assert maps_job(study).maps("a").domain.size == 4 * 5 * 3


def test_zeros_are_values_in_a_brain_that_touches_the_edge_but_not_in_padding(study):
    values = np.full(SHAPE, np.nan)
    values[1:-1, 1:-1] = RAMP[1:-1, 1:-1] > 3
    study.add_map(1, values)
    assert maps_job(study).maps("a").domain.size == 4 * 5 * 5
    values[:, :, 0] = 0
    study.add_map(1, values)
    assert maps_job(study).maps("a").domain.size == 2 * 5 * 4


def test_thresholded_maps_that_leave_little_in_common_draw_a_warning(study):
    for subject, values in enumerate(np.random.default_rng(0).normal(1, 1, (8, *SHAPE))):
        study.add_map(subject, np.maximum(values, 0))
    (job := maps_job(study)).maps("a")
    assert "mark their outside with NaN" in notes_of(job)


def test_maps_on_another_grid_are_interpolated_through_their_affines(study):
    study.add_map(1, RAMP)
    study.add_map(2, RAMP)
    shifted = AFFINE + np.outer([1, 0, 0, 0], [0, 0, 0, -4])
    study.add_map(0, np.indices((9, 7, 5))[0] + 1 - 4 / 3, affine=shifted)
    np.testing.assert_allclose(maps_job(study).maps("a").values["a"], [RAMP.ravel()] * 3, atol=1e-5)


def test_sessions_are_averaged_and_never_counted_as_subjects(study):
    for subject, session, scale in [(1, 1, 1), (1, 2, 3), (2, 1, 5)]:
        study.add_map(subject, scale * RAMP, f"ses-{session}_task-t_{MNI}_contrast-a")
    assert maps_job(study).maps("a").values["a"][:, 0].tolist() == [2, 5]
    assert maps_job(study, "--session-label", 1).maps("a").values["a"][:, 0].tolist() == [1, 5]


def test_voxelwise_group_stages_refuse_native_space(study):
    for subject in (1, 2):
        study.add_map(subject, RAMP, "task-t_space-T1w_contrast-a")
    with pytest.raises(Unsuited, match="T1w space"):
        maps_job(study).maps("a")


def columns_of(tmp_path, text, columns=("age", "group")):
    (path := tmp_path / "participants.tsv").write_bytes(text.encode())
    journal = Journal()
    return read_columns(path, columns, ["01", "02", "03", "04"], journal), journal


PARTICIPANTS = (
    "participant_id\tage\tgroup\nsub-03\t30\tNA\nsub-02\tn/a\tb\nsub-01\t10\tb\nsub-09\told\tb\n"
)


@pytest.mark.parametrize(
    "text",
    [
        PARTICIPANTS,
        "\ufeff" + PARTICIPANTS.replace("\n", " \r\n\r\n"),
        PARTICIPANTS.replace("age", "Age").replace("sub-", ""),
    ],
)
def test_participants_join_on_the_id_and_the_rest_are_listed(tmp_path, text):
    table, journal = columns_of(tmp_path, text)
    assert table.to_dict("index") == {
        "01": {"age": 10, "group": "b"},
        "03": {"age": 30, "group": "NA"},
    }
    assert "sub-02, sub-04" in journal.notes[0].text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("sub-04\t89+\tb", r"'89\+' is not a number"),
        ("sub-04\t8,5\tb", "decimal comma"),
        ("sub-04\t8\tB", "letter case"),
        ("sub-04\t8\tN/A", "write n/a"),
        ("sub-01\t8\tb", "disagree for sub-01"),
    ],
)
def test_ambiguous_participants_are_refused(tmp_path, row, cause):
    with pytest.raises(BadData, match=cause):
        columns_of(tmp_path, PARTICIPANTS + row)


def test_every_real_participants_column_is_read_or_refused_with_its_cause(real_data):
    refused = {}
    for path in sorted((real_data / "tables").glob("*/participants.tsv")):
        theirs = pd.read_csv(
            path, sep="\t", index_col=0, na_values=["n/a", ""], keep_default_na=False
        )
        subjects = [label.removeprefix("sub-") for label in theirs.index]
        for column in theirs.filter(regex="^(?!Unnamed)").columns[:20]:
            try:
                ours = read_columns(path, [column.strip()], subjects, Journal())
            except BadData as error:
                refused[path.parent.name, column] = str(error)
            else:
                assert ours.iloc[:, 0].tolist() == pytest.approx(theirs[column].dropna().tolist())
    assert "'89+' is not a number" in refused.pop(("genetics_ukbb", "age"))
    assert all("has no value" in message for message in refused.values()), refused


@pytest.mark.parametrize(("scale", "warned"), [(1, False), (9, True)])
def test_maps_that_were_never_masked_are_pointed_out(study, scale, warned):
    study.add_map(1, RAMP, affine=np.diag([3 * scale] * 3 + [1.0]))
    job = maps_job(study)
    job.maps("a")
    assert ("more than a brain holds" in notes_of(job)) == warned


@pytest.mark.parametrize(
    ("space", "shift", "own_mask", "cut"),
    [
        (MNI, 0, False, True),
        (MNI, 0, True, False),
        (MNI, 90, False, False),
        ("space-MNIInfant", 0, False, False),
    ],
    ids=["MNI", "--mask", "misplaced", "another template"],
)
def test_a_whole_head_in_mni_space_is_cut_to_the_brain(study, space, shift, own_mask, cut):
    affine = nib.affines.from_matvec(10 * np.eye(3), np.array([-90, -120, -80]) + shift)
    head = np.ones((19, 22, 18))
    study.add_map(1, head, f"task-t_{space}_contrast-a", affine=affine)
    nib.Nifti1Image(head, affine).to_filename(mask := study.folder / "mask.nii")
    job = maps_job(study, *(["--mask", mask] if own_mask else []))
    kept = {tuple(point) for point in job.maps("a").domain.coordinates}
    assert ("cut to the MNI152 template's brain" in notes_of(job)) == cut
    assert (len(kept) < head.size) == cut
    if cut:
        # The poles, the vertex and the cerebellum stay; an eye, the neck and the scalp go.
        assert kept > {(20, 70, 0), (-10, -100, 0), (40, 10, -40), (10, -30, 80), (30, -60, -60)}
        assert not kept & {(30, 60, -40), (0, 20, -70), (80, -20, 20)}


def test_subjects_with_the_same_map_are_named(study):
    for subject, values in enumerate([RAMP, RAMP + 1, RAMP]):
        study.add_map(subject, values)
    job = maps_job(study)
    job.maps("a")
    assert "sub-0, sub-2 have the very same map of a" in notes_of(job)
    assert "sub-1" not in notes_of(job)


def test_rows_of_zeros_are_censored_and_a_region_that_drops_out_is_missing(study):
    values = 1000 + np.random.default_rng(0).normal(size=(3, 60, 12))
    values[0, 30:], values[1, 35:, 2] = 0, 0
    for subject, own in enumerate(values):
        study.add_series(subject, pd.DataFrame(own).add_prefix("r"))
    job = study.job(kind=Kind.SERIES, level="group")
    group = job.group_series()
    assert [runs[0].shape for runs in group.runs] == [(30, 11), (60, 11), (60, 11)]
    assert "Excluded 30 volumes of sub-0" in notes_of(job)
    assert "Excluded the regions r2" in notes_of(job)
