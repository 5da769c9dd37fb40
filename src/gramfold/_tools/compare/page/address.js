// The place in the report is all in the address, so that it can be reloaded, revisited and shared.

const DEFAULTS = {
  view: "use", word: "", search: "", least: "", significant: "",
  group: report.groups[0].name, axis: [...poles.keys()][0] ?? ""};

function placeInAddress() {
  const given = new URLSearchParams(location.hash.slice(1)), place = {};
  for (const [name, value] of Object.entries(DEFAULTS)) place[name] = given.get(name) ?? value;
  // A link may have been made with another report.
  const views = poles.size ? ["use", "frequency", "axes"] : ["use", "frequency"];
  if (!views.includes(place.view)) place.view = DEFAULTS.view;
  if (!groups.has(place.group)) place.group = DEFAULTS.group;
  if (!poles.has(place.axis)) place.axis = DEFAULTS.axis;
  return place;
}

const addressOf = place =>
  "#" + new URLSearchParams(Object.entries(place).filter(([name, value]) => value !== DEFAULTS[name]));
