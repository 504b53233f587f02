"use strict";
// Everything from the data enters the page as a text node or an attribute's value, and never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const { steps, kinds, lines } = data;
const $ = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}
const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const span = (kind, text) => el("span", { class: kind }, text);
const pair = ([name, value]) => value && el("div", {}, el("dt", {}, name), el("dd", {}, value));
const pairs = (list) => el("dl", { class: "pairs" }, list.map(pair));
const empty = (text) => el("p", { class: "empty" }, text);

const rounded = (x) => String(Number(x.toPrecision(3)));
function scaled(x, unit) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(x) / 3)));
  return `${rounded(x / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}
const time = (s) => !s ? "" : s >= 1 ? `${rounded(s)} s` : s >= 1e-3 ? `${rounded(s * 1e3)} ms` : `${rounded(s * 1e6)} µs`;
const percent = (x) => `${(100 * x).toFixed(x < 0.1 ? 1 : 0)}%`;
const several = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const clipped = (text, length) => text.length > length ? `${text.slice(0, length - 1)}…` : text;
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const place = (line) => line == null ? "" : lines[line][1] ? `${lines[line][0]}:${lines[line][1]}` : lines[line][2];

const MARKS = { passed: ["✓", "good"], inconclusive: ["?", "warn"], unchecked: ["–", "dim"], replaced: ["✗", "bad"], "host call": ["↗", "warn"] };
const TONES = { ok: "good", not_tried: "dim", disqualified: "dim", denylisted: "warn" };
const LISTED = 12;

const isSplit = steps.some((step) => step.program > 1);
const stepsOfLine = lines.map(() => []);
steps.forEach((step, index) => {
  const isKernel = "kind" in step;
  Object.assign(step, { index, isKernel, sources: [], readers: [], refusals: [], marks: [] });
  step.verdict = isKernel ? kinds[step.kind].verdict : "host call";
  // Each program numbers its own kernels.
  if (isKernel && isSplit) step.name = `${step.program}/${step.name}`;
  for (const line of step.lines) stepsOfLine[line].push(step);
});
for (const [source, reader] of data.edges) {
  steps[source].readers.push(steps[reader]);
  steps[reader].sources.push(steps[source]);
}
for (const refusal of data.refusals) steps[refusal.source].refusals.push(refusal);
const kernels = steps.filter((step) => step.isKernel), hostCalls = steps.filter((step) => !step.isKernel);
const total = kernels.reduce((sum, step) => sum + (step.seconds || 0), 0);
const longest = most(steps.map((step) => step.seconds || 0));
let selected = null, shown = steps;

// Selection

function reveal(node, box) {  // scrollIntoView would move the whole page too
  const inner = node.getBoundingClientRect(), outer = box.getBoundingClientRect();
  if (inner.top < outer.top + 24 || inner.bottom > outer.top + box.clientHeight)
    box.scrollTop += inner.top - outer.top - box.clientHeight / 2;
  if (inner.left < outer.left || inner.right > outer.right) box.scrollLeft += inner.left - outer.left - 40;
}

function activate(box, row) {
  box.querySelector("[aria-selected=true]")?.setAttribute("aria-selected", false);
  box.removeAttribute("aria-activedescendant");
  if (!row?.isConnected) return;
  row.setAttribute("aria-selected", true);
  box.setAttribute("aria-activedescendant", row.id);
  reveal(row, box);
}

function select(step, line = step.lines.at(-1)) {
  for (const [each, isOn] of [[selected, false], [step, true]]) {
    for (const mark of each?.marks ?? []) mark.classList.toggle("picked", isOn);
    for (const own of each?.lines ?? []) $(`line${own}`).classList.toggle("related", isOn);
  }
  selected = step;
  activate($("steps"), step.row);
  activate($("source"), $(`line${line}`));
  reveal(step.node, $("graph"));
  step.dot?.parentNode.append(step.dot);
  showDetail(step);
}

// Choosing a line again goes on to its next kernel.
function selectLine(line) {
  const own = stepsOfLine[line], isAgain = $(`line${line}`).getAttribute("aria-selected") === "true";
  const at = own.indexOf(selected);
  select(own[at < 0 ? 0 : (at + isAgain) % own.length], line);
}

function onArrows(box, items, current, choose) {
  box.addEventListener("keydown", (event) => {
    const list = items(), at = list.indexOf(current());
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + 10, PageUp: at - 10, Home: 0, End: list.length, Enter: at }[event.key];
    if (to === undefined || !list.length || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(list.length - 1, to));
    if (next !== at || event.key === "Enter") choose(list[next]);
  });
}

function links(list) {
  const buttons = list.slice(0, LISTED).map((step) => {
    const button = el("button", {}, step.name);
    button.onclick = () => { select(step); $("detail").focus(); };
    return button;
  });
  return list.length ? el("span", {}, buttons, list.length > LISTED && ` and ${list.length - LISTED} more`) : null;
}

// Panels

function showHeader() {
  document.title = `${data.name} · Assay`;
  $("name").textContent = data.name;
  const verdicts = Object.entries(MARKS).map(([verdict, [, tone]]) => {
    const count = kernels.filter((step) => step.verdict === verdict).length;
    return count && span(tone, `${count.toLocaleString("en")} ${verdict} `);
  });
  const facts = [
    ["Target", data.target], ["Time in kernels", time(total)], ["Kernels", verdicts.some(Boolean) ? verdicts : "0"],
    ["Host calls", String(hostCalls.length)], ["Intermediates", scaled(data.arena_bytes, "B")],
    ["Code", data.cached && "from the cache"],
  ];
  if (steps.length) filled($("facts"), {}, facts.map(pair));
  const notices = data.untimed.map((reason) => `${isSplit ? "A program" : "It"} was not timed: ${reason}.`);
  if (data.fallback) notices.push(`It runs as plain Python: ${data.fallback}`);
  else if (!steps.length && !data.plan) notices.push("It needs no kernel and no host call.");
  filled($("notices"), {}, notices.map((text) => el("p", { class: "notice" }, text)));
}

function showSource() {
  const rows = [], box = $("source");
  lines.forEach(([file, number, text], line) => {
    const before = lines[line - 1], own = stepsOfLine[line];
    if (before?.[0] !== file) rows.push(el("div", { class: "file" }, file || "nodes and layers"));
    const names = [...new Set(own.map((step) => step.isKernel ? step.name.replace("kernel", "k") : "host"))];
    const tags = names.slice(0, 3).join(" ") + (names.length > 3 ? ` +${names.length - 3}` : "");
    const row = el("div", { class: "line", id: `line${line}`, title: text.trim() },
      number && span("number", String(number)), span("text", text), span("tags", tags));
    row.classList.toggle("gap", Boolean(number) && before?.[0] === file && before[1] !== number - 1);
    if (own.length) filled(row, { role: "option" }, []).onclick = () => selectLine(line);
    rows.push(row);
  });
  filled(box, {}, rows.length ? rows : [empty("No source line is known.")]);
  const used = [...lines.keys()].filter((line) => stepsOfLine[line].length);
  onArrows(box, () => used, () => Number(box.getAttribute("aria-activedescendant")?.slice(4)), selectLine);
}

function showSteps() {
  for (const step of steps) {
    const [sign, tone] = MARKS[step.verdict], bar = step.seconds && span("bar");
    if (bar) bar.style.setProperty("--share", percent(step.seconds / longest));
    step.row = el("div", { class: "step", role: "option", id: `step${step.index}` },
      el("span", { class: `mark ${tone}`, title: step.verdict, role: "img", "aria-label": step.verdict }, sign),
      span("name", step.name), span("text dim", step.ops ?? "host call"), bar, step.seconds === 0 ? span("time dim", "not run") : span("time", time(step.seconds)));
    step.row.onclick = () => select(step);
    const source = step.lines.map((line) => lines[line][2]);
    step.words = [step.name, step.ops, step.verdict, ...source].join(" ").toLowerCase();
  }
  function arrange() {
    const words = $("filter").value.toLowerCase().split(/\s+/);
    shown = steps.filter((step) => words.every((word) => step.words.includes(word)));
    if ($("order").selectedIndex) shown.sort((a, b) => (b.seconds || 0) - (a.seconds || 0));
    selected?.row.setAttribute("aria-selected", false);
    $("steps").replaceChildren();
    filled($("steps"), {}, shown.length ? shown.map((step) => step.row) : [empty("Nothing matches.")]);
    activate($("steps"), selected?.row);
  }
  $("order").hidden = !total;
  $("order").selectedIndex = Number(total > 0 && steps.length > LISTED);
  $("filter").oninput = $("order").onchange = arrange;
  $("filter").onkeydown = (event) => {
    if (event.key === "Enter" && shown.length) { select(shown[0]); $("steps").focus(); }
  };
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== $("filter")) { event.preventDefault(); $("filter").focus(); }
  });
  onArrows($("steps"), () => shown, () => selected, select);
  arrange();
}

// A step lies below all that it reads, and below the programs before its own. A full row goes on in the next.
function showGraph() {
  const WIDTH = 150, HEIGHT = 24, ACROSS = 164, DOWN = 38, IN_ROW = 3, MARGIN = 36, rows = [];
  let floor = 0;
  steps.forEach((step, index) => {
    if (step.program !== steps[index - 1]?.program) floor = rows.length;
    let rank = most([floor, ...step.sources.map((source) => source.rank + 1)]);
    while (rows[rank]?.length === IN_ROW) rank += 1;
    (rows[step.rank = rank] ??= []).push(step);
  });
  const inner = most(rows.map((row) => row.length)) * ACROSS;
  rows.forEach((row, rank) => row.forEach((step, column) => {
    step.x = MARGIN + inner / 2 + (column - (row.length - 1) / 2) * ACROSS;
    step.y = 10 + rank * DOWN;
  }));
  const edges = data.edges.map(([source, reader]) => {
    const a = steps[source], b = steps[reader], middle = (a.y + HEIGHT + b.y) / 2;
    let d = `M${a.x},${a.y + HEIGHT}C${a.x},${middle} ${b.x},${middle} ${b.x},${b.y}`;
    if (b.rank > a.rank + 1) {  // round the rows between
      const way = a.x + b.x < inner + 2 * MARGIN ? -1 : 1, side = way * WIDTH / 2;
      const out = way * (most([a, b].map((end) => way * end.x)) + WIDTH / 2 + Math.min(14 + 6 * (b.rank - a.rank), 60));
      d = `M${a.x + side},${a.y + HEIGHT / 2}C${out},${a.y + HEIGHT} ${out},${b.y} ${b.x + side},${b.y + HEIGHT / 2}`;
    }
    const edge = svg("path", { class: "edge", d });
    a.marks.push(edge);
    b.marks.push(edge);
    return edge;
  });
  const nodes = steps.map((step) => {
    const label = step.isKernel ? `${step.name.replace("kernel", "k")}  ${step.ops}` : step.name;
    step.node = svg("g", { class: step.isKernel ? "node" : "node host" }, svg("title", {}, label),
      svg("rect", { x: step.x - WIDTH / 2, y: step.y, width: WIDTH, height: HEIGHT, rx: 5 }),
      svg("text", { x: step.x, y: step.y + 16, "text-anchor": "middle" }, clipped(label, 24)));
    if (step.seconds) step.node.style.setProperty("--heat", percent(0.4 * step.seconds / longest));
    step.node.onclick = () => select(step);
    step.marks.push(step.node);
    return step.node;
  });
  const width = inner + 2 * MARGIN;
  $("graph").append(svg("svg", { width, viewBox: `0 0 ${width} ${rows.length * DOWN + 8}` }, edges, nodes));
  onArrows($("graph"), () => steps, () => selected, select);
}

const peakOf = (step) => data.limits.fma_peak / (step.double ? 2 : 1);

function showRoofline() {
  const plotted = kernels.filter((step) => step.seconds && step.operations && step.bytes);
  if (!data.limits || !plotted.length) {
    const reason = data.on_gpu ? "These kernels are for a GPU, so this CPU's limits say nothing of them."
      : total ? "No timed kernel does a known amount of arithmetic." : "No kernel has a time.";
    return $("roofline").append(empty(reason));
  }
  const { fma_peak: peak, bandwidth, threads } = data.limits;
  $("limits").textContent = `this machine, measured on ${several(threads, "thread")}`;
  const WIDTH = 460, HEIGHT = 300, LEFT = 54, RIGHT = WIDTH - 16, TOP = 14, BOTTOM = HEIGHT - 40;
  const intensity = (step) => step.operations / step.bytes, speed = (step) => step.operations / step.seconds;
  function axis(values, from, to) {
    const logs = values.map(Math.log10), low = Math.floor(-most(logs.map((x) => -x)) - 0.1), high = most(logs) + 0.35;
    const scale = (value) => from + (to - from) * (Math.log10(value) - low) / (high - low);
    const ticks = Array.from({ length: Math.floor(high) - low + 1 }, (_, k) => 10 ** (low + k));
    return Object.assign(scale, { ticks, low: 10 ** low, high: 10 ** high });
  }
  const ridge = peak / bandwidth, x = axis([...plotted.map(intensity), ridge / 4, ridge * 8], LEFT, RIGHT);
  const y = axis([...plotted.map(speed), peak, bandwidth * x.low * 1.3], BOTTOM, TOP);
  const text = (at, anchor, words, more) => svg("text", { x: at[0], y: at[1], "text-anchor": anchor, ...more }, words);
  const slope = Math.atan2(y(peak) - y(bandwidth * x.low), x(ridge) - LEFT) * 180 / Math.PI;
  const start = [LEFT + 8, y(bandwidth * x.low)], half = peak / 2;
  const parts = [
    ...x.ticks.flatMap((tick) => [svg("path", { class: "grid", d: `M${x(tick)},${TOP}V${BOTTOM}` }),
      text([x(tick), BOTTOM + 15], "middle", rounded(tick))]),
    ...y.ticks.flatMap((tick) => [svg("path", { class: "grid", d: `M${LEFT},${y(tick)}H${RIGHT}` }),
      text([LEFT - 6, y(tick) + 4], "end", rounded(tick / 1e9))]),
    text([(LEFT + RIGHT) / 2, HEIGHT - 8], "middle", "operations a byte"),
    text([-(TOP + BOTTOM) / 2, 16], "middle", "GFLOP/s", { transform: "rotate(-90)" }),
    svg("path", { class: "roof", d: `M${LEFT},${y(bandwidth * x.low)}L${x(ridge)},${y(peak)}H${RIGHT}` }),
    text([RIGHT, y(peak) - 6], "end", `float32 ${scaled(peak, "FLOP/s")}`),
    text([start[0], start[1] - 8], "start", `memory ${scaled(bandwidth, "B/s")}`, { transform: `rotate(${slope} ${LEFT} ${start[1]})` }),
  ];
  if (plotted.some((step) => step.double)) {
    parts.push(svg("path", { class: "roof double", d: `M${x(ridge / 2)},${y(half)}H${RIGHT}` }),
      text([RIGHT, y(half) + 13], "end", "float64"));
  }
  const dots = plotted.sort((a, b) => b.seconds - a.seconds).map((step) => {
    const r = 3 + 5 * Math.sqrt(step.seconds / longest);
    step.dot = svg("circle", { class: "dot", cx: x(intensity(step)), cy: y(speed(step)), r },
      svg("title", {}, `${step.name}: ${scaled(speed(step), "FLOP/s")}, ${time(step.seconds)}`));
    step.dot.onclick = () => select(step);
    step.marks.push(step.dot);
    return step.dot;
  });
  const label = `Roofline of ${several(dots.length, "kernel")}. The selected kernel's panel has its figures.`;
  $("roofline").append(svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, parts, dots));
}

