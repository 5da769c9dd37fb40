// The page shows the place that the address holds. Every action goes to another place.

const ROWS_AT_ONCE = 200;
const LEAST_PLOTTED = 10;  // words; a smaller report opens with its first word
const KEY_STEPS = {ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity};
const filters = byId("filters").elements, body = byId("words").tBodies[0], detail = byId("detail");

let place = null;
let ranked = [], filtered = [], listed = [];  // the view's rows; after the filters; after the search
let drawnWidth = 0;

function go(changes, {replace = false} = {}) {
  const next = {...place, ...changes}, isSame = addressOf(next) === addressOf(place);
  history[replace || isSame ? "replaceState" : "pushState"](null, "", addressOf(next));
  show(next);
  if (detail.getBoundingClientRect().top < 0) detail.scrollIntoView();
}

function show(next) {
  const isNewList = !place || addressOf({...place, word: ""}) !== addressOf({...next, word: ""});
  place = next;
  showControls();
  if (isNewList) showList();
  markChosenRow();
  showDetail();
}

function showControls() {
  for (const link of document.querySelectorAll("nav a")) {
    link.href = addressOf({...place, view: link.dataset.view});
    link.ariaCurrent = link.dataset.view === place.view ? "page" : null;
  }
  for (const name of ["search", "least", "axis", "group"]) {
    if (filters[name].value !== place[name]) filters[name].value = place[name];
  }
  filters.significant.checked = Boolean(place.significant);
  for (const name of ["axis", "group"]) {
    filters[name].parentElement.hidden = !VIEWS[place.view].filters.includes(name);
  }
  byId("copied").textContent = "";
}

// The list

const numberCell = (tag, text, isMinor) => element(tag, {class: isMinor ? "number minor" : "number"}, text);

function showList() {
  ranked = rankedRows(place);
  filtered = ranked.filter(row => passesFilters(place, row));
  listed = searched(filtered, place.search);
  byId("words").tHead.replaceChildren(element("tr", {},
    numberCell("th", "rank", true), element("th", {class: "word"}, "word"),
    ...VIEWS[place.view].columns.map(each => numberCell("th", each.heading, each.isMinor)),
    numberCell("th", "uses")));
  body.replaceChildren();
  drawRowsUpTo(ROWS_AT_ONCE);
  byId("list").scrollTop = 0;
  byId("matches").textContent = `${searchNote()} ${whole(listed.length)} of ${counted(ranked.length, "word")}.`;
}

function searchNote() {
  if (!folded(place.search)) return "";
  const word = wordTyped(place.search), isIn = rows => rows.some(row => row.word === word);
  if (!word) return whyMissing(place.search) + (listed.length ? " Words that hold it:" : "");
  if (!isIn(ranked)) return `${inQuotes(word.name)} has no row in this ranking; its result says why.`;
  return isIn(filtered) ? "" : `The filters hide ${inQuotes(word.name)} from the list, but its result is open.`;
}

function drawRowsUpTo(count) {
  for (const {rank, record, word} of listed.slice(body.rows.length, count)) {
    const link = element("a", {href: addressOf({...place, word: word.name}), tabindex: -1}, isolated(word.name));
    body.append(element("tr", {class: isSignificant(record) ? "significant" : ""},
      numberCell("td", whole(rank), true), element("td", {class: "word"}, link),
      ...VIEWS[place.view].columns.map(each => numberCell("td", each.format(record[each.key]), each.isMinor)),
      numberCell("td", whole(word.total))));
  }
  byId("more").hidden = body.rows.length === listed.length;
}

// The list is one stop for the Tab key, and the arrow keys move within it.
function makeTabStop(at) {
  drawRowsUpTo(ROWS_AT_ONCE * (Math.floor(at / ROWS_AT_ONCE) + 1));
  tabStop()?.setAttribute("tabindex", -1);
  body.rows[at]?.querySelector("a").setAttribute("tabindex", 0);
}
const tabStop = () => body.querySelector("a[tabindex='0']");

