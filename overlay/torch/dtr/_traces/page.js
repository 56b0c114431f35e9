// Draws the trace that page.py embeds. Its rows are the named tuples of reading.py.
//
// Note [Names stay text]
// ~~~~~~~~~~~~~~~~~~~~~~
// plotly reads its labels as pseudo-HTML and as %{} templates, so it is given only numbers and this
// file's own words. Text from the trace reaches the page only as text nodes.
//
// Note [A bounded drawing]
// ~~~~~~~~~~~~~~~~~~~~~~~~
// The time in view is cut into SLICES, and each is drawn as one bar and a few points of the curve,
// its highest among them. So SVG is quick at any length, and a zoom slices the events anew.

const SLICES = 300;
const EVENTS_LISTED = 50;
const LINES_LISTED = 50;

const byId = (id) => document.getElementById(id);
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// Numbers as text

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, power) => [name, 1024 ** power]);
const TIME_UNITS = [["µs", 1e-6], ["ms", 1e-3], ["s", 1]];
const unitFor = (value, units) => units.findLast(([, size]) => size <= value) ?? units[0];
const count = (value) => value.toLocaleString("en-US");

function measured(value, units) {
  const [name, size] = unitFor(value, units);
  const scaled = value / size;
  return `${scaled < 100 ? Number(scaled.toPrecision(3)) : Math.round(scaled)} ${name}`;
}
const bytes = (value) => measured(value, BYTE_UNITS);
const seconds = (value) => measured(value, TIME_UNITS);
const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;

// The trace

const trace = JSON.parse(byId("trace").textContent);
const NO_SITE = { place: "No source line", code: "" };
const EARLIER = { place: "Made before the recording", code: "" };
const sites = trace.sites.map(([file, line, name, code]) => ({
  place: `${file.split("/").slice(-2).join("/")}:${line}${name && ` in ${name}`}`,
  file,
  code,
}));
const tensors = trace.tensors.map(([op, size, site, backward, kept]) => ({
  op,
  size,
  site: op === null ? EARLIER : (sites[site] ?? NO_SITE),
  backward,
  kept,
}));

// Each event gets the budget in force, and the bytes that it brings in or takes out for each line.
// A freed tensor that a replay needs on its way is held by no line, and leaves with no event.
function readEvents(rows) {
  const resident = new Set();
  const freed = new Set();
  let budget = null;
  return rows.map(([kind, time, used, places, amount, op]) => {
    if (kind === "budget") budget = amount;
    const own = places.map((place) => tensors[place]);
    const arrives = kind === "tensor" || kind === "replay";
    const moved = own.filter((tensor) => !freed.has(tensor) && resident.has(tensor) !== arrives);
    if (kind === "free") freed.add(own[0]);
    moved.forEach((tensor) => (arrives ? resident.add(tensor) : resident.delete(tensor)));
    return {
      kind,
      time,
      used,
      budget,
      op: op ?? own[0]?.op,
      tensor: own[0],
      site: own[0]?.site ?? NO_SITE,
      size: sum(own, (tensor) => tensor.size),
      seconds: kind === "replay" ? amount : 0,
      moves: moved.map((tensor) => [tensor.site, arrives ? tensor.size : -tensor.size]),
    };
  });
}

const WHOLE = [0, trace.seconds || 1e-6];
const state = { events: [], range: WHOLE, site: null, column: 1, allLines: false, isHeld: false };
let shown; // what `state.range` holds: see `select`

function select() {
  const [start, end] = state.range;
  const width = (end - start) / SLICES;
  const sliceAt = (time) => Math.max(0, Math.min(SLICES - 1, Math.floor((time - start) / width)));
  const events = state.events.filter(({ time }) => time >= start && time <= end);
  const slices = Array.from({ length: SLICES }, () => []);
  events.forEach((event) => slices[sliceAt(event.time)].push(event));
  const before = state.events.findLast(({ time }) => time < start);
  const peak = events.reduce((a, b) => (a?.used >= b.used ? a : b), before);
  return { events, slices, sliceAt, width, before, peak };
}

// The summary

