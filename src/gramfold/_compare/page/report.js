const PAGE = 200;  // rows of the ranking that are drawn at once
const LEAST_PLOTTED = 10;  // words; fewer are read more easily in the ranking
const {groups, level, tables} = JSON.parse(document.getElementById("data").textContent);
const names = groups.map(group => group.name);
const records = ({columns, rows}) =>
  rows.map(row => Object.fromEntries(columns.map((name, at) => [name, row[at]])));
const fold = text => text.normalize("NFC").toLowerCase();
const isolated = text => element("bdi", {}, visible(text));
const find = id => document.getElementById(id);

const words = records(tables.words).map((word, at) => ({
  ...word, rank: at + 1, folded: fold(word.word), total: word.uses.reduce((a, b) => a + b),
  significant: word.q !== null && word.q <= level, neighbors: [], passages: [], trajectory: []}));
const byName = new Map(words.map(word => [word.word, word]));
for (const table of ["neighbors", "passages", "trajectory"]) {
  for (const record of records(tables[table])) byName.get(record.word)[table].push(record);
}
let matching = words, chosen = null;

function addRows() {
  const body = find("words").tBodies[0];
  for (const word of matching.slice(body.rows.length, body.rows.length + PAGE)) {
    const number = text => element("td", {class: "number"}, text);
    word.row = element("tr", {tabindex: 0, class: word.significant ? "significant" : ""},
      number(whole(word.rank)), element("td", {}, isolated(word.word)),
      ...[figure(word.change), chance(word.p), chance(word.q), whole(word.total)].map(number));
    word.row.addEventListener("click", () => choose(word));
    word.row.addEventListener("keydown", event => event.key === "Enter" && choose(word));
    body.append(word.row);
  }
  find("more").hidden = body.rows.length === matching.length;
}

function search() {
  const query = fold(find("search").value.trim()), least = Number(find("least").value);
  matching = words.filter(word => word.folded.includes(query) && word.total >= least);
  matching.sort((a, b) => (b.folded === query) - (a.folded === query));
  find("words").tBodies[0].replaceChildren();
  addRows();
  find("matches").textContent = matching.length
    ? `${whole(matching.length)} of ${whole(words.length)} words. Click one to see what differs.`
    : "No word in this report matches. A word is missing if it has too few uses or was not named.";
  if (matching.length) choose(matching[0]); else find("detail").replaceChildren();
}

function verdict(word) {
  if (word.p === null) return `It has no score, as there are ${visible(word.reason)}.`;
  const figures = `change ${figure(word.change)}, p ${chance(word.p)}, q ${chance(word.q)}`;
  if (word.significant) return `Its use differs between the groups: ${figures}.`;
  const reason = word.reason ? ` There are ${word.reason}.` : "";
  return `The groups do not differ significantly: ${figures}. What follows may be chance.${reason}`;
}

function passage({before, use, after, file, line}) {
  return element("blockquote", {},
    element("span", {dir: "auto"}, visible(before), element("mark", {}, visible(use)), visible(after)),
    element("cite", {title: visible(file)}, isolated(file.split(/[/\\]/).pop()), `, line ${whole(line)}`));
}

const perMillion = (word, at) => 1e6 * word.uses[at] / groups[at].tokens;

function trajectory(word) {
  if (!word.trajectory.length) return [];
  const points = word.trajectory.map(step => ({
    at: names.indexOf(step.group), value: step.from_first, low: step.from_first_low, high: step.from_first_high}));
  const rates = names.map((_, at) => ({at, value: perMillion(word, at)}));
  return [
    element("h3", {}, "Change since ", isolated(word.trajectory[0].group), element("small", {}, "with 95% intervals")),
    trajectoryPlot(names, points, 220, "The change since the first group"),
    element("h3", {}, "Uses in a million tokens"),
    trajectoryPlot(names, rates, 140, "The frequency in each group")];
}

function groupPanels(word) {
  const panels = [], others = [];
  names.forEach((name, at) => {
    const own = table => word[table].filter(record => record.group === name);
    if (!word.units[at]) return others.push(others.length ? ", " : "", isolated(name), ` (${whole(word.uses[at])})`);
    const rate = whole(+perMillion(word, at).toPrecision(2));
    panels.push(element("h3", {}, isolated(name),
      element("small", {}, `${whole(word.uses[at])} uses, or ${rate} in a million tokens`)));
    if (!own("passages").length) return;
    const passages = element("div", {class: "passages"}, ...own("passages").map(passage));
    panels.push(element("div", {class: "group"}, leanPlot(own("neighbors")), passages));
  });
  if (others.length) {
    panels.push(element("p", {class: "hint"}, "Groups with too few uses or units, and their uses: ", ...others, "."));
  }
  return panels;
}

function choose(word) {
  chosen?.row?.classList.remove("chosen");
  (chosen = word).row?.classList.add("chosen");
  const hint = word.passages.length
    ? "For each group: the neighbours that it leans to, and typical passages."
    : word.p === null ? "" : "Neighbours and passages are kept for the head of the ranking. " +
      "To get them for this word, name it with --words.";
  find("detail").replaceChildren(
    element("h2", {}, isolated(word.word)), element("p", {}, verdict(word)),
    ...trajectory(word), element("p", {class: "hint"}, hint), ...groupPanels(word));
  if (find("detail").getBoundingClientRect().top < 0) find("detail").scrollIntoView();
}

find("search").addEventListener("input", search);
find("least").addEventListener("input", search);
find("more").addEventListener("click", addRows);
search();
const scored = words.filter(word => word.p !== null);
if (scored.length >= LEAST_PLOTTED) find("overview").append(overviewPlot(scored, choose));
else find("overview").hidden = true;
