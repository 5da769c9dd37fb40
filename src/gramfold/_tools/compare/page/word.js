// All that the report has on one word.

const PANEL_WIDTH = 330;
const heading = text => element("h3", {}, text);
const ofGroup = (records, group) => (records ?? []).filter(record => record.group === group);

// The part that belongs to the present view comes first.
function wordResult(word, view, width) {
  const parts = {use: useOf(word, width), frequency: frequencyOf(word, width), axes: positionsOf(word, width)};
  const {[view]: first, ...others} = parts;
  return [element("h2", {}, isolated(word.name)), ...membersOf(word), ...first, ...Object.values(others).flat()];
}

function membersOf(word) {
  const members = sets.get(word.name)?.map(each => `${visible(each.word)} (${whole(each.uses)})`);
  return members ? [hint(`It stands for these words, with their uses: ${members.join(", ")}.`)] : [];
}

function useOf(word, width) {
  const {use} = word;
  if (!use) return [heading("Use"), paragraph(`Its use was not compared: ${report.needed_uses}.`)];
  if (use.p === null) return [heading("Use"), paragraph(`It has no score, as there are ${visible(use.reason)}.`)];
  const start = [heading("Use"), paragraph(verdict(use))];
  if (!use.described) {
    return [...start, hint("Neighbours and passages are kept for frequent words and the head of the ranking."),
            ...commandFor(word.name)];
  }
  return [...start, ...courseOf(word, width), ...gapsOf(word), ...sensesOf(word, width), ...groupPanels(word, width)];
}

function verdict(use) {
  const figures = `relative change ${fixed(use.relative_change)}, p ${chance(use.p)}, q ${chance(use.q)}`;
  const sentences = [isSignificant(use)
    ? `Its use differs between the groups: ${figures}.`
    : `Its use does not differ significantly: ${figures}. What follows may be chance.`];
  if (use.reason) sentences.push(`There are ${visible(use.reason)}.`);
  if (use.baseline !== null) {
    sentences.push(`Words of its frequency have a median of ${fixed(use.baseline)},`,
                   `and it lies above ${Math.floor(use.percentile)}% of them.`);
  }
  return sentences.join(" ");
}

// A point for each group. `pointOf` makes it from the group's record, if it has one.
const pointsByGroup = (word, records, pointOf) => [...groups.keys()].map(group => {
  const [record] = ofGroup(records, group), [gap] = ofGroup(word.gaps, group);
  return {name: labelOf(group), reason: visible(gap?.reason ?? "too few uses or units"), ...record && pointOf(record)};
});

function courseOf(word, width) {
  if (!word.trajectory) return [];
  const points = pointsByGroup(word, word.trajectory, step => ({
    value: step.from_first, low: step.from_first_low, high: step.from_first_high,
    baseline: step.baseline, isFilled: true}));
  const title = `Change in the use of ${inQuotes(word.name)} from ${labelOf(word.trajectory[0].start)}`;
  const overall = word.use.percentile === null ? "" :
    ` Over all groups, it lies above ${Math.floor(word.use.percentile)}% of them.`;
  const key = `Bars: 95% intervals. ${isTimeline ? "Dashed" : "Strokes"}: words of its frequency.${overall}`;
  return [groupPlot(width, title, points, "relative change", key)];
}

function gapsOf(word) {
  const gaps = (word.gaps ?? []).map(({group, reason}) => `${labelOf(group)} (${visible(reason)})`);
  return gaps.length ? [hint(`Blank: ${gaps.join("; ")}.`)] : [];
}

function sensesOf(word, width) {
  const senses = new Map((word.senses ?? []).map(each => [each.sense, each.words]));
  if (senses.size < 2) return senses.size ? [hint("Its uses fall into one sense.")] : [];
  return [...senses].flatMap(([sense, nearest]) => {
    const points = pointsByGroup(word, word.senses.filter(each => each.sense === sense), each =>
      ({value: each.share, low: each.low, high: each.high, isFilled: true}));
    return [element("h4", {}, `Sense ${sense}: `, isolated(visible(nearest))),
            groupPlot(width, `Sense ${sense} of ${inQuotes(word.name)}`, points, "share of its uses", "Bars: 95% intervals.")];
  });
}