function showSummary() {
  const { events, peak } = shown;
  const [made, evicted, replayed] = LANES.map(({ kind }) => events.filter((e) => e.kind === kind));
  const kept = made.filter((event) => event.tensor.kept !== null);
  const size = (chosen) => bytes(sum(chosen, (event) => event.size));
  const lost = sum(replayed, (event) => event.seconds);
  const span = state.range[1] - state.range[0];
  const { used, budget } = peak ?? { used: 0, budget: null };
  const against = budget === null ? "no budget" : `${percent(used, budget)} of ${bytes(budget)}`;
  const tile = (title, figure, note, className = "") =>
    element("div", className, element("dt", "quiet", title),
      element("dd", "figure", figure), element("dd", "quiet", note));
  byId("summary").replaceChildren(
    tile("Peak memory", bytes(used), against, budget !== null && used > budget ? "over" : ""),
    tile("Evictions", count(evicted.length), `${size(evicted)} in all`),
    tile("Replays", count(replayed.length), `${seconds(lost)}, ${percent(lost, span)} of ${seconds(span)}`),
    tile("Tensors made", count(made.length), `${size(made)}; ${size(kept)} not evictable`),
  );
}

// The chart: see Note [A bounded drawing] and Note [Names stay text]

const LANES = [
  { kind: "tensor", title: "Made", domain: [0.3, 0.4], key: "size", units: BYTE_UNITS },
  { kind: "evict", title: "Evicted", domain: [0.15, 0.25], key: "size", units: BYTE_UNITS },
  { kind: "replay", title: "Replayed", domain: [0, 0.1], key: "seconds", units: TIME_UNITS },
];

// A step curve through each slice's first, lowest, highest and last value.
function curve(name, valueOf, unit, style) {
  const points = shown.before ? [[state.range[0], valueOf(shown.before)]] : [];
  for (const slice of shown.slices.filter((events) => events.length)) {
    const lowest = slice.reduce((a, b) => (valueOf(b) < valueOf(a) ? b : a));
    const highest = slice.reduce((a, b) => (valueOf(b) > valueOf(a) ? b : a));
    const chosen = new Set([slice[0], lowest, highest, slice.at(-1)]);
    points.push(...slice.filter((e) => chosen.has(e)).map((e) => [e.time, valueOf(e)]));
  }
  if (points.length) points.push([state.range[1], points.at(-1)[1]]);
  return {
    name,
    mode: "lines",
    hoverinfo: "none",
    x: points.map(([time]) => time),
    y: points.map(([, value]) => (value === null ? null : value / unit)),
    ...style,
    line: { shape: "hv", width: 1.25, ...style.line },
  };
}

// A gap in a step curve would also drop the step before it, so each limit is a stroke of its own.
function budgetCurve(unit) {
  const line = { color: color("budget"), dash: "dash", width: 1.5 };
  const steps = curve("Budget", (event) => event.budget, unit, { line, hoverinfo: "skip" });
  const starts = [...steps.y.keys()].filter((i) => steps.y[i] !== steps.y[i - 1]);
  return {
    ...steps,
    x: starts.flatMap((i, n) => [steps.x[i], steps.x[starts[n + 1]] ?? state.range[1], null]),
    y: starts.flatMap((i) => [steps.y[i], steps.y[i], null]),
  };
}

function heldByChosenLine() {
  let held = 0;
  return new Map(state.events.map((event) => {
    held += sum(event.moves, ([site, change]) => (site === state.site ? change : 0));
    return [event, held];
  }));
}

function bars({ kind, key }, accepts) {
  const inLane = shown.slices.map((slice) => slice.filter((e) => e.kind === kind && accepts(e)));
  const filled = [...inLane.keys()].filter((index) => inLane[index].length);
  return {
    x: filled.map((index) => state.range[0] + (index + 0.5) * shown.width),
    y: filled.map((index) => sum(inLane[index], (event) => event[key])),
  };
}

function axis(domain, unitName) {
  return {
    ticklabelstandoff: 6,
    ticksuffix: ` ${unitName}`,
    domain,
    fixedrange: true,
    rangemode: "tozero",
    gridcolor: color("rule"),
    zerolinecolor: color("rule"),
  };
}

