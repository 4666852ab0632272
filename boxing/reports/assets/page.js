// The totals and the tables, and the start of everything else.

function showTotals() {
  const card = (name, value, ...more) => html("div", { class: "card" }, html("small", {}, name), html("b", {}, value), more);
  function compared(name, key, format) {
    const [now, before] = [plan.totals[key], plan.baseline[key]];
    const bar = html("div", { class: "bar" }, html("div", { style: `width: ${(100 * now) / (Math.max(now, before) || 1)}%` }));
    return card(name, format(now), bar, html("small", {}, `${format(before)} unoptimised`));
  }
  const waiting = `${duration(plan.seconds)} a run, ${whole((100 * plan.waiting) / (plan.seconds || 1))}% waiting`;
  document.title = byId("title").textContent = `Plan for ${plan.title}`;
  byId("totals").append(
    compared("Collectives", "collectives", whole),
    compared("Received by all ranks", "bytes_received", size),
    compared("By the busiest rank", "busiest", size),
    compared("Communication time", "seconds", duration),
    card("Peak memory of a rank", size(plan.memory.peak), html("small", {}, waiting)),
  );
  filled(byId("notes"), {}, plan.notes.map((note) => html("p", {}, note)));
  for (const { message, line, step } of plan.warnings) {
    const where = html("b", {}, `Warning, ${plan.lines[line].where}: `);
    byId("warnings").append(html("div", pickable(() => choose(step), "warning"), where, message));
  }
}

// Calls `show` now and after each keystroke, with a test for the typed words.
function filterBy(input, show) {
  input.oninput = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    show((text) => words.every((word) => text.toLowerCase().includes(word)));
  };
  input.oninput();
}

function showCollectives() {
  const pane = byId("collectives");
  const columns = { "#": "", collective: "", over: "", received: "number", time: "number", carries: "", why: "wide" };
  const cause = (member) => `${plan.lines[member.lines[0]].where} ${member.why}`;
  const words = ({ kind, over, members }) =>
    [kind, over, ...members.map((member) => `${plan.tensors[member.after].name} ${cause(member)}`)].join(" ");
  const foldOf = new Map(plan.folds.flatMap((fold, at) => fold.map((index) => [plan.collectives[index].step, at])));

  function describe(repeats) {
    const [first] = repeats;
    const [member] = first.members;
    const sum = (figure) => repeats.reduce((total, collective) => total + figure(collective), 0);
    const change = `${mapOf(member.before).layout} → ${mapOf(member.after).layout}`;
    const fused = first.members.length > 1 && `${whole(sum(({ members }) => members.length))} tensors, fused`;
    const cells = [
      repeats.slice(0, 2).map(({ number }) => number).join(", ") + (repeats.length > 2 ? ", …" : ""),
      repeats.length > 1 ? `${whole(repeats.length)} × ${first.kind}` : first.kind,
      first.over,
      size(sum(({ bytes }) => bytes)),
      duration(sum(({ step }) => lengthOf(plan.steps[step].span))),
      fused || `${plan.tensors[member.after].name}: ${change}`,
      cause(member),
    ];
    return { cells, attributes: { ...pickable(() => choose(first.step)), "data-fold": foldOf.get(first.step) } };
  }

  function mark() {
    for (const row of pane.querySelectorAll("tr.pick")) {
      row.classList.toggle("chosen", +row.dataset.fold === foldOf.get(choice.step));
    }
  }

  filterBy(byId("find-collective"), (matches) => {
    const folds = plan.folds.map((fold) => fold.map((index) => plan.collectives[index]).filter((c) => matches(words(c))));
    const found = folds.filter((repeats) => repeats.length);
    const none = plan.collectives.length ? "No collective matches." : "This plan needs no communication.";
    pane.replaceChildren(...(found.length ? table(columns, found, describe) : [none]));
    mark();
  });
  choice.listeners.push(mark);
}

function showTensors() {
  function row(tensor, bytes = mapOf(tensor).bytes) {
    const { name, step } = plan.tensors[tensor];
    const cells = [name, size(bytes), mapOf(tensor).type, mapOf(tensor).layout, plan.lines[plan.steps[step].line].where];
    return { cells, attributes: pickable(() => chooseTensor(tensor)) };
  }
  const columns = { tensor: "", "a rank": "number", type: "", layout: "", line: "wide" };
  const largestFirst = [...plan.tensors.keys()].sort((a, b) => mapOf(b).bytes - mapOf(a).bytes);
  const words = plan.tensors.map((_, tensor) => row(tensor).cells.join(" "));
  filterBy(byId("find-tensor"), (matches) => {
    const found = largestFirst.filter((tensor) => matches(words[tensor]));
    byId("tensors").replaceChildren(...(found.length ? table(columns, found, row) : ["No tensor matches."]));
  });
  const brief = ([tensor, bytes]) => ({ ...row(tensor), cells: row(tensor, bytes).cells.slice(0, 3) });
  byId("peak").append(...table({ tensor: "", held: "number", type: "wide" }, plan.memory.atPeak, brief));
}

function showPasses() {
  const [heading, ...rows] = plan.passes;
  const classOf = (at) => (at === 0 ? "" : at === heading.length - 1 ? "wide" : "number");
  const columns = Object.fromEntries(heading.map((name, at) => [name, classOf(at)]));
  byId("passes").append(...table(columns, rows, (cells) => ({ cells })));
}

showTotals();
showCollectives();
showTensors();
showPasses();
byId("traffic").append(trafficMatrix(plan.traffic.total, 230));
setUpTimeline();
setUpGraph();
choice.listeners.push(showDetails);
choose(plan.collectives.reduce((a, b) => (b.bytes > a.bytes ? b : a), { bytes: -1, step: 0 }).step);
