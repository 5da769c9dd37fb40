// Plots are drawn at the width that they are shown at, so their text keeps its size. All their
// styles are attributes, so a saved plot looks the same without the page.

const INK = "#14508c", GREY = "#525c66", PALE = "#a5adb5", FAINT = "#e8ebef";
const FONT = "Arial, Helvetica, sans-serif", LINE_HEIGHT = 16;
const MOST_LABELS = 40, PICKING_DISTANCE = 12;
const CONTROLS = report.within.length ? `, within ${visible(report.within.join(" and "))}` : "";
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, weight = "normal") {
  ruler.font = `${weight} 12px ${FONT}`;
  return ruler.measureText(text).width;
}

function fitted(text, room, weight) {
  if (textWidth(text, weight) <= room) return text;
  const letters = [...text].slice(0, 200);
  while (letters.length > 1 && textWidth(letters.join("") + "…", weight) > room) letters.pop();
  return letters.join("") + "…";
}

function wrapped(text, room, weight) {
  const lines = [];
  for (const word of text.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && textWidth(longer, weight) <= room) lines[lines.length - 1] = longer;
    else lines.push(fitted(word, room, weight));
  }
  return lines;
}

function extent(values) {
  const known = values.filter(Number.isFinite);
  const low = known.reduce((a, b) => Math.min(a, b)), high = known.reduce((a, b) => Math.max(a, b));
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

const label = (x, y, anchor, text, more = {}) => shape("text", {x, y, "text-anchor": anchor, ...more}, text);
const line = (x1, y1, x2, y2, stroke, more = {}) => shape("line", {x1, y1, x2, y2, stroke, ...more});
const dot = (cx, cy, isFilled) =>
  shape("circle", {cx, cy, r: 3.5, fill: isFilled ? INK : "#fff", stroke: INK, "stroke-width": 1.5});
const withTooltip = (text, ...shapes) => shape("g", {}, shape("title", {}, text), ...shapes);

// A plot grows downwards from its title: `bottom` is where the next part goes.
class Plot {
  constructor(width, title) {
    Object.assign(this, {width, title, bottom: 0, numbers: []});
    this.svg = shape("svg",
      {role: "img", "aria-label": title, "font-family": FONT, "font-size": 12, fill: "#1d232a"},
      shape("rect", {width: "100%", height: "100%", fill: "#fff"}));
    this.addLines(title + CONTROLS, "start", {"font-weight": "bold", class: "title"});
    this.bottom += 10;
  }

  add(...shapes) { this.svg.append(...shapes); }

  addLines(text, anchor, style) {
    const x = anchor === "start" ? 2 : this.width / 2;
    for (const part of wrapped(text, this.width - 4, style["font-weight"])) {
      this.add(label(x, this.bottom += LINE_HEIGHT, anchor, part, style));
    }
  }

  // What has a tooltip is also listed below the plot, for keyboards and touch screens.
  addDescribed(text, ...shapes) {
    this.numbers.push(text);
    this.add(withTooltip(text, ...shapes));
  }

  // Levels over the next `height` pixels. Returns their scale, and where the plot's area starts.
  addVerticalAxis(range, height, name) {
    const levels = ticks(range, 6), middle = this.bottom + height / 2;
    const left = 28 + Math.max(...levels.map(level => textWidth(String(level))));
    const y = scale(range, this.bottom + height - 6, this.bottom + 6);
    for (const level of levels) {
      this.add(line(left, y(level), this.width - 4, y(level), level ? FAINT : PALE),
               label(left - 5, y(level) + 4, "end", String(level), {fill: GREY}));
    }
    this.add(label(12, middle, "middle", fitted(name, height), {transform: `rotate(-90 12 ${middle})`}));
    this.bottom += height;
    return {y, left};
  }

  figure(axisName, key) {
    this.addLines(axisName, "middle", {});
    this.addLines(key, "start", {fill: GREY, "font-size": 11});
    const {svg, width, title} = this, height = Math.ceil(this.bottom + 6);
    filled(svg, {width, height, viewBox: `0 0 ${width} ${height}`}, []);
    const save = () => saveFile(title, "svg", "image/svg+xml", new XMLSerializer().serializeToString(svg));
    const caption = element("figcaption", {}, button("Save as SVG", save));
    if (this.numbers.length) {
      caption.append(element("details", {}, element("summary", {}, "Numbers"),
        element("ul", {}, ...this.numbers.map(text => element("li", {}, text)))));
    }
    return element("figure", {}, svg, caption);
  }
}

// One very wide interval must not flatten the plot.
function shownRange(points) {
  const [least, most] = extent([0, ...points.flatMap(each => [each.value, each.baseline])]);
  const widths = points.map(each => each.high - each.low).filter(width => width > 0 && width < Infinity).sort((a, b) => a - b);
  const medianWidth = widths[Math.ceil(widths.length / 2) - 1] ?? 0;
  const reach = Math.max(most - least, medianWidth);
  const ends = points.flatMap(each => [each.low ?? 0, each.high ?? 0]);
  const [lowest, highest] = [Math.min(...ends), Math.max(...ends)];
  return [Math.max(Math.min(lowest, least), least - reach), Math.min(Math.max(highest, most), most + reach)];
}

// A point's interval, cut to the range, and which of its ends were cut: 0 is the low one.
function cutInterval(point, range) {
  const ends = [point.low ?? point.value, point.high ?? point.value];
  const shown = [Math.max(ends[0], range[0]), Math.min(ends[1], range[1])];
  return {shown, cutEnds: [0, 1].filter(end => shown[end] !== ends[end])};
}
const arrow = d => shape("path", {d, fill: INK, class: "goes-on"});
const ARROW_KEY = "Arrow: the interval goes on.";

// One row for each point, with its interval. Plots that are given the same `peers` have one scale.
function intervalPlot({width, title, points, peers = points, axisName, key}) {
  const plot = new Plot(width, title), row = 19, top = plot.bottom, range = shownRange(peers), keys = new Set([key]);
  const left = Math.min(width * 0.45, Math.max(...peers.map(each => textWidth(each.name))) + 3);
  const x = scale(range, left + 12, width - 14), bottom = top + row * points.length;
  for (const tick of ticks(range, Math.max(3, (width - left) / 55))) {
    plot.add(line(x(tick), top, x(tick), bottom, tick ? FAINT : PALE),
             label(x(tick), bottom + 13, "middle", String(tick), {fill: GREY}));
  }
  points.forEach((point, at) => {
    const {name, value, isFilled} = point, y = top + row * (at + 0.5);
    const {shown, cutEnds} = cutInterval(point, range);
    const arrows = cutEnds.map(end => arrow(`M${x(shown[end])} ${y - 4}v8l${end ? 7 : -7} -4z`));
    if (arrows.length) keys.add(ARROW_KEY);
    if (Number.isFinite(point.baseline)) plot.add(line(x(point.baseline), y - 7, x(point.baseline), y + 7, GREY));
    plot.addDescribed(`${name}: ${withInterval(point)}`,
      label(left, y + 4, "end", fitted(name, left)),
      line(x(shown[0]), y, x(shown[1]), y, INK, {"stroke-width": 1.5}), ...arrows,
      dot(x(value), y, isFilled));
  });
  plot.bottom = bottom + 15;
  return plot.figure(axisName, [...keys].join(" "));
}

// A line that breaks where a value is missing.
function brokenLine(values, x, y, style) {
  const steps = values.map((value, at) => !Number.isFinite(value) ? "" :
    `${Number.isFinite(values[at - 1]) ? "L" : "M"}${x(at)} ${y(value)}`);
  return shape("path", {d: steps.join(""), fill: "none", "stroke-width": 1.5, ...style});
}

// A line over the groups. There is a point for each group: it has a value, or else a reason.
function coursePlot({width, title, points, valueName, key}) {
  const plot = new Plot(width, title), range = shownRange(points), keys = new Set([key]);
  const {y, left} = plot.addVerticalAxis(range, 190, valueName);
  const x = scale([-0.5, points.length - 0.5], left + 8, width - 4), floor = plot.bottom + 10;
  plot.add(brokenLine(points.map(each => each.baseline), x, y, {stroke: GREY, "stroke-dasharray": "5 4"}),
           brokenLine(points.map(each => each.value), x, y, {stroke: INK}));
  points.forEach((point, at) => {
    if (!Number.isFinite(point.value)) {
      keys.add("×: too few uses or units.");
      return plot.addDescribed(`${point.name}: ${point.reason}`, label(x(at), floor, "middle", "×", {class: "gap"}));
    }
    const {shown, cutEnds} = cutInterval(point, range);
    const arrows = cutEnds.map(end => arrow(`M${x(at) - 4} ${y(shown[end])}h8l-4 ${end ? -7 : 7}z`));
    if (arrows.length) keys.add(ARROW_KEY);
    plot.addDescribed(`${point.name}: ${withInterval(point)}`,
      line(x(at), y(shown[0]), x(at), y(shown[1]), INK), ...arrows, dot(x(at), y(point.value), point.isFilled));
  });
  plot.bottom = floor + 12;
  addGroupNames(plot, points.map(each => each.name), x);
  return plot.figure(visible(report.by_columns.join(" and ") || "group"), [...keys].join(" "));
}

// Level where they fit, and otherwise slanted and thinned out.
function addGroupNames(plot, names, x) {
  const room = x(1) - x(0), widest = Math.max(...names.map(name => textWidth(name)));
  const isLevel = widest < room - 6, length = Math.min(widest, 90), top = plot.bottom;
  names.forEach((name, at) => {
    if (isLevel) return plot.add(label(x(at), top + 2, "middle", name, {fill: GREY}));
    if ((names.length - 1 - at) % Math.ceil(18 / room)) return;
    const slant = {fill: GREY, transform: `rotate(-50 ${x(at) + 4} ${top})`};
    plot.add(label(x(at) + 4, top, "end", fitted(name, length), slant));
  });
  plot.bottom += isLevel ? 4 : 0.77 * length;
}

// A dot for each word, against its uses. The first are labelled where there is room.
function scatterPlot({width, title, points, valueName, key, onPick}) {
  const plot = new Plot(width, title), height = Math.min(420, width);
  const {y, left} = plot.addVerticalAxis(extent([0, ...points.map(each => each.value)]), height, valueName);
  const [fewest, most] = extent(points.map(each => Math.log10(each.uses)));
  const across = scale([fewest - 0.1, most + 0.1], left, width - 20), x = uses => across(Math.log10(uses));
  for (let power = 1; power < 10 ** (most + 0.1); power *= 10) {
    const marks = (most - fewest) * 130 < width ? [power, 3 * power] : [power];
    for (const uses of marks.filter(each => x(each) >= left && x(each) <= width - 24)) {
      plot.add(label(x(uses), plot.bottom + 12, "middle", whole(uses), {fill: GREY}));
    }
  }
  plot.bottom += 14;
  const spots = points.map(point => ({...point, x: x(point.uses), y: y(point.value)}));
  for (const [isFilled, stroke] of [[false, PALE], [true, INK]]) {
    const d = spots.filter(spot => spot.isFilled === isFilled)
      .map(spot => `M${spot.x.toFixed(1)} ${spot.y.toFixed(1)}h.01`).join("");
    const size = spots.length > 1000 ? 3.5 : 7;
    plot.add(shape("path", {d, stroke, "stroke-width": size, "stroke-linecap": "round", class: "pickable"}));
  }
  addWordLabels(plot, spots, onPick);
  plot.svg.addEventListener("click", event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.svg.getScreenCTM().inverse());
    const distance = spot => Math.hypot(spot.x - at.x, spot.y - at.y);
    const nearest = spots.reduce((a, b) => distance(b) < distance(a) ? b : a);
    if (distance(nearest) < PICKING_DISTANCE) onPick(nearest.word);
  });
  return plot.figure("uses, on a logarithmic scale", `Each dot is a word. Dark: significant. ${key}`.trim());
}

function addWordLabels(plot, spots, onPick) {
  const placed = [];
  for (const spot of spots.slice(0, 500)) {
    const text = fitted(visible(spot.word), 130), right = spot.x + 10 + textWidth(text);
    const isHidden = other => other.x > spot.x + 3 && other.x < right && Math.abs(other.y - spot.y) < 7;
    const overlaps = other => other.x < right && spot.x < other.right && Math.abs(other.y - spot.y) < 15;
    if (right > plot.width || placed.some(overlaps) || spots.some(isHidden)) continue;
    const node = label(spot.x + 5, spot.y + 4, "start", text, {class: "pickable"});
    node.addEventListener("click", event => {
      event.stopPropagation();  // the nearest dot may be another word's
      onPick(spot.word);
    });
    plot.add(node);
    if (placed.push({...spot, right}) === MOST_LABELS) return;
  }
}