function groupPanels(word, width) {
  const leans = (word.neighbors ?? []).map(each =>
    ({...each, name: visible(each.neighbor), value: each.lean, isFilled: each.supported}));
  return report.groups.flatMap(({name}, at) => {
    const points = ofGroup(leans, name), passages = ofGroup(word.passages, name).map(passage);
    if (!points.length && !passages.length) return [];
    const plots = !points.length ? [] : [intervalPlot({
      width: Math.min(width, PANEL_WIDTH), points, peers: leans,
      title: `What ${inQuotes(word.name)} leans to: ${labelOf(name)}`,
      axisName: "lean (difference of cosines)", key: "Bars: 95% intervals. Hollow: may be chance."})];
    const tested = word.use.uses_in_units[at], all = word.use.uses[at];
    const size = `${counted(tested, "use")} in ${counted(word.use.units[at], "unit")}` +
      (tested < all ? ` were tested, of ${whole(all)} uses` : "");
    return [
      element("h4", {}, isolated(labelOf(name)), " ", element("small", {}, size)),
      element("div", {class: "group"}, ...plots, element("div", {class: "passages"}, ...passages))];
  });
}

function passage({before, use, after, source, group, unit, label}) {
  const isFileName = name => source.startsWith(name);
  const names = [group, unit, label].filter(name => name && !isFileName(name));
  return element("blockquote", {},
    element("span", {dir: "auto"}, visible(before), element("mark", {}, visible(use)), visible(after)),
    element("cite", {}, isolated([...names, source].join(" · "))));
}

const SIGNIFICANCE_KEY = "Bars: 95% intervals. Filled: differs significantly from the other groups.";

// Estimates by group, as a line if the groups are a series.
function groupPlot(width, title, points, valueName, key = SIGNIFICANCE_KEY) {
  const options = {width, title, key};
  const measured = points.filter(each => Number.isFinite(each.value));
  if (!measured.length) return "";
  if (isTimeline) return coursePlot({...options, points, valueName});
  return intervalPlot({...options, points: measured, axisName: valueName});
}

// `directions` word a positive and a negative difference.
function differences(records, value, directions) {
  if (records.every(each => each.p === null)) return "There are too few uses or units to test a difference.";
  const inOrder = [...groups.keys()].flatMap(group => ofGroup(records, group));
  const clauses = [1, -1].flatMap((sign, at) => {
    const found = inOrder.filter(each => isSignificant(each) && Math.sign(each[value]) === sign);
    const names = found.map(each => `${labelOf(each.group)} (q ${chance(each.q)})`);
    return found.length ? [`${directions[at]} in ${names.join(", ")}`] : [];
  });
  if (clauses.length) return `It is ${clauses.join(", and ")}.`;
  const least = Math.min(...records.map(each => each.q ?? 1));
  return `No group differs significantly: the lowest q is ${chance(least)}.`;
}

function frequencyOf(word, width) {
  if (!word.frequency) return [];
  const name = inQuotes(word.name);
  const ratios = pointsByGroup(word, word.frequency, each =>
    ({...each, value: each.log_ratio, isFilled: isSignificant(each)}));
  const rates = ratios.map(each =>
    ({...each, value: each.per_million, low: null, high: null, isFilled: true}));
  const listed = rates.filter(each => Number.isFinite(each.value)).map(each => `${each.name} ${fixed(each.value, 1)}`);
  return [
    heading("Frequency"),
    paragraph(differences(word.frequency, "log_ratio", ["more frequent", "rarer"])),
    isTimeline
      ? coursePlot({width, title: `Uses of ${name}`, points: rates, valueName: "uses in a million tokens", key: ""})
      : hint(`Uses in a million tokens${CONTROLS}: ${listed.join(", ")}.`),
    groupPlot(width, `How often ${name} is used`, ratios, "log₂ ratio to the other groups")];
}

function amongPeers({group, difference, baseline, percentile}) {
  if (baseline === null) return [];
  return [hint(`${labelOf(group)} lies ${fixed(Math.abs(difference))} from ${visible(othersThan(group))}. For words of `,
               `its frequency the median is ${fixed(baseline)}, and it lies above ${Math.floor(percentile)}% of them.`)];
}

function positionsOf(word, width) {
  return [...poles].flatMap(([axis, ends]) => {
    const records = (word.axes ?? []).filter(each => each.axis === axis);
    if (!records.length) return [];
    const [first, second] = ends.map(pole => visible(pole.join(", ")));
    const points = pointsByGroup(word, records, each =>
      ({...each, value: each.position, baseline: null, isFilled: isSignificant(each)}));
    const title = `Where ${inQuotes(word.name)} lies between ${second} (−) and ${first} (+)`;
    return [
      heading(`Position on ${inQuotes(axis)}`),
      paragraph(differences(records, "difference", [`nearer to ${first}`, `nearer to ${second}`])),
      ...amongPeers(records.reduce((a, b) => b.p < a.p ? b : a)),
      groupPlot(width, title, points, "position (cosine)")];
  });
}
