// The side panel: the chosen step's cause, source, shard maps and traffic.

const sourceLine = (line) =>
  html("pre", {}, html("span", { class: "quiet" }, where(line)), plan.lines[line].code);

function definitions(terms) {
  const given = Object.entries(terms).filter(([, meaning]) => meaning);
  return html("dl", {}, given.flatMap(([term, meaning]) => [html("dt", {}, term), html("dd", {}, unbroken(meaning))]));
}

function shardMap(tensor, caption) {
  const map = mapOf(tensor);
  const ELIDED = -1;
  // Bands are in proportion, but one that stands for many pieces is narrow. None is narrower than its text.
  function tracks(bands) {
    const lengths = bands.map((band) => (band[2] === ELIDED ? 0 : lengthOf(band)));
    return lengths.map((length) => `minmax(min-content, ${(100 * length) / Math.max(...lengths, 1) || 1}fr)`).join(" ");
  }
  function edge([start, stop], dim, mayWrap = false) {
    return html("div", { class: "quiet" }, dim !== null && html("span", {}, `${start}:`, mayWrap && html("wbr", {}), `${stop}`));
  }
  const cells = map.rows.flatMap((row, down) => [
    edge(row, map.dims[0]),
    ...map.columns.map((column, across) => {
      const ranks = map.holders[down][across];
      const isBlank = !lengthOf(row) || !lengthOf(column) || row[2] === ELIDED || column[2] === ELIDED;
      const kind = isBlank ? "empty" : map.partial ? "partial" : "";
      const hue = (215 + (parseInt(ranks) || 0) * 137.5) % 360;
      return html("div", { class: `shard ${kind}`, style: `--hue: ${hue}`, title: `ranks ${ranks}` }, html("span", {}, unbroken(ranks)));
    }),
  ]);
  const style =
    `grid-template: auto ${tracks(map.rows)} / auto ${tracks(map.columns)};` +
    `height: ${Math.max(84, 30 + 26 * map.rows.length)}px`;
  const dims = map.dims.map((dim, at) => dim !== null && `dim ${dim} ${["down", "across"][at]}`).filter(Boolean);
  return html(
    "figure",
    { class: map.columns.length > 2 ? "broad" : "" },
    html("figcaption", {}, `${caption} `, html("code", {}, map.layout)),
    html("div", { class: "shards", style }, html("div", {}), map.columns.map((band) => edge(band, map.dims[1], true)), cells),
    html("p", { class: "quiet" }, unbroken([`${[map.mesh, ...dims].join(", ")}.`, ...map.notes].join(" "))),
  );
}

