// The comparison's data, gathered by word, and what a search finds in it.

async function unpacked(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function recordsOf({columns, rows}) {
  return rows.map(row => {
    const record = {};
    columns.forEach((name, at) => record[name] = row[at]);
    return record;
  });
}

// One spelling for what tokenisers take to be the same.
const folded = text =>
  text.replaceAll("İ", "i").toLowerCase().normalize("NFC").replaceAll("’", "'").trim().replace(/\s+/g, " ");
const isSignificant = record => record.q !== null && record.q <= report.level;

const report = await unpacked(byId("data").textContent);
const groups = new Map(report.groups.map(group => [group.name, group]));
const labelOf = name => visible(name);
const poles = new Map(Object.entries(report.poles));
const sets = new Map(Object.entries(report.matched));
const isTimeline = report.ordered && groups.size > 2;

// Each word has its records of each table. One that a single group uses has only frequencies.
const words = new Map(), tables = {};
for (const [table, packed] of Object.entries(report.tables)) {
  tables[table] = recordsOf(packed);
  for (const record of tables[table]) {
    if (!words.has(record.word)) words.set(record.word, {name: record.word, key: folded(record.word)});
    (words.get(record.word)[table] ??= []).push(record);
  }
}
for (const word of words.values()) {
  word.use = word.words?.[0];
  word.total = (word.use?.uses ?? word.frequency.map(each => each.uses)).reduce((a, b) => a + b);
  // Beside a p, a missing bound means that the interval has no end.
  for (const rate of (word.frequency ?? []).filter(each => each.p !== null)) {
    Object.assign(rate, {low: rate.low ?? -Infinity, high: rate.high ?? Infinity});
  }
}

// A word is also found as a member of its set, and "u . s ." is found as "u.s.". Later entries win.
const SPACE_OF_TOKENISER = /(?<![\p{LC}\p{N}]) | (?![\p{LC}\p{N}])/gu;
const wordsByKey = new Map([
  ...[...sets].flatMap(([name, members]) => members.map(each => [folded(each.word), words.get(name)])),
  ...[...words.values()].map(word => [word.key.replace(SPACE_OF_TOKENISER, ""), word]),
  ...[...words.values()].map(word => [word.key, word])]);
const rareWords = new Map(Object.entries(report.rare_words).map(([word, uses]) => [folded(word), uses]));
// The tokeniser parts "Mr." from its full stop.
const bareKey = text => folded(text).replace(/^[\p{P}\s]+|[\p{P}\s]+$/gu, "");
const wordTyped = text => words.get(text.trim()) ?? wordsByKey.get(folded(text)) ?? wordsByKey.get(bareKey(text));

function whyMissing(text) {
  const key = folded(text), start = `${inQuotes(text.trim())} is not in this report`;
  if (report.named) return `${start}, which holds only the words that were named.`;
  const uses = rareWords.get(key) ?? rareWords.get(bareKey(text));
  if (uses) return `${start}: it has ${counted(uses, "use")}, and ${report.needed_uses}.`;
  if (bareKey(text).includes(" ")) return `${start}: a phrase is compared only if it is named.`;
  if (/\p{P}/u.test(bareKey(text))) {
    return `${start}: it may be read as several tokens, and a phrase is compared only if it is named.`;
  }
  return `${start}: the tested text does not have it as one word, or has it too rarely for the model.`;
}

// Every shell reads double quotes alike, unless the word holds one of a few signs.
function quotedForShell(word) {
  if (/^[\p{L}\p{M}\p{N}-]+$/u.test(word)) return word;
  return /[$`"\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

// How to get a word's neighbours and passages. The page knows no paths, so it has no whole command.
function commandFor(word) {
  const flag = (word.startsWith("-") ? "--words=" : "--words ") + quotedForShell(word);
  return [paragraph("To describe it, repeat the comparison with this flag, or in Python with this argument:"),
          element("pre", {}, visible(flag)), element("pre", {}, visible(`words=[${JSON.stringify(word)}]`))];
}
