"use strict";

// The voxel axes that run across and up in the sagittal, coronal and axial views.
const PLANES = [[1, 2], [0, 2], [0, 1]];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };

const clamp = (value, highest) => Math.min(Math.max(value, 0), highest);
const short = (value) => String(Number(value.toPrecision(3)));

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

async function startViewer(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const { shape, low, high, start: cursor } = data;
  const values = new Float32Array(await unpack(data.values));
  const grey = new Uint8Array(await unpack(data.grey));
  const palette = new Uint8ClampedArray(await unpack(data.palette));
  const views = root.querySelectorAll(".views canvas");
  const slider = root.querySelector("input");
  const offset = ([i, j, k]) => (i * shape[1] + j) * shape[2] + k;

  function colour(voxel, threshold) {
    const value = values[voxel];
    if (Number.isNaN(value) || (threshold > 0 && Math.abs(value) <= threshold)) {
      return [grey[voxel], grey[voxel], grey[voxel], 255];
    }
    const step = clamp(Math.round((255 * (value - low)) / (high - low)), 255);
    return palette.subarray(4 * step, 4 * step + 4);
  }

  function drawView(canvas, [across, up], threshold) {
    const [width, height] = [shape[across], shape[up]];
    const image = new ImageData(width, height);
    const voxel = [...cursor];
    for (let pixel = 0; pixel < width * height; pixel++) {
      voxel[across] = pixel % width;
      voxel[up] = height - 1 - Math.floor(pixel / width);
      image.data.set(colour(offset(voxel), threshold), 4 * pixel);
    }
    const slice = new OffscreenCanvas(width, height);
    slice.getContext("2d").putImageData(image, 0, 0);
    const context = canvas.getContext("2d");
    context.imageSmoothingEnabled = false;
    context.drawImage(slice, 0, 0, canvas.width, canvas.height);
    context.fillStyle = "rgb(0 0 0 / 45%)";
    context.fillRect(((cursor[across] + 0.5) / width) * canvas.width - 1, 0, 2, canvas.height);
    context.fillRect(0, (1 - (cursor[up] + 0.5) / height) * canvas.height - 1, canvas.width, 2);
  }

  function draw() {
    const threshold = slider.valueAsNumber;
    views.forEach((canvas, view) => drawView(canvas, PLANES[view], threshold));
    const mm = data.affine.map(([a, b, c, d]) => a * cursor[0] + b * cursor[1] + c * cursor[2] + d);
    const value = values[offset(cursor)];
    const reading = Number.isNaN(value) ? "no value" : `${data.unit} = ${short(value)}`;
    root.querySelector("output").textContent = `(${mm.map(Math.round).join(", ")}) mm: ${reading}`;
    slider.nextElementSibling.textContent = short(threshold);
  }

  function moveTo(plane, indices) {
    plane.forEach((axis, side) => (cursor[axis] = clamp(indices[side], shape[axis] - 1)));
    draw();
  }

  // One scale for all views: they fill the page's width unless that would make them too tall.
  const extent = shape.map((length, axis) => length * data.voxelSize[axis]);
  const fullWidth = Math.max(2 * extent[0] + extent[1], 2.6 * Math.max(extent[1], extent[2]));
  views.forEach((canvas, view) => {
    const [across, up] = PLANES[view];
    canvas.width = Math.ceil((1800 * extent[across]) / fullWidth);
    canvas.height = Math.ceil((1800 * extent[up]) / fullWidth);
    canvas.style.width = `${(97 * extent[across]) / fullWidth}%`;
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const box = canvas.getBoundingClientRect();
      const right = ((event.clientX - box.left) / box.width) * shape[across];
      const above = ((box.bottom - event.clientY) / box.height) * shape[up];
      moveTo(PLANES[view], [Math.floor(right), Math.floor(above)]);
    };
    canvas.onkeydown = (event) => {
      const step = ARROWS[event.key];
      if (!step) return;
      event.preventDefault();
      moveTo(PLANES[view], [cursor[across] + step[0], cursor[up] + step[1]]);
    };
  });
  const bar = root.querySelector(".scale canvas").getContext("2d");
  bar.putImageData(new ImageData(palette, 256, 1), 0, 0);
  slider.max = Math.max(-low, high, data.threshold);
  slider.value = data.threshold;
  slider.oninput = draw;
  draw();
}

// Scripts that drive the page can wait for this.
const viewersReady = Promise.all([...document.querySelectorAll(".viewer")].map(startViewer));