function shareOfLimit(step) {
  if (!data.limits || !step.seconds || !step.bytes) return null;
  const memory = step.bytes / data.limits.bandwidth, arithmetic = step.operations / peakOf(step);
  const share = Math.max(memory, arithmetic) / step.seconds;
  if (memory < arithmetic) return `${percent(share)} of the ${step.double ? "float64" : "float32"} peak`;
  return `${percent(share)} of the memory bandwidth${share > 1 ? ", so its data is in cache" : ""}`;
}

const reasons = ({ stored, apart }) => `Stored, as ${stored}.${apart ? ` The next kernel stays apart, as ${apart}.` : ""}`;

function showDetail(step) {
  const kind = kinds[step.kind], rate = (amount, unit) => step.seconds ? `, at ${scaled(amount / step.seconds, unit)}` : "";
  $("detail-name").replaceChildren(step.name, span(MARKS[step.verdict][1], step.verdict));
  const parts = [pairs([
    ["Reason", step.reason], ["At", !kind && place(step.lines[0])], ["Ops", step.ops],
    ["Time", step.seconds && `${time(step.seconds)}, ${percent(step.seconds / total)} of all`],
    ["Work", step.operations && scaled(step.operations, "FLOP") + rate(step.operations, "FLOP/s")],
    ["Traffic", step.bytes && scaled(step.bytes, "B") + rate(step.bytes, "B/s")], ["Limit", shareOfLimit(step)],
    ["Check", kind && `${kind.verdict}, ${kind.checked}`], ...(kind?.functions ?? []).map((usage) => ["Function", usage]),
    ["Reads", links(step.sources)], ["Read by", links(step.readers)],
  ])];
  if (step.refusals.length) parts.push(el("h3", {}, "Why it is not fused with its readers"));
  for (const refusal of step.refusals) parts.push(el("p", {}, el("code", {}, refusal.op), ": ", reasons(refusal)));
  if (kind) parts.push(el("h3", {}, { measured: "Candidates, tuned now", stored: "Candidates, from a stored tuning" }[kind.tuning] ?? "Candidates"));
  for (const [name, status, message, seconds, scratch] of kind?.candidates ?? []) {
    const notes = [time(seconds), scratch && `${scaled(scratch, "B")} of scratch`, message !== name && status !== "not_tried" && message];
    parts.push(el("p", { class: "candidate" }, span(TONES[status] ?? "bad", name === kind.chosen ? "chosen" : status),
      el("span", {}, name, el("small", {}, notes.filter(Boolean).join("; ")))));
  }
  $("detail").replaceChildren();
  filled($("detail"), {}, parts).scrollTop = 0;
}

