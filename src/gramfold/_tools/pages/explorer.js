// The explorer's page. Users' text reaches it only through textContent, and so stays text.

const SKELETON = `
  <div class="bar" role="search">
    <button name="back" disabled>← Back</button>
    <input dir="auto" autocomplete="off" spellcheck="false">
    <button name="go">Go</button>
    <button name="add" title="Shift+Enter">Add to selection</button>
    <span role="status"></span>
  </div>
  <div class="map">
    <svg tabindex="0" role="application" aria-label="Map of words. Arrow keys move it, + and -
      zoom, 0 shows all, and Enter selects the word in the middle."><path/><g></g></svg>
    <div class="zoom">
      <button aria-label="Zoom in">+</button><button aria-label="Zoom out">−</button>
      <button aria-label="Show all">⤢</button>
    </div>
  </div>
  <div class="answer" tabindex="0" role="group" aria-label="The selection"></div>
  <div class="evidence" tabindex="-1"></div>`;
const HELP = `Click a word, or type one. Drag to move the map. Hold Shift to add a word to the
  selection, or to drag a box around several.`;
const PHRASE_HELP = `Type a phrase to see the dimensions that respond to it. Select two words to
  see the dimension that tells their phrases apart.`;
const MARGIN = 30, LINE = 15, LONGEST_LABEL = 30, REACH = 12, PAN = 40;
const ZOOM_STEP = 1.5, CLOSE_ZOOM = 4, MOST_ZOOM = 200;

function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function svgElement(tag, attributes, textContent = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return Object.assign(node, { textContent });
}

function sectionElement({ title, note, columns, rows }, ask) {
  const cell = ({ text, request }, at) => {
    const onclick = (event) =>
      ask(event.shiftKey && request.select ? { add: request.select } : request);
    const content = element("bdi", { textContent: text });
    const child = request ? element("button", { onclick }, [content]) : content;
    return element("td", { className: `column-${columns[at]}` }, [child]);
  };
  const heads = columns.map((name) =>
    element("th", { textContent: name, className: `column-${name}` }));
  const lines = [heads, ...rows.map((row) => row.map(cell))];
  return element("section", {}, [
    element("h4", { textContent: title }),
    element("p", { textContent: note }),
    element("table", {}, rows.length ? lines.map((cells) => element("tr", {}, cells)) : []),
  ]);
}

class WordMap {
  constructor(svg, points, ask) {
    Object.assign(this, { svg, ask, points, mapped: points, prefix: "" });
    Object.assign(this, { selected: new Set(), near: new Set(), x: 0.5, y: 0.5, zoom: 1 });
    this.ruler = element("canvas").getContext("2d");
    svg.onpointerdown = (event) => this.drag(event);
    svg.onkeydown = (event) => this.press(event);
    svg.onfocus = svg.onblur = () => this.draw();
    svg.onwheel = (event) => {
      if (!event.ctrlKey && !svg.matches(":focus")) return; // the notebook is being scrolled
      event.preventDefault();
      this.zoomBy(ZOOM_STEP ** (-event.deltaY / 120), ...this.pointer(event));
    };
  }

  get size() { return [this.svg.clientWidth, this.svg.clientHeight]; }
  get middle() { return this.size.map((length) => length / 2); }
  get scale() { return this.size.map((length) => (length - 2 * MARGIN) * this.zoom); }

