// Making elements, writing numbers and saving files.

// Strings only ever become text nodes, so nothing in a corpus can turn into markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = id => document.getElementById(id);

// Control characters and direction overrides are shown as their codes, not obeyed.
const visible = text => text.replace(
  /[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]/gu,
  char => "\\u" + char.charCodeAt(0).toString(16).padStart(4, "0"));
const isolated = text => element("bdi", {}, visible(text));
const inQuotes = text => `“${visible(text)}”`;
const paragraph = (...children) => element("p", {}, ...children);
const hint = (...children) => element("p", {class: "hint"}, ...children);

function button(label, action) {
  const node = element("button", {type: "button"}, label);
  node.addEventListener("click", action);
  return node;
}

const whole = value => value.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
// Going through a number drops the sign of "-0.000".
const fixed = (value, digits = 3) =>
  value === null ? "–" : Number(value.toFixed(digits)).toFixed(digits);
const chance = value => value !== null && value < 0.001 ? value.toExponential(1) : fixed(value);
const bound = value => Number.isFinite(value) ? fixed(value) : value < 0 ? "−∞" : "∞";
const withInterval = ({value, low, high}) =>
  fixed(value) + (low === null || low === high ? "" : ` (${bound(low)} to ${bound(high)})`);

function saveFile(title, ending, type, text) {
  const name = title.replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").slice(0, 60).trim().replaceAll(" ", "-");
  const address = URL.createObjectURL(new Blob([text], {type}));
  element("a", {href: address, download: `${name}.${ending}`}).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

// The same form as the CSV files beside the page: an apostrophe keeps a formula from running.
function csvCell(value) {
  if (typeof value !== "string") return Number.isFinite(value) ? value : "";
  const text = visible(value), guard = /^[\s"]*[=+\-@＝＋－＠]./s.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}
const csvText = rows => "\ufeff" + rows.map(row => row.map(csvCell).join(",") + "\r\n").join("");