function addTable(id, title, note, heading, rows, above) {
  if (!rows.length && !above) return;
  const table = el("table", {}, el("tr", {}, heading.map((name) => el("th", { scope: "col" }, name))),
    rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell)))));
  document.querySelector("main").append(el("section", { id }, el("h2", {}, title, el("small", {}, note)), above,
    el("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": title }, table)));
}

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const own = JSON.stringify(key(item));
    if (!groups.has(own)) groups.set(own, []);
    groups.get(own).push(item);
  }
  return [...groups.values()];
}

function showTables() {
  const calls = grouped(hostCalls, (call) => [call.name, call.reason, call.lines]);
  addTable("host-calls", "Host calls", "they run outside compiled code", ["call", "at", "times", "reason"],
    calls.map((same) => [links(same.slice(0, 1)), place(same[0].lines[0]), String(same.length), same[0].reason]));
  const refusals = grouped(data.refusals, (refusal) => [refusal.stored, refusal.apart]).sort((a, b) => b.length - a.length);
  addTable("refusals", "Refused fusions", "values that go through memory from one kernel to another",
    ["reason", "values", "of the ops", "made by"],
    refusals.map((same) => [reasons(same[0]), String(same.length), clipped([...new Set(same.map((x) => x.op))].join(", "), 120),
      links([...new Set(same.map((x) => steps[x.source]))])]));
  addTable("checks", "Program checks", "whole calls, against the reference", ["verdict"], data.checks.map((text) => [text]));
  if (data.plan) {
    const verdict = pairs(data.plan.verdict.map((line) => line.match(/(\S+)\s+(.*)/).slice(1)));
    addTable("plan", "Parallel plan", "predicted, for one device", ...data.plan.table, verdict);
  }
}

showHeader();
$("program").hidden = !steps.length;
if (steps.length) {
  showSource();
  showSteps();
  showGraph();
  showRoofline();
}
showTables();
if (steps.length) select(steps.find((step) => step.seconds === longest) ?? steps[0]);
