// One pane of the review page: an image with zoom, pan, window and slices, and the marks over it.

const MAX_SCREEN_PX = 40; // to one pixel of the image
const DRAG_PX = 4; // a shorter move is a click
const DOUBLE_CLICK_MS = 400;
const RING_GAP_PX = 12; // so that the ring hides no part of the stone's edge
const MAGNIFIED_SHARE = 0.12; // of the image's height
const WHEEL_STEP = 40; // a touchpad sends many small turns

export class View {
  constructor(element) {
    this.element = element;
    [this.canvas, this.svg] = [element.querySelector("canvas"), element.querySelector("svg")];
    this.image = null;
    this.marks = [];
    this.onclick = this.ondraw = () => {};
    new ResizeObserver(() => this.draw()).observe(element);
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => this.#press(event));
    element.querySelector("input").addEventListener("input", (event) => this.scrollTo(event.target.valueAsNumber));
  }

  show(image, slice = 0) {
    Object.assign(this, { image, slice, marks: [] });
    if (!image) return this.draw();
    image.onslices = () => this.image === image && this.drawSoon();
    this.reset();
  }

  reset() {
    Object.assign(this, { zoom: 1, x: this.image.columns / 2, y: this.image.rows / 2, inverted: false });
    this.useWindow(0);
  }

  useWindow(preset) {
    this.preset = preset % this.image.windows.length;
    this.window = { ...this.image.windows[this.preset] };
    this.drawSoon();
  }

  scrollTo(slice) {
    this.slice = Math.min(Math.max(slice, 0), this.image.slices.length - 1);
    this.image.load(this.slice).catch(() => {}); // the next turn of the wheel asks again
    this.drawSoon();
  }

  // Shows the shape's slice, and brings it into view. With a zoom, it becomes the centre.
  goTo(shape, zoom) {
    this.scrollTo(shape.slice);
    const [left, top] = this.toScreen(shape.x, shape.y);
    const inView = left > 0 && top > 0 && left < this.element.clientWidth && top < this.element.clientHeight;
    if (zoom || !inView) Object.assign(this, { x: shape.x, y: shape.y, zoom: zoom ?? this.zoom });
  }

  zoomBy(factor, left = this.element.clientWidth / 2, top = this.element.clientHeight / 2) {
    const before = this.toImage(left, top);
    this.zoom = Math.max(1, this.zoom * Math.min(factor, MAX_SCREEN_PX / this.scale[0]));
    const after = this.toImage(left, top);
    if (this.zoom === 1) this.#moveTo(this.image.columns / 2, this.image.rows / 2);
    else this.#moveTo(this.x + before[0] - after[0], this.y + before[1] - after[1]);
  }

  // Screen pixels to one pixel of the image: across, and down.
  get scale() {
    const { rows, columns, pixel_size: [height, width] } = this.image;
    const fit = Math.min(this.element.clientWidth / (columns * width), this.element.clientHeight / (rows * height));
    return [fit * this.zoom * width, fit * this.zoom * height];
  }

  toScreen(x, y) {
    const [across, down] = this.scale;
    return [this.element.clientWidth / 2 + (x - this.x) * across, this.element.clientHeight / 2 + (y - this.y) * down];
  }

  toImage(left, top) {
    const [across, down] = this.scale;
    return [this.x + (left - this.element.clientWidth / 2) / across, this.y + (top - this.element.clientHeight / 2) / down];
  }

  // Whether the reader can see this shape's slice now.
  shows(shape) {
    return Boolean(this.image?.slices[this.slice]) && (shape.slice === this.slice || shape.paths.has(this.slice));
  }