function trafficMatrix([shape, unit], side) {
  const { labels, block, shapes } = plan.traffic;
  const [values, count] = [shapes[shape], labels.length];
  const most = Math.max(...values);
  const margin = 12 + 6 * Math.min(labels.at(-1).length, 4);
  const cell = (side - margin) / count;
  const label = "Traffic. Arrows move among the pairs of ranks.";
  const canvas = html("canvas", { style: `width: ${side}px; height: ${side}px`, tabindex: 0, role: "application", "aria-label": label });
  const context = contextOf(canvas, side, side);
  const edge = (index) => Math.round(margin + index * cell);
  const gap = cell > 6 ? 1 : 0;
  const [busy, rule] = ["collective", "rule"].map(colour);
  values.forEach((value, at) => {
    const [column, row] = [at % count, Math.floor(at / count)];
    const [x, y] = [edge(column), edge(row)];
    context.fillStyle = value ? busy : rule;
    // A canvas ignores an alpha that rounding has taken past 1.
    context.globalAlpha = value ? 1 - 0.8 * (1 - value / most) : 0.35;
    context.fillRect(x, y, edge(column + 1) - x - gap, edge(row + 1) - y - gap);
  });
  Object.assign(context, { globalAlpha: 1, fillStyle: colour("quiet"), textAlign: "center" });
  for (let at = 0; at < count; at += Math.ceil((count > 16 ? 1.3 : 0.6) * (margin / cell))) {
    context.fillText(parseInt(labels[at]), Math.min(margin + (at + 0.5) * cell, side - margin / 2 + 3), margin - 8);
    context.fillText(parseInt(labels[at]), margin / 2 - 2, margin + (at + 0.5) * cell);
  }
  const between = (from, to) => `${labels[from]} → ${labels[to]}: ${size(values[from * count + to] * unit)}`;
  const cursor = html("div", { class: "cursor", hidden: "" });
  const reading = html("span", { role: "status" });
  let at = values.indexOf(most);
  function moveBy(down, across) {
    const [from, to] = [Math.floor(at / count) + down, (at % count) + across].map((index) => (index + count) % count);
    at = from * count + to;
    cursor.hidden = false;
    cursor.style.cssText = `left: ${edge(to)}px; top: ${edge(from)}px; width: ${cell - gap}px; height: ${cell - gap}px`;
    reading.replaceChildren(html("br", {}), html("b", {}, ...unbroken(between(from, to))));
  }
  canvas.onfocus = () => canvas.matches(":focus-visible") && moveBy(0, 0);
  canvas.onkeydown = onKeys({
    ArrowUp: () => moveBy(-1, 0),
    ArrowDown: () => moveBy(1, 0),
    ArrowLeft: () => moveBy(0, -1),
    ArrowRight: () => moveBy(0, 1),
  });
  canvas.onpointermove = (event) => {
    const [from, to] = [event.offsetY, event.offsetX].map((pixel) => Math.floor((pixel - margin) / cell));
    showTip(event, labels[from] && labels[to] ? between(from, to) : "");
  };
  canvas.onpointerleave = (event) => showTip(event, "");
  const blocks = block > 1 ? ` Each stands for ${whole(block)} ranks.` : "";
  const legend = `Rows send, columns receive.${blocks} The strongest cell is ${size(most * unit)}.`;
  return html("div", { class: "matrix" }, canvas, cursor, html("p", { class: "quiet" }, legend, reading));
}

function tensorRows(tensors, lastColumns, chosen = null) {
  const columns = [{ name: "tensor", class: "wide", cell: (tensor) => plan.tensors[tensor].name }, ...lastColumns];
  const { elements, show } = table(columns, { pick: chooseTensor, isChosen: (tensor) => tensor === chosen });
  show(tensors);
  return elements;
}

const chooseTensor = (tensor) => choose(plan.tensors[tensor].step, tensor);