function markChosenRow() {
  const word = chosenWord(), at = listed.findIndex(row => row.word === word);
  body.querySelector(".chosen")?.classList.remove("chosen");
  if (at >= 0 || !tabStop()) makeTabStop(Math.max(at, 0));
  if (at < 0) return;
  body.rows[at].classList.add("chosen");
  // Only the list scrolls, since scrollIntoView would move the page as well.
  const row = body.rows[at].getBoundingClientRect(), frame = byId("list").getBoundingClientRect();
  const isHidden = row.top < frame.top + byId("words").tHead.offsetHeight - 1 || row.bottom > frame.bottom;
  if (isHidden) byId("list").scrollTop += row.top - frame.top - frame.height / 2;
}

function moveFocus(event) {
  if (!(event.key in KEY_STEPS) || event.altKey) return;
  event.preventDefault();
  const wanted = event.target.closest("tr").sectionRowIndex + KEY_STEPS[event.key];
  makeTabStop(Math.max(0, Math.min(listed.length - 1, wanted)));
  focusList();
}

function focusList() {
  const target = tabStop() ?? filters.search;
  target.focus({preventScroll: true});
  target.scrollIntoView({block: "nearest"});
}

// The result

const wantedText = () => place.word || place.search.trim();

function chosenWord() {
  if (wantedText()) return wordTyped(wantedText());
  return words.size < LEAST_PLOTTED ? listed[0]?.word : undefined;
}

function showDetail() {
  const word = chosenWord(), width = drawnWidth = detail.clientWidth;
  if (!word && !wantedText()) return detail.replaceChildren(...overview(place, filtered, width, openWord));
  const actions = element("p", {class: "actions"}, button("Back to the list", focusList));
  if (words.size >= LEAST_PLOTTED) actions.append(button("Plot all words", () => openWord("", {search: ""})));
  const result = word ? wordResult(word, place.view, width)
    : [paragraph(whyMissing(wantedText())), ...commandFor(wantedText())];
  detail.replaceChildren(actions, ...result);
}

// The plots are drawn anew for another width. What the reader has opened stays open.
function redrawDetail() {
  const lists = () => [...detail.querySelectorAll("details")], wasOpen = lists().map(list => list.open);
  showDetail();
  lists().forEach((list, at) => list.open = wasOpen[at]);
}

function openWord(word, changes = {}) {
  go({word, ...changes});
  focusDetail();
}

function focusDetail() {
  detail.focus({preventScroll: true});
  const {top} = detail.getBoundingClientRect();
  if (top < 0 || top > innerHeight * 0.6) detail.scrollIntoView();
}

// Events

function changeFilter({target}) {
  const value = target.type === "checkbox" ? (target.checked ? "yes" : "") : target.value;
  // A search is one step in the history, however many letters it has.
  if (target === filters.search) go({search: value, word: ""}, {replace: Boolean(place.search && !place.word)});
  else go({[target.name]: value}, {replace: target === filters.least});
  byId("matches").scrollIntoView({block: "nearest"});
}

async function copyLink() {
  const isCopied = await navigator.clipboard?.writeText(location.href).then(() => true, () => false);
  byId("copied").textContent = isCopied ? "Copied." : "Copy it from the address bar.";
}

for (const {name} of report.groups) filters.group.append(element("option", {value: name}, labelOf(name)));
for (const name of poles.keys()) filters.axis.append(element("option", {value: name}, visible(name)));
byId("filters").addEventListener("input", changeFilter);
filters.search.addEventListener("keydown", event => {
  if (event.key === "Enter" && !event.isComposing) focusDetail();
  if (event.key === "ArrowDown" && tabStop()) {
    event.preventDefault();
    focusList();
  }
});
body.addEventListener("keydown", moveFocus);
body.addEventListener("click", event => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;  // the link opens in another tab
  event.preventDefault();
  openWord(listed[event.target.closest("tr").sectionRowIndex].word.name);
});
detail.addEventListener("keydown", event => event.key === "Escape" && focusList());
byId("more").addEventListener("click", () => drawRowsUpTo(body.rows.length + ROWS_AT_ONCE));
byId("save-table").addEventListener("click", () => saveTable(place, listed));
byId("copy-link").addEventListener("click", copyLink);
addEventListener("popstate", () => show(placeInAddress()));
addEventListener("resize", () => detail.clientWidth !== drawnWidth && redrawDetail());
addEventListener("beforeprint", () => {
  drawRowsUpTo(listed.length);
  for (const part of document.querySelectorAll("header details")) part.open = true;
});

show(placeInAddress());
if (wantedText()) focusDetail();