  drawSoon() {
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    const { canvas, image } = this;
    clear(canvas);
    const isShown = Boolean(image?.slices[this.slice]) && canvas.width > 0;
    if (isShown) this.#paint(canvas, this.window, this.slice, this.x, this.y, this.scale.map((each) => each * devicePixelRatio));
    this.svg.replaceChildren(...(isShown ? this.marks.filter((mark) => this.shows(mark.shape)).map((mark) => this.#mark(mark)) : []));
    this.#label();
    this.ondraw();
  }

  // A shape's surroundings, enlarged, with nothing drawn on them.
  magnify(canvas, shape) {
    clear(canvas);
    const { slices, rows, pixel_size: [height, width], zero_hu } = this.image;
    const slice = this.shows(shape) ? this.slice : shape.slice;
    if (!slices[slice] || !canvas.height) return;
    const reach = Math.max(1.5 * shape.radius, (MAGNIFIED_SHARE / 2) * rows * height);
    const scale = [width, height].map((size) => (size * canvas.height) / 2 / reach);
    const window = zero_hu === null ? this.#windowAround(shape, reach / width, reach / height) : this.window;
    this.#paint(canvas, window, slice, shape.x, shape.y, scale);
  }

  // Nearly the range of these pixels, but never so narrow that noise looks like a finding.
  #windowAround({ slice, x, y }, across, down) {
    const [{ rows, columns, values }] = this.image.slices[slice];
    let [low, high] = [65535, 0];
    for (let row = Math.max(Math.floor(y - down), 0); row < Math.min(y + down, rows); row++) {
      for (let column = Math.max(Math.floor(x - across), 0); column < Math.min(x + across, columns); column++) {
        low = Math.min(low, values[row * columns + column]);
        high = Math.max(high, values[row * columns + column]);
      }
    }
    const [usual] = this.image.windows;
    const spare = Math.max(0.1 * (high - low), (0.35 * (usual.high - usual.low) - (high - low)) / 2);
    return { low: low - spare, high: high + spare };
  }

  // Windows only the pixels that the canvas shows, from the smallest copy that has enough of them.
  #paint(canvas, window, slice, x, y, [across, down]) {
    const levels = this.image.slices[slice];
    const level = Math.min(Math.max(Math.floor(-Math.log2(Math.max(across, down))), 0), levels.length - 1);
    const { rows, columns, values } = levels[level];
    const step = 2 ** level;
    const span = (middle, half, size) => [Math.max(Math.floor((middle - half) / step) - 2, 0), Math.min(Math.ceil((middle + half) / step) + 2, size)];
    const [left, right] = span(x, canvas.width / 2 / across, columns);
    const [top, bottom] = span(y, canvas.height / 2 / down, rows);
    if (right <= left || bottom <= top) return;
    const crop = new ImageData(right - left, bottom - top);
    const [colours, table] = [new Uint32Array(crop.data.buffer), this.#table(window)];
    for (let row = top, to = 0; row < bottom; row++) {
      for (let from = row * columns + left, end = to + crop.width; to < end; ) colours[to++] = table[values[from++]];
    }
    const windowed = new OffscreenCanvas(crop.width, crop.height);
    windowed.getContext("2d").putImageData(crop, 0, 0);
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = across * step > 2 ? "high" : "low";
    const corner = [canvas.width / 2 + (left * step - x) * across, canvas.height / 2 + (top * step - y) * down];
    context.drawImage(windowed, ...corner, crop.width * step * across, crop.height * step * down);
  }

  #table({ low, high }) {
    const table = new Uint32Array(65536);
    for (let value = 0; value < table.length; value++) {
      const grey = Math.min(Math.max(Math.round(((value - low) * 255) / (high - low)), 0), 255);
      table[value] = 0xff000000 | ((this.inverted ? 255 - grey : grey) * 0x010101);
    }
    return table;
  }

  #mark({ shape, name, classes }) {
    const [left, top] = this.toScreen(shape.x, shape.y);
    const radius = this.#ringPx(shape);
    const group = svgElement("g", { class: [...classes, radius < 2 * RING_GAP_PX && "small"].filter(Boolean).join(" "), "data-mark": name });
    const text = svgElement("text", { x: left + 0.75 * radius + 5, y: top - 0.75 * radius - 3 });
    text.textContent = name;
    const transform = `translate(${this.toScreen(0, 0)}) scale(${this.scale})`;
    const outline = svgElement("path", { d: shape.paths.get(this.slice) ?? "", transform });
    group.append(svgElement("circle", { cx: left, cy: top, r: radius }), outline, text);
    return group;
  }