function collectiveDetails(step) {
  const { collective } = step;
  const { members, number } = collective;
  const shares = sharesOf(members);
  const completed = plan.tensors[choice.tensor]?.completes;
  const member =
    members.find(({ after }) => after === (completed ?? choice.tensor)) ??
    members.find(({ before }) => before === choice.tensor) ??
    shares[0][1][0];
  const waited = idleDuring(step.span).reduce((sum, span) => sum + lengthOf(span), 0);
  const traffic = plan.traffic.each[number - 1];
  const neighbour = (at, sign, label) => {
    const click = () => choose(plan.collectives[at].step);
    // A disabled button would drop the focus.
    return html("button", { "aria-label": label, ...(plan.collectives[at] ? { click } : { "aria-disabled": true }) }, sign);
  };
  const arrows = [neighbour(number - 2, "‹", "Previous collective"), neighbour(number, "›", "Next collective")];
  const memberFor = new Map(members.map((each) => [each.after, each]));
  const figures = [
    { name: "line", class: "line", cell: (tensor) => where(memberFor.get(tensor).lines[0]) },
    figureColumn("received", (tensor) => memberFor.get(tensor).bytes, size),
  ];
  const bucket = members.length > 1 && tensorRows([...memberFor.keys()], figures, member.after);
  const share = ([line, , bytes]) => `${where(line)}\u00a0${percent(bytes, collective.bytes)}`;
  const unseen = `Not drawn: the page holds only the ${whole(plan.traffic.shapes.length)} largest patterns. The whole run's includes it.`;
  return [
    html("div", { class: "heading" }, html("h2", {}, titleOf(step)), html("div", { class: "arrows" }, arrows)),
    html("p", { id: "why" }, html("span", { class: "badge" }, member.asked ? "asked for" : "inferred"), member.why),
    member.lines.slice(0, 6).map(sourceLine),
    member.lines.length > 6 && html("p", { class: "quiet" }, `and ${counted(member.lines.length - 6, "more line")}`),
    definitions({
      received: `${size(collective.bytes)}; busiest rank ${size(collective.busiest)}`,
      shares: shares.length > 1 && shares.map(share).join(", "),
      predicted: `${duration(lengthOf(step.span))}; ${duration(waited)} waited for`,
      groups: collective.groups,
      "not fused": collective.unfused,
    }),
    bucket && [html("h3", {}, `Bucket of ${whole(members.length)} tensors`), html("div", { class: "scrolls" }, bucket)],
    html("h3", {}, "Who holds what"),
    html("p", {}, `${plan.tensors[member.after].name} `, html("code", {}, mapOf(member.after).type)),
    html(
      "div",
      { class: "maps" },
      shardMap(member.before, "before"),
      shardMap(member.after, "after"),
      completed !== undefined && shardMap(choice.tensor, "what arrives as this"),
    ),
    html("h3", {}, "Traffic"),
    traffic ? trafficMatrix(traffic, 170) : html("p", { class: "quiet" }, unseen),
  ];
}

function stepDetails(step) {
  const made = step.results.length ? step.results : step.args;
  const chosenFirst = [...new Set([choice.tensor ?? [], made].flat())];
  const types = [{ name: "type", cell: (tensor) => [mapOf(tensor).type, mapOf(tensor).layout] }];
  const caption = (tensor) => `${plan.tensors[tensor].name}: ${mapOf(tensor).type}, ${size(mapOf(tensor).bytes)} a rank`;
  return [
    html("h2", {}, titleOf(step)),
    sourceLine(step.line),
    definitions({ predicted: lengthOf(step.span) && duration(lengthOf(step.span)) }),
    html("h3", {}, "Who holds what"),
    chosenFirst.map((tensor) => shardMap(tensor, caption(tensor))),
    step.args.length > 0 && [html("h3", {}, "Reads"), ...tensorRows(step.args, types)],
  ];
}

function setUpDetails() {
  const panel = byId("details");
  let [shownStep, cameFrom] = [null, null];

  choice.listeners.push(() => {
    const step = plan.steps[choice.step];
    const focused = panel.contains(document.activeElement) && document.activeElement;
    const [isSameStep, scrolled] = [shownStep === step, panel.querySelector(".scrolls")?.scrollTop];
    panel.replaceChildren();
    filled(panel, {}, step.collective ? collectiveDetails(step) : stepDetails(step));
    if (isSameStep) panel.querySelector(".scrolls")?.scrollTo(0, scrolled);
    else panel.scrollTop = 0;
    shownStep = step;
    byId("spoken").textContent = `${titleOf(step)}, ${where(step.line)}`;
    if (!focused) return;
    const again = [...panel.querySelectorAll("button")].find(({ ariaLabel }) => ariaLabel && ariaLabel === focused.ariaLabel);
    (again || (isSameStep && panel.querySelector("tr.chosen")) || panel).focus();
  });

  function enter() {
    if (document.activeElement.matches("input") || panel.contains(document.activeElement)) return false;
    cameFrom = document.activeElement;
    panel.focus();
  }

  byId("to-details").onclick = enter;
  document.addEventListener("keydown", onKeys({ d: enter, D: enter }));
  panel.onkeydown = onKeys({ Escape: () => cameFrom?.focus() });
}
