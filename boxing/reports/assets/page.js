// The totals and the tables, and the start of everything else.

const inUse = plan.memory.live[plan.memory.index];

function showTotals() {
  const small = (text) => html("small", {}, text.replace(/(\d) /g, "$1\u00a0"));
  const card = (name, value, ...more) => html("div", { class: "card" }, small(name), html("b", {}, value), more);
  function compared(name, key, format) {
    const [now, before] = [plan.totals[key], plan.baseline[key]];
    const bar = html("div", { class: "bar" }, html("div", { style: `width: ${(100 * now) / (Math.max(now, before) || 1)}%` }));
    return card(name, format(now), bar, small(`${format(before)} unoptimised`));
  }
  const gaps = plan.memory.peak - inUse;
  document.title = byId("title").textContent = `Plan for ${plan.title}`;
  byId("totals").append(
    compared("Collectives", "collectives", whole),
    compared("Received in all", "bytes_received", size),
    compared("By the busiest", "busiest", size),
    compared("Communication", "seconds", duration),
    card("Memory a rank", size(plan.memory.peak), small(gaps ? `${size(inUse)} in use at the peak, and gaps` : "all in use at the peak")),
  );
  byId("run").textContent = `${duration(plan.seconds)} a run, ${percent(plan.waiting, plan.seconds)} waiting`;
  filled(byId("notes"), {}, plan.notes.map((note) => html("p", {}, note)));
  for (const { message, line, step } of plan.warnings) {
    const start = html("b", {}, `Warning, ${where(line)}: `);
    byId("warnings").append(html("div", pickable(() => choose(step), "warning"), start, message));
  }
  oneTabStop(byId("warnings"), ["ArrowUp", "ArrowDown"]);
}

// One name for several tensors, with a star for the numbers in which layers differ. The most bytes come first.
function commonName(members) {
  const name = ({ after }) => plan.tensors[after].name;
  const alike = grouped(members, (member) => name(member).replace(/\d+/g, "*"), ({ bytes }) => bytes);
  const [pattern, first] = alike[0];
  const others = members.length - first.length;
  return (new Set(first.map(name)).size > 1 ? pattern : name(first[0])) + (others ? ` and ${counted(others, "other")}` : "");
}

// The text, with a star for each number in which those like it differ.
function commonWords(text, others) {
  const pattern = (words) => words.replace(/\d+/g, "*");
  const alike = [...new Set(others)].filter((other) => pattern(other) === pattern(text)).map((other) => other.split(/(\d+)/));
  return text.split(/(\d+)/).map((part, at) => (alike.every((other) => other[at] === part) ? part : "*")).join("");
}

// A row of the table: collectives that repeat one another. With `line`, only that line's part of each.
function foldOf(repeats, line = null) {
  const own = (collective) => collective.members.filter(({ lines }) => line === null || lines[0] === line);
  const bytesOf = (collective) => sum(own(collective), ({ bytes }) => bytes);
  const secondsOf = (collective) =>
    lengthOf(plan.steps[collective.step].span) * (collective.bytes ? bytesOf(collective) / collective.bytes : 1);
  const [members, chief] = [repeats.flatMap(own), largest(repeats, bytesOf)];
  const shares = sharesOf(repeats.flatMap((collective) => collective.members));
  const member = sharesOf(own(chief))[0][1][0];
  return { repeats, line, members, chief, member, shares, bytes: sum(repeats, bytesOf), seconds: sum(repeats, secondsOf) };
}

