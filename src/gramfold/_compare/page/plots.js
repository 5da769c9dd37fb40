// Strings only ever become text nodes, so nothing in a corpus can turn into markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const drawing = document.createElement("div");
drawing.innerHTML = "<svg></svg>";
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS(drawing.firstChild.namespaceURI, tag), attributes, children);

// Control characters and direction overrides are shown as their codes, not obeyed.
const visible = text => text.replace(/[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
  char => "\\u" + char.charCodeAt(0).toString(16).padStart(4, "0"));
const shortened = (text, most) =>
  visible([...text].length > most ? [...text].slice(0, most - 1).join("") + "…" : text);
const whole = value => value.toLocaleString("en");
const figure = value => value === null ? "–" : value.toFixed(3);
const chance = value => value !== null && value < 0.001 ? value.toExponential(1) : figure(value);

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  return high > low ? [low, high] : [low, low + 1];
}
const scale = ([low, high], from, to) => value => from + (value - low) / (high - low) * (to - from);

function ticks([low, high], most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = [1, 2, 5, 10].map(m => m * power).find(each => (high - low) / each <= most);
  const values = [];
  for (let at = Math.ceil(low / step); at * step <= high; at++) values.push(+(at * step).toPrecision(6));
  return values;
}

const canvas = (width, height, label) =>
  shape("svg", {width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label});
const caption = (x, y, anchor, text, kind = "tick") =>
  shape("text", {x, y, "text-anchor": anchor, class: kind}, text);

function addLevels(svg, range, y, left, right) {
  for (const tick of ticks(range, 5)) {
    svg.append(
      shape("line", {x1: left, x2: right, y1: y(tick), y2: y(tick), class: tick ? "grid" : "zero"}),
      caption(left - 6, y(tick) + 4, "end", String(tick)));
  }
}

// One row for each neighbour, with its interval.
function leanPlot(neighbors) {
  const range = extent([0, ...neighbors.flatMap(each => [each.low, each.high])]);
  const row = 19, bottom = row * neighbors.length + 4, x = scale(range, 118, 306);
  const svg = canvas(320, bottom + 18, "The neighbours that this group leans to");
  for (const tick of ticks(range, 4)) {
    svg.append(
      shape("line", {x1: x(tick), x2: x(tick), y1: 0, y2: bottom, class: tick ? "grid" : "zero"}),
      caption(x(tick), bottom + 13, "middle", String(tick)));
  }
  neighbors.forEach(({neighbor, lean, low, high}, at) => {
    const y = row * at + 11;
    svg.append(shape("g", {},
      shape("title", {}, `${visible(neighbor)}: ${figure(lean)} (${figure(low)} to ${figure(high)})`),
      caption(110, y + 4, "end", shortened(neighbor, 16), ""),
      shape("line", {x1: x(low), x2: x(high), y1: y, y2: y, class: "bar"}),
      shape("circle", {cx: x(lean), cy: y, r: 3.5, class: low > 0 ? "dot" : "dot hollow"})));
  });
  return svg;
}

// A line over the groups. Each point has the number of its group, a value, and maybe an interval.
function trajectoryPlot(names, points, height, label) {
  const width = 720, bottom = height - 44, x = scale([0, names.length - 1], 80, width - 30);
  const [least, most] = extent([0, ...points.map(point => point.value)]);
  const [lowest, highest] = extent([least, most, ...points.flatMap(p => [p.low ?? 0, p.high ?? 0])]);
  // One very wide interval must not flatten the line.
  const range = [Math.max(lowest, least - (most - least) / 3), Math.min(highest, most + (most - least) / 2)];
  const level = scale(range, bottom, 8), y = value => level(Math.max(range[0], Math.min(range[1], value)));
  const svg = canvas(width, height, label), path = key => points.map(p => `${x(p.at)},${y(p[key])}`);
  addLevels(svg, range, y, 60, width - 10);
  names.forEach((name, at) => {
    if (at % Math.ceil(names.length / 24)) return;
    const text = caption(x(at) + 8, bottom + 14, "end", shortened(name, 14));
    svg.append(filled(text, {transform: `rotate(-25 ${x(at) + 8} ${bottom + 14})`}, []));
  });
  if ("low" in points[0]) {
    svg.append(shape("polygon", {points: [...path("low"), ...path("high").reverse()].join(" "), class: "band"}));
  }
  svg.append(shape("polyline", {points: path("value").join(" "), class: "trace"}));
  for (const {at, value} of points) {
    svg.append(shape("circle", {cx: x(at), cy: y(value), r: 2.5, class: "dot"},
      shape("title", {}, `${visible(names[at])}: ${figure(value)}`)));
  }
  return svg;
}

// Change against uses, for the ranked words. The first are labelled where there is room.
function overviewPlot(words, onPick) {
  const width = 1000, bottom = 380, svg = canvas(width, bottom + 42, "Change against frequency");
  const [fewest, most] = extent(words.map(word => Math.log10(word.total)));
  const across = scale([fewest - 0.1, most + 0.1], 64, width - 60), x = uses => across(Math.log10(uses));
  const range = extent([0, ...words.map(word => word.change)]), y = scale(range, bottom - 6, 24);
  addLevels(svg, range, y, 64, width - 10);
  for (let power = 1; power < 10 ** (most + 0.1); power *= 10) {
    for (const uses of [power, 3 * power].filter(each => x(each) >= 64 && x(each) <= width - 30)) {
      svg.append(caption(x(uses), bottom + 16, "middle", whole(uses)));
    }
  }
  svg.append(caption(width / 2, bottom + 36, "middle", "uses", ""), caption(58, 11, "end", "change", ""));
  const spots = words.map(word => ({word, x: x(word.total), y: y(word.change)}));
  for (const significant of [false, true]) {
    const dots = spots.filter(spot => spot.word.significant === significant);
    svg.append(shape("path", {
      d: dots.map(spot => `M${spot.x.toFixed(1)} ${spot.y.toFixed(1)}h0`).join(""),
      "stroke-width": words.length > 1000 ? 3.5 : 7, class: significant ? "cloud significant" : "cloud"}));
  }
  const placed = [];
  for (const spot of spots.filter(each => each.word.significant || words.length <= 50).slice(0, 1500)) {
    const text = shortened(spot.word.word, 18), right = spot.x + 12 + 7 * text.length;
    const hides = other => other !== spot && other.x > spot.x && other.x < right && Math.abs(other.y - spot.y) < 7;
    const overlaps = other => other.x < right && spot.x < other.right && Math.abs(other.y - spot.y) < 14;
    if (placed.length === 40 || placed.some(overlaps) || spots.some(hides)) continue;
    placed.push({...spot, right});
    svg.append(caption(spot.x + 6, spot.y + 4, "start", text, "label"));
  }
  svg.addEventListener("click", event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distance = spot => Math.hypot(spot.x - at.x, spot.y - at.y);
    onPick(spots.reduce((a, b) => distance(b) < distance(a) ? b : a).word);
  });
  return svg;
}