  pointer(event) {
    const box = this.svg.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  moveBy(right, down) {
    const inside = (value) => Math.min(Math.max(value, 0), 1), [across, upright] = this.scale;
    this.x = inside(this.x + right / across);
    this.y = inside(this.y + down / upright);
    this.draw();
  }

  // The place under (left, top) stays where it is.
  zoomBy(factor, left = this.middle[0], top = this.middle[1]) {
    const before = this.zoom;
    this.zoom = Math.min(Math.max(before * factor, 1), MOST_ZOOM);
    const growth = this.zoom / before - 1;
    this.moveBy((left - this.middle[0]) * growth, (top - this.middle[1]) * growth);
  }

  showAll() {
    Object.assign(this, { x: 0.5, y: 0.5, zoom: 1 }).draw();
  }

  show({ selection, guests, sections }) {
    const linked = sections.flatMap(({ rows }) => rows.flat().map((cell) => cell.request?.select));
    this.selected = new Set(selection);
    this.near = new Set(linked.flat());
    this.points = [...this.mapped, ...guests];
    const only = selection.length === 1 && this.points.find(([key]) => key === selection[0]);
    if (only && only[0] !== this.clicked) {
      Object.assign(this, { x: only[1], y: only[2], zoom: Math.max(this.zoom, CLOSE_ZOOM) });
    }
    this.clicked = null;
    this.draw();
    const count = (keys) => keys.filter((key) => this.selected.has(key)).length;
    const [seen, all] = [this.visible.map(({ key }) => key), this.points.map(([key]) => key)];
    if (count(seen) < count(all)) this.showAll();
  }

  kindOf(key) {
    if (this.selected.has(key)) return "selected";
    if (this.prefix && key.toLowerCase().startsWith(this.prefix)) return "match";
    return this.near.has(key) ? "near" : "plain";
  }

  draw(...extras) {
    const [width, height] = this.size, [across, upright] = this.scale;
    const order = ["selected", "match", "near", "plain"]; // and within each, the commonest first
    this.visible = this.points
      .map(([key, x, y]) => ({
        key,
        kind: this.kindOf(key),
        left: width / 2 + (x - this.x) * across,
        top: height / 2 + (y - this.y) * upright,
      }))
      .filter(({ left, top }) => left > 0 && left < width && top > 0 && top < height)
      .sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind));
    const dots = this.visible.map(({ left, top }) => `M${left} ${top}h0`);
    this.svg.querySelector("path").setAttribute("d", dots.join(""));
    const marks = this.visible
      .filter(({ kind }) => kind !== "plain")
      .map(({ kind, left, top }) => svgElement("circle", { class: kind, cx: left, cy: top, r: 3 }));
    if (this.svg.matches(":focus-visible")) {
      extras.push(svgElement("circle", { class: "box", cx: "50%", cy: "50%", r: REACH }));
    }
    this.svg.querySelector("g").replaceChildren(...marks, ...this.labels(), ...extras);
  }

  // A label stands above its dot or else below, unless it would cover another or leave the map.
  labels() {
    const placed = [], [width, height] = this.size;
    this.ruler.font = `bold 12px ${getComputedStyle(this.svg).fontFamily}`;
    for (const { key, kind, left, top } of this.visible) {
      const text = key.slice(0, LONGEST_LABEL), half = this.ruler.measureText(text).width / 2 + 3;
      const covers = (y) => (other) =>
        Math.abs(other.y - y) < LINE && Math.abs(other.left - left) < other.half + half;
      const y = [top - 5, top + 13].find((y) => y > LINE && y < height && !placed.some(covers(y)));
      if (!y || (kind === "plain" && (left < half || left > width - half))) continue;
      const node = svgElement("text", { class: kind, x: left, y, "data-key": key }, text);
      placed.push({ left, y, half, node });
    }
    return placed.map(({ node }) => node);
  }

  nearest(x, y, reach) {
    const distance = ({ left, top }) => Math.hypot(left - x, top - y);
    const close = this.visible.filter((point) => distance(point) < reach);
    return close.sort((a, b) => distance(a) - distance(b))[0]?.key;
  }

  choose(key, isAdded) {
    this.clicked = key; // the map stays still under the pointer
    if (key !== undefined) this.ask(isAdded ? { add: [key] } : { select: [key] });
  }

  press(event) {
    const action = {
      ArrowLeft: () => this.moveBy(-PAN, 0),
      ArrowRight: () => this.moveBy(PAN, 0),
      ArrowUp: () => this.moveBy(0, -PAN),
      ArrowDown: () => this.moveBy(0, PAN),
      "+": () => this.zoomBy(ZOOM_STEP),
      "=": () => this.zoomBy(ZOOM_STEP),
      "-": () => this.zoomBy(1 / ZOOM_STEP),
      0: () => this.showAll(),
      Enter: () => this.choose(this.nearest(...this.middle, Infinity), event.shiftKey),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  // A press of the pointer becomes a click, a move of the map, or with Shift a box.
  drag(down) {
    if (down.button) return;
    const { svg } = this, start = this.pointer(down), label = down.target.dataset.key;
    let last = start, box = null, hasMoved = false;
    svg.setPointerCapture(down.pointerId);
    svg.onpointermove = (event) => {
      const [x, y] = this.pointer(event), across = x - start[0], upright = y - start[1];
      if (!(hasMoved ||= Math.hypot(across, upright) > 4)) return;
      if (down.shiftKey) {
        box = { x: Math.min(x, start[0]), y: Math.min(y, start[1]) };
        Object.assign(box, { width: Math.abs(across), height: Math.abs(upright) });
        this.draw(svgElement("rect", { class: "box", ...box }));
      } else this.moveBy(last[0] - x, last[1] - y);
      last = [x, y];
    };
    svg.onpointerup = svg.onpointercancel = (event) => {
      svg.onpointermove = svg.onpointerup = svg.onpointercancel = null;
      const isInside = ({ left, top }) =>
        left >= box.x && left <= box.x + box.width && top >= box.y && top <= box.y + box.height;
      if (box) this.ask({ select: this.visible.filter(isInside).map(({ key }) => key) });
      else if (!hasMoved && event.type === "pointerup") {
        this.choose(label ?? this.nearest(...start, REACH), down.shiftKey);
      }
      this.draw();
    };
  }
}

function render({ model, el }) {
  const root = element("div", { className: "gramfold-explorer", innerHTML: SKELETON });
  // JupyterLab would take the keys, and a click with Shift, as meant for its cells.
  root.dataset.lmSuppressShortcuts = "true";
  root.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation());
  el.append(root);
  const find = (selector) => root.querySelector(selector);
  const [back, query, go, add, status] = find(".bar").children;
  const { points, span } = model.get("_map");
  let waiting = 0, unasked = null;

  function send(request) {
    root.ariaBusy = String(++waiting > 0);
    model.send(request);
  }
  function ask(request) {
    status.textContent = "";
    send(request);
  }
  // Senses are slow, so they are asked for only when no click waits for its answer.
  function askForEvidence() {
    if (waiting || !unasked) return;
    unasked = null;
    send({ sense: null });
  }
  function fill(panel, nodes) {
    const hadFocus = panel.contains(document.activeElement);
    panel.replaceChildren(...nodes);
    if (hadFocus) panel.focus({ preventScroll: true });
  }
  const elementsOf = (sections) => sections.map((section) => sectionElement(section, ask));
  const map = new WordMap(find("svg"), points, ask);

  function showAnswer() {
    const answer = model.get("_answer"), help = span > 1 ? [HELP, PHRASE_HELP] : [HELP];
    const paragraphs = help.map((textContent) => element("p", { textContent }));
    fill(find(".answer"), answer.sections.length ? elementsOf(answer.sections) : paragraphs);
    find(".answer").scrollTop = 0;
    if (answer.steps < 2 && back.matches(":focus")) query.focus();
    back.disabled = answer.steps < 2;
    if (!query.matches(":focus")) query.value = map.prefix = "";
    map.show(answer);
    unasked = answer.word;
    askForEvidence();
  }
  const showEvidence = () => fill(find(".evidence"), elementsOf(model.get("_evidence")));

  function submit(action) {
    if (query.value.trim()) ask({ [action]: [query.value.trim()] });
    query.select(); // so that the next word replaces it
    map.prefix = "";
  }
  query.placeholder = query.ariaLabel = span > 1 ? `A word, or a phrase of ${span}` : "A word";
  query.oninput = () => Object.assign(map, { prefix: query.value.trim().toLowerCase() }).draw();
  query.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) submit(event.shiftKey ? "add" : "select");
  };
  go.onclick = () => submit("select");
  add.onclick = () => submit("add");
  back.onclick = () => ask({ back: true });
  const [closer, further, whole] = find(".zoom").children;
  closer.onclick = () => map.zoomBy(ZOOM_STEP);
  further.onclick = () => map.zoomBy(1 / ZOOM_STEP);
  whole.onclick = () => map.showAll();

  model.on("change:_answer", showAnswer);
  model.on("change:_evidence", showEvidence);
  model.on("msg:custom", ({ notes }) => {
    waiting = Math.max(waiting - 1, 0); // another view of the widget may have asked
    root.ariaBusy = String(waiting > 0);
    if (notes.length) status.textContent = notes.join(". ");
    askForEvidence();
  });
  showAnswer();
  showEvidence();
  const resizing = new ResizeObserver(() => map.draw());
  resizing.observe(find("svg"));
  return () => resizing.disconnect();
}

export default { render };