// Returns what narrows the table to one line's collectives.
function showCollectives() {
  function lines({ shares }) {
    if (shares.length === 1) return where(shares[0][0]);
    const all = sum(shares, ([, , bytes]) => bytes);
    const named = shares.slice(0, 3).map(([line, , bytes]) => `${where(line)} ${percent(bytes, all)}`);
    return shares.length > 3 ? [...named, `and ${whole(shares.length - 3)} more`] : named;
  }
  function kind({ repeats, chief }) {
    return [chief.kind, `${repeats.length > 1 ? `${whole(repeats.length)} ×` : `#${chief.number}`} over ${chief.over}`];
  }
  function carries({ repeats, members, member }) {
    const fused = members.length > repeats.length ? `, ${whole(members.length)} tensors fused` : "";
    const change = `${mapOf(member.before).layout} → ${mapOf(member.after).layout}`.replaceAll(" ", "\u00a0");
    return [commonName(members) + fused, `${change}: ${commonWords(member.why, members.map(({ why }) => why))}`];
  }
  const columns = [
    { name: "collective", cell: kind, key: ({ repeats }) => repeats[0].number },
    { name: "line", class: "line", cell: lines },
    figureColumn("received", ({ bytes }) => bytes, size),
    figureColumn("time", ({ seconds }) => seconds, duration),
    { name: "carries, and why", class: "wraps", cell: carries },
  ];
  const folds = (wanted, line = null) =>
    plan.folds
      .map((fold) => fold.map((index) => plan.collectives[index]).filter(wanted))
      .filter((repeats) => repeats.length)
      .map((repeats) => foldOf(repeats, line));
  const show = tableIn("collectives", columns, folds(() => true), {
    sorted: plan.folds.length < 6 ? null : "received",
    pick: ({ chief, member }) => choose(chief.step, member.after),
    parts: ({ repeats, line }) => (repeats.length > 1 ? repeats.map((collective) => foldOf([collective], line)) : []),
    isChosen: ({ repeats }) => repeats.some(({ step }) => step === choice.step),
    empty: plan.collectives.length ? "No collective matches." : "This plan needs no communication.",
  });
  filterBy("find-collective", (matches) => show(folds(({ step }) => matches(wordsOf(plan.steps[step])))));
  return (line) => {
    const found = folds(({ members }) => members.some(({ lines }) => lines[0] === line), line);
    byId("find-collective").value = where(line);
    show(found);
    return found;
  };
}

function showLines(narrow) {
  function pick({ line, collectives }) {
    if (collectives) {
      const { chief, member } = largest(narrow(line), ({ bytes }) => bytes);
      return choose(chief.step, member.after);
    }
    const steps = plan.steps.filter((step) => step.line === line);
    choose(largest(steps, ({ span }) => lengthOf(span)).index);
  }
  const orBlank = (format) => (figure) => (figure ? format(figure) : "");
  const columns = [
    { name: "line", class: "line", cell: ({ line }) => where(line) },
    figureColumn("received", ({ received }) => received, orBlank(size)),
    figureColumn("share", ({ received }) => received, orBlank((bytes) => percent(bytes, plan.totals.bytes_received))),
    figureColumn("collectives", ({ collectives }) => collectives, orBlank(whole)),
    figureColumn("their time", ({ communication }) => communication, orBlank(duration)),
    figureColumn("compute", ({ compute }) => compute, orBlank(duration)),
    { name: "code", class: "wide", cell: ({ line }) => plan.lines[line].code },
  ];
  tableIn("lines", columns, plan.costs, { sorted: "received", pick, empty: "No line costs anything." });
}

// Returns what narrows the table to some tensors that are live at the peak.
function showTensors() {
  const atPeak = new Map(plan.memory.atPeak.map(([tensor, bytes, kind, line]) => [tensor, { bytes, kind, line }]));
  const lineOf = (tensor) => where(atPeak.get(tensor)?.line ?? plan.steps[plan.tensors[tensor].step].line);
  const columns = [
    { name: "tensor", class: "wraps", cell: (tensor) => plan.tensors[tensor].name },
    figureColumn("a rank", (tensor) => mapOf(tensor).bytes, size),
    { name: "type", cell: (tensor) => mapOf(tensor).type },
    { name: "layout", cell: (tensor) => mapOf(tensor).layout },
    { name: "line", class: "line", cell: lineOf },
  ];
  const all = [...plan.tensors.keys()];
  const show = tableIn("tensors", columns, all, { sorted: "a rank", pick: chooseTensor, empty: "No tensor matches." });
  const words = [];
  function wordsAbout(tensor) {
    const held = atPeak.has(tensor) ? `peak:${atPeak.get(tensor).kind}` : "";
    return (words[tensor] ??= [...columns.map(({ cell }) => cell(tensor)), held].join(" ").toLowerCase());
  }
  return filterBy("find-tensor", (matches) => show(all.filter((tensor) => matches(wordsAbout(tensor)))));
}

function showPeak(findTensors) {
  const { atPeak, peak, gaps, step } = plan.memory;
  const button = html("button", { click: () => choose(step) }, `${titleOf(plan.steps[step])}, ${where(plan.steps[step].line)}`);
  const rest = peak > inUse ? ` A rank allocates ${size(peak)}, as ${size(peak - inUse)} lies in ${gaps}.` : "";
  filled(byId("peak-step"), {}, [`${size(inUse)} is in use at `, button, rest]);
  function showGroups(id, name, keyOf, wordsFor) {
    const columns = [
      { name, class: "line", cell: ([key]) => key },
      figureColumn("held", ([, , bytes]) => bytes, size),
      figureColumn("share", ([, , bytes]) => bytes, (bytes) => percent(bytes, inUse)),
      figureColumn("tensors", ([, group]) => group.length, whole),
    ];
    function pick([key, [[tensor]]]) {
      findTensors(wordsFor(key));
      chooseTensor(tensor);
    }
    tableIn(id, columns, grouped(atPeak, keyOf, ([, bytes]) => bytes), { sorted: "held", pick });
  }
  showGroups("peak-kinds", "kind", ([, , kind]) => kind, (kind) => `peak:${kind}`);
  showGroups("peak-lines", "made at", ([, , , line]) => where(line), (line) => `peak: ${line}`);
}

function showPasses() {
  const [heading, ...rows] = plan.passes;
  const classOf = (at) => (at === 0 ? "" : at === heading.length - 1 ? "wraps" : "number");
  tableIn("passes", heading.map((name, at) => ({ name, class: classOf(at), cell: (cells) => cells[at] })), rows);
}

showTotals();
showLines(showCollectives());
showPeak(showTensors());
showPasses();
byId("traffic").append(trafficMatrix(plan.traffic.total, 230));
setUpTimeline();
setUpGraph();
setUpDetails();
choose(plan.collectives.length ? largest(plan.collectives, ({ bytes }) => bytes).step : 0);
