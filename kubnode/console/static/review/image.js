// A job's source image in the browser's memory: upright, at full resolution, with 16 bits to a pixel.
import { askBytes } from "./requests.js";

const SLICES_AT_ONCE = 8;
const SMALLEST_LEVEL_PX = 600;

export class SourceImage {
  constructor(job, layout) {
    Object.assign(this, layout, { job });
    this.slices = this.labels.map(() => null); // each has its pixels at full size, then halved, and so on
    this.requests = new Map();
    this.onslices = () => {};
  }

  // Resolves once this slice, and those that come with it, are in memory.
  load(slice) {
    const first = slice - (slice % SLICES_AT_ONCE);
    if (!this.requests.has(first)) {
      const request = this.#fetch(first);
      this.requests.set(first, request);
      request.catch(() => this.requests.delete(first));
    }
    return this.requests.get(first);
  }

  // The slices nearest to the one on screen come first. `current` returns null once none is.
  async loadAll(current) {
    for (let at = current(); at !== null; at = current()) {
      const missing = [...this.slices.keys()].filter((slice) => !this.slices[slice]);
      if (!missing.length) return;
      await this.load(missing.reduce((best, each) => (Math.abs(each - at) < Math.abs(best - at) ? each : best)));
    }
  }

  async #fetch(first) {
    const values = new Uint16Array(await askBytes(`/jobs/${this.job}/review/pixels?first=${first}&count=${SLICES_AT_ONCE}`));
    const { rows, columns } = this;
    for (let at = 0; at * rows * columns < values.length; at++) {
      const levels = [{ rows, columns, values: values.subarray(at * rows * columns, (at + 1) * rows * columns) }];
      while (Math.max(levels.at(-1).rows, levels.at(-1).columns) > SMALLEST_LEVEL_PX) levels.push(halve(levels.at(-1)));
      this.slices[first + at] = levels;
    }
    this.onslices();
  }

  // The source's own pixel under a point of the upright image, whose first pixel spans 0 to 1.
  toSource(slice, x, y) {
    const [row, column] = this.to_source.map(([down, across, start]) => down * Math.floor(y) + across * Math.floor(x) + start);
    return { slice, row, column };
  }

  // The inverse, to the middle of the pixel. The matrix only turns and mirrors, so its transpose undoes it.
  toUpright(row, column) {
    const [[a, b, top], [c, d, left]] = this.to_source;
    return [b * (row - top) + d * (column - left) + 0.5, a * (row - top) + c * (column - left) + 0.5];
  }

  // Where to draw a mark or a clicked stone. The radius is in the units of `pixel_size`.
  shapeOf(stone) {
    const [x, y] = this.toUpright(stone.row, stone.column);
    const [height, width] = this.pixel_size;
    const shape = { slice: stone.slice, x, y, radius: 0, paths: new Map() };
    for (const section of stone.outline) {
      let path = "";
      for (const edge of edgesOf(section)) {
        const [from, to] = edge.map(([row, column]) => this.toUpright(row - 0.5, column - 0.5));
        path += `M${from}L${to}`;
        shape.radius = Math.max(shape.radius, Math.hypot((from[0] - x) * width, (from[1] - y) * height));
      }
      shape.paths.set(section.slice, path);
    }
    return shape;
  }
}

function halve({ rows, columns, values }) {
  const half = { rows: rows >> 1, columns: columns >> 1 };
  const means = new Uint16Array(half.rows * half.columns);
  for (let row = 0, to = 0; row < half.rows; row++) {
    for (let from = 2 * row * columns, end = to + half.columns; to < end; to++, from += 2) {
      means[to] = (values[from] + values[from + 1] + values[from + columns] + values[from + columns + 1] + 2) >> 2;
    }
  }
  return { ...half, values: means };
}

// The pixel edges between a section and its surroundings. Its runs alternate between outside and inside.
function* edgesOf({ top, left, rows, columns, runs }) {
  const pixels = new Uint8Array(rows * columns);
  runs.reduce((start, length, at) => (pixels.fill(at % 2, start, start + length), start + length), 0);
  const inside = (row, column) => (column >= 0 && column < columns && pixels[row * columns + column]) || 0;
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      const corner = [top + row, left + column];
      if (inside(row, column) !== inside(row - 1, column)) yield [corner, [corner[0], corner[1] + 1]];
      if (inside(row, column) !== inside(row, column - 1)) yield [corner, [corner[0] + 1, corner[1]]];
    }
  }
}
