// The search of the focality page. Users' text enters the page only as text nodes.
const MOST_SUGGESTIONS = 12;
// Words and signs, however they are spaced. Scripts without spaces are taken letter by letter.
const PIECE = /(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{N}\p{M}])+|\S/gu;
const pieces = text => text.normalize("NFC").toLowerCase().replaceAll("’", "'").match(PIECE) ?? [];
const fold = text => pieces(text).join(" ");

function element(tag, children, className = "") {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function strongestDimensions(model, at) {
  const key = element("bdi", [model.keys[at]], "key match");
  if (!model.strongest[at].length) {
    return [element("p", [key, " has no vector, as its words never stand near a context word."])];
  }
  const items = model.strongest[at].map(([dimension, deviations]) => {
    const [side, end, column] = deviations < 0 ? ["below", "lowest", 2] : ["above", "highest", 1];
    return element("li", [
      element("b", [`Dimension ${dimension}`]),
      `: ${Math.abs(deviations).toFixed(1)} standard deviations ${side} the mean. Its ${end} are `,
      ...model.rows[dimension].cells[column].cloneNode(true).childNodes,
    ]);
  });
  return [element("p", ["The strongest dimensions of ", key]), element("ol", items)];
}

function whyNotCovered(model, typed) {
  const words = typed.split(/\s+/).length;
  const unit = model.span > 1 ? `phrases of ${model.span} words` : "single words";
  if (words > model.span) return `is too long: these dimensions describe ${unit}.`;
  if (pieces(typed).length < model.span) return `is too short: these dimensions describe ${unit}.`;
  return `is not among ${model.among}. It is rarer than those, or not in the text.`;
}

function suggestions(model, query) {
  const holding = text => model.keys.filter((_, at) => ` ${model.folded[at]} `.includes(text));
  const isPart = (_, at) => ` ${query} `.includes(` ${model.folded[at]} `);
  const keys = new Set([...holding(` ${query} `), ...holding(query), ...model.keys.filter(isPart)]);
  const buttons = [...keys].slice(0, MOST_SUGGESTIONS).map(key => {
    const button = element("button", [element("bdi", [key])]);
    button.addEventListener("click", () => {
      box.value = key;
      box.focus();
      search();
    });
    return button;
  });
  return buttons.length ? [element("p", ["Try ", ...buttons])] : [];
}

function answer(model, typed) {
  const query = fold(typed);
  const at = model.keys.includes(typed) ? model.keys.indexOf(typed) : model.folded.indexOf(query);
  if (at >= 0) return strongestDimensions(model, at);
  const reason = ["“", element("bdi", [typed]), `” ${whyNotCovered(model, typed)}`];
  return [element("p", reason, "reason"), ...suggestions(model, query)];
}

// The list keeps the dimensions that show the text at one of their ends.
function filterList(model, query) {
  for (const row of model.rows) {
    const keys = [...row.querySelectorAll("bdi")];
    const hits = keys.map(key => key.classList.toggle("match", !!query && fold(key.textContent).includes(query)));
    row.hidden = !!query && !hits.includes(true);
  }
  model.list.hidden = model.rows.every(row => row.hidden);
}

function search() {
  const typed = box.value.trim();
  for (const model of models) {
    filterList(model, fold(typed));
    const found = typed ? answer(model, typed) : [];
    if (typed && !model.list.hidden) found.push(element("p", ["These dimensions show your text at an end:"]));
    model.found.replaceChildren(...found);
  }
}

const box = document.getElementById("search");
const sections = document.querySelectorAll("#dimensions details");
const models = (await unpacked(document.getElementById("strongest").textContent)).map((model, at) => ({
  ...model,
  folded: model.keys.map(fold),
  among: sections[at].querySelector(".among").textContent,
  found: sections[at].querySelector(".found"),
  list: sections[at].querySelector(".list"),
  rows: [...sections[at].querySelectorAll("tbody tr")],
}));
box.addEventListener("input", search);
document.getElementById("matches").textContent = "";
search();