  #ringPx(shape) {
    return (shape.radius * this.scale[0]) / this.image.pixel_size[1] + RING_GAP_PX;
  }

  #label() {
    const { image, element } = this;
    const isStack = image?.slices.length > 1;
    const [right, left] = element.querySelectorAll(".side");
    [right.textContent, left.textContent] = image?.sides ?? ["", ""];
    Object.assign(element.querySelector("input"), { hidden: !isStack, max: isStack ? image.slices.length - 1 : 0, value: this.slice });
    const facts = [];
    if (isStack) {
      const label = image.labels[this.slice];
      facts.push(`Slice ${this.slice + 1} of ${image.slices.length}${label ? `, image ${label}` : ""}`);
      if (!image.slices[this.slice]) facts.push("loading…");
    }
    if (image) {
      const { name, low, high } = this.window;
      const hu = image.zero_hu === null ? "" : ` W ${Math.round(high - low)} L ${Math.round((low + high) / 2 - image.zero_hu)}`;
      facts.push(name + hu, `Zoom ${Math.round(100 * this.scale[0] * devicePixelRatio)}%`);
    }
    element.querySelector(".facts").textContent = facts.join(" · ");
  }

  #moveTo(x, y) {
    this.x = Math.min(Math.max(x, 0), this.image.columns);
    this.y = Math.min(Math.max(y, 0), this.image.rows);
    this.drawSoon();
  }

  #place(event) {
    const box = this.element.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  #wheel(event) {
    event.preventDefault();
    if (!this.image) return;
    const turn = event.deltaMode ? Math.sign(event.deltaY) * 100 : event.deltaY;
    if (this.image.slices.length === 1 || event.ctrlKey) return this.zoomBy(2 ** (-turn / 300), ...this.#place(event));
    this.turned = (this.turned ?? 0) + turn;
    if (Math.abs(this.turned) < WHEEL_STEP) return;
    this.scrollTo(this.slice + Math.sign(this.turned));
    this.turned = 0;
  }

  #press(down) {
    if (!this.image || down.target.matches("input")) return;
    const { image, x, y, window: { low, high } } = this;
    let isDrag = false;
    this.element.setPointerCapture(down.pointerId);
    this.element.onpointermove = (move) => {
      const [across, downward] = [move.clientX - down.clientX, move.clientY - down.clientY];
      isDrag ||= Math.hypot(across, downward) > DRAG_PX;
      if (!isDrag || image !== this.image) return;
      if (down.button !== 2 && !down.shiftKey) return this.#moveTo(x - across / this.scale[0], y - downward / this.scale[1]);
      const [centre, width] = [(low + high) / 2 + (downward * (high - low)) / 400, Math.max((high - low) * 2 ** (across / 200), 2)];
      this.window = { name: "Own window", low: centre - width / 2, high: centre + width / 2 };
      this.drawSoon();
    };
    this.element.onpointerup = this.element.onpointercancel = (up) => {
      this.element.onpointermove = this.element.onpointerup = this.element.onpointercancel = null;
      if (up.type === "pointerup" && !isDrag && down.button === 0 && image === this.image) this.#click(down);
    };
  }

  #click(event) {
    if (this.lastClick && isDoubleClick(this.lastClick, event)) return;
    this.lastClick = event;
    const [left, top] = this.#place(event);
    const [x, y] = this.toImage(left, top);
    if (!this.image.slices[this.slice] || x < 0 || y < 0 || x >= this.image.columns || y >= this.image.rows) return;
    // Inside its ring but off the stone there may be a second stone, so only the stone itself is a hit.
    const hit = this.marks.find(({ shape }) => {
      const centre = this.toScreen(shape.x, shape.y);
      return this.shows(shape) && Math.hypot(left - centre[0], top - centre[1]) <= this.#ringPx(shape) - RING_GAP_PX + DRAG_PX;
    });
    this.onclick(event, this.image.toSource(this.slice, x, y), hit);
  }
}

function isDoubleClick(first, second) {
  const movedPx = Math.hypot(second.clientX - first.clientX, second.clientY - first.clientY);
  return second.timeStamp - first.timeStamp < DOUBLE_CLICK_MS && movedPx <= 2 * DRAG_PX;
}

// Gives it one pixel for each of the screen's.
function clear(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((px) => Math.round(px * devicePixelRatio));
  if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
  else canvas.getContext("2d").clearRect(0, 0, width, height);
}

function svgElement(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}
