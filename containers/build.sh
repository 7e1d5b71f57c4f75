#!/usr/bin/env bash
# Build the image from the last commit, run the demo in it, and wrap it as a SIF.
# Uses Docker where its engine answers; otherwise buildah, mmdebstrap and iproute2, as root.
#   EXTRAS=cluster,cuda   builds the CUDA variant
#   WORK=DIR              is where the results go, by default build/containers
#   TMPDIR=DIR            holds the layers meanwhile
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p "${WORK:=build/containers}"
work=$(cd "$WORK" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Someone who is neither root nor the image's own user.
stranger=4242:4242

mkdir "$scratch/source"
git archive HEAD | tar -x -C "$scratch/source"
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' "$scratch/source/bidsapp/__init__.py")
image=bidsapp:$version
[[ ${EXTRAS:=cluster} != *cuda* ]] || image=$image-cuda
options=(--tag "$image" --build-arg "EXTRAS=$EXTRAS" --build-arg "VERSION=$version")
options+=(--build-arg "REVISION=$(git rev-parse HEAD)")
[ -z "${PIP_CERT:-}" ] || options+=(--secret "id=ca,src=$PIP_CERT")
rm -f "$work/bidsapp.tar"

# Each branch builds and saves the image, and defines: inside INPUT_MODE COMMAND...
if docker info >/dev/null 2>&1; then
    docker build "${options[@]}" "$scratch/source"
    docker save --output "$work/bidsapp.tar" "$image"
    inside() {
        docker run --rm --user "$stranger" --read-only --tmpfs /tmp --network none \
            --volume "$scratch/bids:/bids:$1" --volume "$scratch/out:/out" \
            --entrypoint "$2" "$image" "${@:3}"
    }
    # What the stranger wrote, only the stranger may delete.
    trap 'inside rw find /bids /out -mindepth 1 -delete; rm -rf "$scratch"' EXIT
else
    buildah=(buildah --root "$scratch/storage" --runroot "$scratch/state" --storage-driver vfs)
    mmdebstrap --variant=minbase --skip=output/dev --dpkgopt='path-exclude=/usr/share/doc/*' \
        bookworm "$scratch/base.tar"
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$container" "$scratch/base.tar" /
    "${buildah[@]}" commit --quiet --rm "$container" base
    "${buildah[@]}" build --isolation chroot --pull-never --build-arg BASE_IMAGE=localhost/base \
        "${options[@]}" "$scratch/source"
    "${buildah[@]}" push --quiet "$image" "docker-archive:$work/bidsapp.tar:$image"
    container=$("${buildah[@]}" from --pull-never "$image")
    inside() {
        unshare --net sh -c 'ip link set lo up && exec "$@"' offline \
            "${buildah[@]}" run --isolation chroot --user "$stranger" \
            --volume "$scratch/bids:/bids:$1" --volume "$scratch/out:/out" "$container" -- "${@:2}"
    }
fi

mkdir -m 777 "$scratch/bids" "$scratch/out"
inside rw python -m bidsapp.simulate /bids
for level in participant group; do
    inside ro env NUMBA_CACHE_DIR=/out/.kernels bidsapp /bids /out "$level"
done
ls "$scratch/out/sub-01.html" "$scratch/out/group.html"
if find "$scratch/out" -name '*.nbc' | grep .; then
    echo "The demo had to compile these kernels; see containers/compile_kernels.py." >&2
    exit 1
fi
inside ro python -v -c 'import bidsapp.engine.run, nilearn.plotting' 2>"$scratch/imports"
if grep -m 5 'could not create' "$scratch/imports"; then
    echo "The image lacks current bytecode, so each start would compile it." >&2
    exit 1
fi

# Measured inside, since Docker may save its layers compressed.
size='du -sx --apparent-size -B 1000000 --exclude=/bids --exclude=/out /'
megabytes=$(inside ro sh -c "$size 2>/dev/null | cut -f 1")
echo "The demo ran in $image, which takes $megabytes MB: $work/bidsapp.tar"
if [[ $EXTRAS != *cuda* ]] && ((megabytes > 1500)); then
    echo "The CPU image must stay under 1500 MB." >&2
    exit 1
fi

if apptainer=$(command -v apptainer || command -v singularity); then
    (cd "$work" && "$apptainer" build --force bidsapp.sif "$scratch/source/Singularity.def")
else
    echo "No SIF was built: neither apptainer nor singularity is installed."
fi
