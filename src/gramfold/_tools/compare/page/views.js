// The three rankings: which records each lists, its columns, and what its scatter shows.

const column = (key, heading, format = fixed, isMinor = false) => ({key, heading, format, isMinor});
const TEST_COLUMNS = [column("p", "p", chance, true), column("q", "q", chance)];
const othersThan = group => {
  const others = [...groups.keys()].filter(name => name !== group);
  return others.length === 1 ? others[0] : "the other groups";
};
const againstOthers = group => `${labelOf(group)} against ${visible(othersThan(group))}`;

// `saved` names the columns of the saved table, after the rank, the word and its uses.
const VIEWS = {
  use: {
    filters: [],
    records: () => tables.words,
    columns: [column("relative_change", "relative change"), ...TEST_COLUMNS],
    saved: ["relative_change", "baseline", "percentile", "change", "p", "q", "reason"],
    title: () => `How use differs ${visible(report.subject)}`,
    key: () => "",
    plotted: "relative_change",
  },
  frequency: {
    filters: ["group"],
    records: ({group}) => tables.frequency.filter(each => each.group === group),
    columns: [column("per_million", "per million", value => fixed(value, 1), true),
              column("log_ratio", "log₂ ratio", value => fixed(value, 2)), ...TEST_COLUMNS],
    saved: ["group", "per_million", "log_ratio", "low", "high", "p", "q"],
    title: ({group}) => `Frequency: ${againstOthers(group)}`,
    key: ({group}) => `Above 0: more frequent in ${labelOf(group)}.`,
    plotted: "log_ratio",
  },
  axes: {
    filters: ["axis", "group"],
    records: ({axis, group}) => tables.axes.filter(each => each.axis === axis && each.group === group),
    columns: [column("position", "position", fixed, true), column("difference", "difference"), ...TEST_COLUMNS],
    saved: ["axis", "towards", "group", "position", "low", "high", "difference", "difference_low", "difference_high",
            "baseline", "percentile", "p", "q"],
    title: ({axis, group}) => `Positions on ${inQuotes(axis)}: ${againstOthers(group)}`,
    key: ({axis, group}) => `Above 0: nearer to ${visible(poles.get(axis)[0].join(", "))} in ${labelOf(group)}.`,
    plotted: "difference",
  },
};

const rankedRows = place =>
  VIEWS[place.view].records(place).map((record, at) => ({rank: at + 1, record, word: words.get(record.word)}));

const passesFilters = (place, {record, word}) =>
  word.total >= Number(place.least) && (!place.significant || isSignificant(record));

// The word that was typed comes first, then those that start with it, then those that hold it.
function searched(rows, text) {
  if (!folded(text)) return rows;
  const key = folded(text), typed = wordTyped(text);
  const distance = ({word}) => word === typed ? 0 : word.key.startsWith(key) ? 1 : 2;
  return rows.filter(({word}) => word === typed || word.key.includes(key))
    .sort((a, b) => distance(a) - distance(b));
}

function saveTable(place, rows) {
  const {saved, title} = VIEWS[place.view];
  // A table that is passed on alone must say what it compares.
  const about = Object.entries({
    ...place.view === "use" ? {groups: [...groups.keys()].join("; ")} : {against: othersThan(place.group)},
    ...report.within.length && {within: report.within.join(" and ")}});
  const cells = rows.map(({rank, word, record}) =>
    [rank, word.name, word.total, ...saved.map(key => record[key]), ...about.map(([, value]) => value)]);
  const headings = ["rank", "word", "uses", ...saved, ...about.map(([heading]) => heading)];
  saveFile(title(place), "csv", "text/csv", csvText([headings, ...cells]));
}

function overview(place, rows, width, onPick) {
  const {plotted, columns, title, key} = VIEWS[place.view];
  const points = rows.filter(({record, word}) => record[plotted] !== null && word.total).map(({record, word}) =>
    ({word: word.name, uses: word.total, value: record[plotted], isFilled: isSignificant(record)}));
  if (!points.length) return [hint("No word here has a score to plot.")];
  const valueName = columns.find(each => each.key === plotted).heading;
  return [
    scatterPlot({width, title: title(place), points, valueName, key: key(place), onPick}),
    hint("Choose a word here or in the list. The estimates of rare words scatter more, upwards and downwards.")];
}
