"""The ``encoding`` stage: predicting each voxel from the stimulus, and the stimulus from them."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage


@dataclass(frozen=True)
class Options:
    features: tuple[str, ...] = option(
        (),
        "Where features come from: the images and films in `stim_file`, `_stim.tsv.gz` "
        "recordings, or events columns. Default: `columns` if any are named, else the first two "
        "where they exist, else `columns`.",
        ("stimuli", "recordings", "columns"),
    )
    columns: tuple[str, ...] = option(
        (),
        "Events columns to use as features; text gives an indicator for each value. "
        "Default: the condition, and each column that is a number in every row.",
        metavar="COLUMN",
    )
    samples: str = option(
        "auto",
        "Predict each trial's response, or each volume from delayed features. `auto` takes volumes "
        "for films, recordings, and events less than 3 s apart.",
        ("auto", "trials", "volumes"),
    )
    network: str | None = option(
        None,
        "Use the layers of this pretrained convolutional network in place of the Gabor pyramid: "
        "a model-hub name such as `microsoft/resnet-50`, or a folder. Needs the `networks` "
        "extra.",
        metavar="NAME_OR_PATH",
    )
    max_features: int = option(
        25_000, "Pool each network layer to this many features, lags included.", Interval(100)
    )
    lags: tuple[float, ...] = option(
        (2.0, 4.0, 6.0, 8.0),
        "For volumes, the delays of the response to the stimulus.",
        Interval(0, 30),
        "SECONDS",
    )
    n_voxels: int = option(
        500, "The best-predicted voxels that identify and reconstruct stimuli.", Interval(2, 5000)
    )
    reconstruct: bool = option(True, "Reconstruct held-out images and films.")
    image_size: int = option(24, "The side of reconstructed images.", Interval(2, 64), "PIXELS")
    library: Path | None = option(
        None,
        "A folder of images or films to rank for reconstruction. Default: the training stimuli.",
    )
    synthesize: Path | None = option(
        None,
        "A folder of new images or films, whose response maps are predicted. Its subfolders are "
        "classes, each of which is contrasted with the others.",
    )


def _methods_text(options: Options) -> str:
    # What depends on the data, the features and the samples, is told by ``Design``.
    return (
        "Each voxel was predicted from the features by ridge regression, with its penalty "
        "chosen by cross-validation within the training data. R² was measured on held-out runs "
        "(in a single run, held-out blocks) and stimuli. Held-out stimuli were identified from "
        f"the best-predicted voxels of each training set, {options.n_voxels} at most."
    )


STAGES = (
    Stage(
        name="encoding",
        level="participant",
        summary="Voxelwise encoding models, with identification and reconstruction of stimuli.",
        options=Options,
        reads=(Kind.BOLD,),
        uses=("events", "atlas", "mask"),
        unsuited=lambda job: resolve_name(f"{__name__}.sources:unsuited")(job),
        other_files=lambda job: resolve_name(f"{__name__}.sources:files")(job),
        writes={
            "stat-r2_desc-encoding_statmap.nii.gz": "Held-out R² of all features together.",
            "desc-predictable_statmap.nii.gz": "1 where predictions beat chance (FDR 5%), else 0.",
            "layer-NAME_stat-r2_desc-layerwise_statmap.nii.gz": "Held-out R² of one layer alone.",
            "stat-bestLayer_desc-encoding_statmap.nii.gz": "The number of the best layer, from 1; "
            "0 where the voxel is not predictable.",
            "stat-slope_desc-encoding_statmap.nii.gz": "The slope of R² against depth from 0 to 1; "
            "0 where the voxel is not predictable.",
            "atlas-NAME_desc-encoding_fingerprints.tsv": "Each region's R² by layer and its slope.",
            "desc-identification_scores.tsv": "Identification accuracy and chance in each fold.",
            "desc-reconstruction_scores.tsv": "How well each method reconstructs held-out images.",
            "desc-reconstruction_images.npz": "What was seen, and its held-out reconstructions.",
            "desc-synthesized_statmap.nii.gz": "The predicted map of each new stimulus.",
            "contrast-NAME_stat-effect_desc-synthesized_statmap.nii.gz": "A class of new stimuli "
            "less the others.",
            "contrast-NAME_stat-t_desc-synthesized_statmap.nii.gz": "Its t over stimuli; 0 where "
            "the voxel is not predictable.",
        },
        citations=(
            "Eickenberg M, Gramfort A, Varoquaux G, Thirion B (2017). Seeing it all: "
            "convolutional network layers map the function of the human visual system. NeuroImage.",
            "Kay KN, Naselaris T, Prenger RJ, Gallant JL (2008). Identifying natural images from "
            "human brain activity. Nature.",
            "Miyawaki Y et al. (2008). Visual image reconstruction from human brain activity "
            "using a combination of multiscale local image decoders. Neuron.",
            "Nishimoto S et al. (2011). Reconstructing visual experiences from brain activity "
            "evoked by natural movies. Current Biology.",
        ),
        methods_text=_methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