function showChart() {
  const peak = shown.peak?.used || 1;
  const [unitName, unit] = unitFor(peak, BYTE_UNITS);
  const area = (name) => ({ fill: "tozeroy", fillcolor: `${color(name)}30`, line: { color: color(name) } });
  const data = [curve("Memory", (event) => event.used, unit, area("memory")), budgetCurve(unit)];
  if (state.site) {
    const held = heldByChosenLine();
    data.push(curve("Held by the chosen line", (event) => held.get(event), unit, area("chosen")));
  }
  // A budget far above the peak is left out of view, since it would flatten the curve.
  const top = Math.max(peak / unit, ...data[1].y.filter((limit) => limit <= (4 * peak) / unit));
  const layout = {
    font: { family: "system-ui, sans-serif", size: 11, color: color("quiet") },
    margin: { l: 68, r: 16, t: 28, b: 32 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    annotations: LANES.map(({ kind, title, domain }) => ({
      text: `<b>${title}</b>`,
      font: { color: color(kind) },
      showarrow: false,
      xref: "paper",
      yref: "paper",
      x: 0,
      y: domain[1],
      yanchor: "bottom",
    })),
    barmode: "overlay",
    hovermode: "x",
    hoverdistance: -1,
    xaxis: {
      range: [...state.range],
      anchor: `y${LANES.length + 1}`,
      ticksuffix: " s",
      ticklabelstandoff: 6,
      exponentformat: "none",
      showgrid: false,
      zeroline: false,
      showspikes: true,
      spikemode: "across",
      spikethickness: -1,
      spikedash: "dot",
      spikecolor: color("text"),
    },
    yaxis: { ...axis([0.48, 1], unitName), range: [0, 1.06 * top] },
  };
  LANES.forEach((lane, index) => {
    const all = bars(lane, () => true);
    const [name, size] = unitFor(Math.max(0, ...all.y), lane.units);
    const draw = ({ x, y }, colorName) => ({
      type: "bar",
      name: lane.title,
      x,
      y: y.map((value) => value / size),
      width: shown.width,
      yaxis: `y${index + 2}`,
      marker: { color: color(colorName), line: { width: 0 } },
      hoverinfo: "none",
      showlegend: false,
    });
    data.push(draw(all, lane.kind));
    if (state.site) data.push(draw(bars(lane, (event) => event.site === state.site), "chosen"));
    layout[`yaxis${index + 2}`] = {
      ...axis(lane.domain, name),
      nticks: 3,
      showticklabels: all.x.length > 0,
    };
  });
  return Plotly.react("chart", data, layout, {
    responsive: true,
    displaylogo: false,
    showTips: false,
    doubleClick: "autosize",
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
  });
}

// The events of one moment

const VERBS = { tensor: "Made", evict: "Evicted", replay: "Replayed", free: "Freed" };

function source(site) {
  const place = Object.assign(element("div", "quiet", site.place), { title: site.file ?? "" });
  return [element("code", "", site.code), place];
}

function describe(event) {
  if (event.kind === "budget") {
    return element("li", "budget", event.budget === null ? "No budget" : `Budget of ${bytes(event.budget)}`);
  }
  if (event.kind === "memory") return element("li", "", `${bytes(event.used)} inside an operator`);
  const facts = [
    event.size && bytes(event.size),
    event.op,
    event.tensor?.backward && "backward",
    event.kind === "replay" && seconds(event.seconds),
  ];
  const kept = event.tensor?.kept ? [element("div", "quiet", `Not evictable: ${event.tensor.kept}`)] : [];
  const title = element("div", "", element("b", "", VERBS[event.kind]), " ", facts.filter(Boolean).join(" · "));
  return element("li", event.kind, title, ...source(event.site), ...kept);
}

function showMoment(time, remark = "") {
  const slice = shown.slices[shown.sliceAt(time)];
  const weight = (event) => (event.kind === "free" ? -1 : event.size);
  const listed = new Set([...slice].sort((a, b) => weight(b) - weight(a)).slice(0, EVENTS_LISTED));
  const used = slice.reduce((most, event) => Math.max(most, event.used), 0);
  const digits = Math.min(9, Math.max(0, Math.ceil(-Math.log10(shown.width))));
  const title = slice.length ? `At ${time.toFixed(digits)} s: ${bytes(used)}` : "No events here";
  byId("moment").replaceChildren(title, element("span", "quiet", remark));
  byId("events").replaceChildren(...slice.filter((event) => listed.has(event)).map(describe));
  const more = slice.length - listed.size;
  byId("more").textContent = more ? `and ${count(more)} smaller ones. Zoom in to see them.` : "";
}

// The table of source lines

const COLUMNS = [
  { title: "Tensors", key: "tensors", format: count },
  { title: "Made", key: "made", format: bytes },
  { title: "Held at peak", key: "held", format: bytes },
  { title: "Not evictable", key: "kept", format: bytes },
  { title: "Evictions", key: "evictions", format: count },
  { title: "Replays", key: "replays", format: count },
  { title: "Replay time", key: "seconds", format: seconds },
];

function totalsByLine() {
  const totals = new Map();
  const zeros = Object.fromEntries(COLUMNS.map(({ key }) => [key, 0]));
  const of = (site) => totals.get(site) ?? totals.set(site, { site, ...zeros }).get(site);
  for (const { kind, site, size, tensor, seconds } of shown.events) {
    if (kind === "tensor") {
      of(site).tensors += 1;
      of(site).made += size;
      of(site).kept += tensor.kept === null ? 0 : size;
    } else if (kind === "evict") {
      of(site).evictions += 1;
    } else if (kind === "replay") {
      of(site).replays += 1;
      of(site).seconds += seconds;
    }
  }
  for (const event of state.events.slice(0, state.events.indexOf(shown.peak) + 1)) {
    event.moves.forEach(([site, change]) => (of(site).held += change));
  }
  return [...totals.values()].filter((line) => COLUMNS.some(({ key }) => line[key]));
}

function showLines() {
  const order = COLUMNS[state.column].key;
  const lines = totalsByLine().sort((a, b) => b[order] - a[order]);
  const most = COLUMNS.map(({ key }) => lines.reduce((top, line) => Math.max(top, line[key]), 0));
  const headings = COLUMNS.map(({ title }, column) => {
    const button = element("button", "", title);
    button.onclick = () => update({ column });
    const heading = element("th", "", button);
    if (column === state.column) heading.setAttribute("aria-sort", "descending");
    return heading;
  });
  const rows = lines.slice(0, state.allLines ? undefined : LINES_LISTED).map((line) => {
    const cells = COLUMNS.map(({ key, format }, column) => {
      const cell = element("td", "share", line[key] ? format(line[key]) : "–");
      cell.style.setProperty("--share", percent(line[key], most[column]));
      return cell;
    });
    const isChosen = line.site === state.site;
    const row = element("tr", isChosen ? "chosen" : "", element("td", "", ...source(line.site)), ...cells);
    row.onclick = () => update({ site: isChosen ? null : line.site });
    return row;
  });
  byId("headings").replaceChildren(element("th", "", "Line"), ...headings);
  byId("lines").replaceChildren(...rows);
  byId("all-lines").hidden = rows.length === lines.length;
  byId("all-lines").textContent = `Show all ${count(lines.length)} lines`;
}

// The page

async function update(changes) {
  Object.assign(state, changes);
  if (changes.range) {
    shown = select();
    state.isHeld = false;
    showSummary();
    showMoment(shown.peak?.time ?? 0, "the peak");
  }
  showLines();
  await showChart();
}

function listen(chart) {
  chart.on("plotly_hover", ({ points }) => state.isHeld || showMoment(points[0].x));
  chart.on("plotly_click", ({ points }) => {
    state.isHeld = !state.isHeld;
    showMoment(points[0].x, state.isHeld ? "held until the next click" : "");
  });
  chart.on("plotly_relayout", (change) => {
    if (change["xaxis.autorange"]) update({ range: WHOLE });
    else if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) {
      update({ range: [...chart.layout.xaxis.range] });
    }
  });
  byId("device").onchange = showDevice;
  byId("all-lines").onclick = () => update({ allLines: true });
}

function showDevice() {
  return update({ events: readEvents(trace.devices[byId("device").value]), range: WHOLE, site: null });
}

document.title = `${trace.name} · DTR trace`;
byId("name").textContent = trace.name;
byId("origin").textContent = `DTR trace of torch ${trace.torch}`;
byId("cut-off").hidden = trace.is_whole;
byId("cut-off").textContent =
  "This trace is cut off: the program was stopped, or is still recording. " +
  `The page shows its first ${seconds(trace.seconds)}.`;

// The busiest device comes first.
const devices = Object.keys(trace.devices).sort((a, b) => trace.devices[b].length - trace.devices[a].length);
byId("device").append(...devices.map((name) => new Option(name, name)));
byId("devices").hidden = devices.length < 2;
byId("empty").hidden = devices.length > 0;
byId("content").hidden = devices.length === 0;
if (devices.length) {
  await showDevice();
  listen(byId("chart"));
}
document.body.dataset.ready = "true";
